// The saved conversations. What the browser will not store stays in memory, and is tried again.

import { Conversation } from "./conversation.js";
import * as database from "./database.js";

function describe(error) {
  if (error.name === "QuotaExceededError") return "The browser's storage is full; delete a conversation to make room.";
  if (error.name === "VersionError") return "A later release of Scoria has used this browser's storage.";
  return `The browser's storage failed: ${error.message}.`;
}

export class Library {
  /** Why something is not saved, if it is not. */
  problem = null;

  #open = new Map(); // by id
  #unsaved = new Map(); // from a conversation to its changed messages
  #removed = new WeakSet();
  #writing = Promise.resolve();
  #otherTabs = new BroadcastChannel("scoria");
  #onChange;

  constructor(onChange) {
    this.#onChange = onChange;
    this.#otherTabs.onmessage = async ({ data: id }) => {
      if (this.#open.has(id)) await this.open(id);
      onChange();
      if (this.problem) this.#flush(); // there may be room now
    };
  }

  /** Newest first. */
  async headers() {
    const stored = await database.readHeaders().catch(() => []);
    const all = new Map(stored.map((header) => [header.id, header]));
    for (const conversation of this.#unsaved.keys()) all.set(conversation.id, conversation.header);
    return [...all.values()].sort((a, b) => b.updated - a.updated);
  }

  /** Null if there is no such conversation. */
  async open(id) {
    const [header, messages] = await database.read(id).catch(() => [null, []]);
    if (this.#open.has(id)) this.#open.get(id).merge(messages);
    else if (header) this.#open.set(id, new Conversation(header, messages));
    return this.#open.get(id) ?? null;
  }

  save(conversation, changed = []) {
    if (this.#removed.has(conversation)) return this.#writing;
    this.#open.set(conversation.id, conversation);
    this.#unsaved.set(conversation, new Set([...(this.#unsaved.get(conversation) ?? []), ...changed]));
    return this.#flush();
  }

  async remove(id) {
    const conversation = this.#open.get(id);
    if (conversation) this.#removed.add(conversation);
    this.#unsaved.delete(conversation);
    this.#open.delete(id);
    await this.#writing;
    try {
      await database.remove(id);
    } finally {
      this.#otherTabs.postMessage(id);
      await this.#flush();
    }
  }

  #flush() {
    this.#writing = this.#writing.then(async () => {
      let failure = null;
      for (const [conversation, changed] of [...this.#unsaved]) {
        try {
          await database.write(conversation, changed);
          // A save that came meanwhile has left a new set, for the next round.
          if (this.#unsaved.get(conversation) === changed) this.#unsaved.delete(conversation);
          this.#otherTabs.postMessage(conversation.id);
        } catch (error) {
          failure = error;
        }
      }
      this.problem = failure && `Some messages are not saved, and last only as long as this tab. ${describe(failure)}`;
      this.#onChange();
    });
    return this.#writing;
  }
}
