// Conversations as one JSON file. docs/chat-page.md gives the format.

import { Conversation } from "./conversation.js";
import { element } from "./dom.js";

const FORMAT = "scoria conversations";
const VERSION = 1;
const MAX_FILE_BYTES = 500e6;
const DOWNLOAD_MS = 60_000;

export async function exportAll(library) {
  const conversations = [];
  for (const { id } of await library.headers()) {
    const conversation = await library.open(id);
    if (conversation) conversations.push({ ...conversation.header, messages: conversation.messages });
  }
  const text = JSON.stringify({ format: FORMAT, version: VERSION, conversations });
  const address = URL.createObjectURL(new Blob([text], { type: "application/json" }));
  element("a", { href: address, download: "scoria-conversations.json" }).click();
  setTimeout(() => URL.revokeObjectURL(address), DOWNLOAD_MS);
}

const isText = (value) => typeof value === "string";
const isId = (value) => isText(value) && /^[\w-]{1,64}$/.test(value);

function isMessage(message) {
  return (
    isId(message?.id) &&
    ["user", "assistant"].includes(message.role) &&
    ["parent", "content", "reasoning", "model", "status", "error"].every((name) => isText(message[name])) &&
    Number.isFinite(message.created) &&
    Array.isArray(message.images) &&
    message.images.every((url) => isText(url) && url.startsWith("data:image/")) &&
    message.figures instanceof Object &&
    Object.values(message.figures).every(Number.isFinite)
  );
}

function isConversation(entry) {
  if (!isId(entry?.id) || !isText(entry.title) || !Number.isFinite(entry.updated)) return false;
  if (!Array.isArray(entry.messages) || !entry.messages.every(isMessage)) return false;
  // Each is later than its parent, so there is no cycle.
  const created = new Map(entry.messages.map((message) => [message.id, message.created]));
  return (
    created.size === entry.messages.length &&
    entry.messages.every(
      (message) => message.conversation === entry.id && (!message.parent || created.get(message.parent) < message.created),
    )
  );
}

/** Adds the messages that the library lacks, or throws before adding any. */
export async function importFile(library, file) {
  if (file.size > MAX_FILE_BYTES) throw new Error(`${file.name} is over the limit of ${MAX_FILE_BYTES / 1e6} MB.`);
  const archive = await file.text().then(JSON.parse).catch(() => null);
  if (archive?.format !== FORMAT) throw new Error(`${file.name} is not an export of Scoria's conversations.`);
  if (archive.version !== VERSION) throw new Error(`${file.name} was exported by a later release of Scoria.`);
  if (!Array.isArray(archive.conversations) || !archive.conversations.every(isConversation)) {
    throw new Error(`${file.name} is damaged.`);
  }
  for (const entry of archive.conversations) {
    const existing = await library.open(entry.id);
    const known = new Set(existing?.messages.map(({ id }) => id));
    existing?.merge(entry.messages.filter(({ id }) => !known.has(id)));
    await library.save(existing ?? new Conversation(entry, entry.messages));
  }
}
