// Joins the parts of the page. The address's fragment names the conversation that is shown.

import { listModels } from "./api.js";
import { exportAll, importFile } from "./archive.js";
import { Composer } from "./composer.js";
import { Conversation } from "./conversation.js";
import { announce, byId, element, showNotice } from "./dom.js";
import { Library } from "./library.js";
import { writeReply } from "./reply.js";
import { askForKey, changeSettings, editSettings, settings } from "./settings.js";
import { Sidebar } from "./sidebar.js";
import { Thread } from "./thread.js";

const SAVE_INTERVAL_MS = 1000;

let current = new Conversation();
let models = [];
let isDrawPending = false;
const runs = new Map(); // from a conversation's id to the reply that is being written, and its AbortController

const library = new Library(drawAll);
const sidebar = new Sidebar({ onDelete: reporting(remove) });
const composer = new Composer({ onSend: send, onStop: stop });
const thread = new Thread({ onRegenerate: regenerate, onSelect: selectVersion });

function reporting(action) {
  return (...values) => action(...values).catch((error) => showNotice("notice", error.message));
}

function describeContext() {
  const { figures, model } = current.branch().findLast((message) => message.figures.promptTokens) ?? {};
  const limit = models.find(({ id }) => id === model)?.max_model_len;
  if (!limit) return "";
  return `${(figures.promptTokens + figures.tokens).toLocaleString("en")} of ${limit.toLocaleString("en")} tokens`;
}

function draw() {
  isDrawPending = false;
  thread.show(current, runs.get(current.id)?.reply);
  composer.setBusy(runs.has(current.id));
  byId("context").textContent = describeContext();
  document.title = current.title ? `${current.title} · Scoria` : "Scoria";
}

function drawSoon() {
  if (!isDrawPending) requestAnimationFrame(draw);
  isDrawPending = true;
}

async function drawAll() {
  draw();
  showNotice("storage-problem", library.problem);
  sidebar.show(await library.headers(), current.id);
}

async function answer(conversation, question) {
  const reply = conversation.add({ role: "assistant", model: byId("model").value, status: "streaming" }, question.id);
  const controller = new AbortController();
  const save = () => library.save(conversation, [reply]);
  runs.set(conversation.id, { reply, controller, save });
  showNotice("notice", null);
  save();
  draw();
  thread.goToTheEnd();
  const saving = setInterval(save, SAVE_INTERVAL_MS);
  await writeReply(reply, conversation.branch(question.id), controller.signal, drawSoon);
  clearInterval(saving);
  await save();
  runs.delete(conversation.id);
  draw();
  if (conversation === current) announce(reply.error || reply.content || "The reply is empty.");
  if (models.length === 0 && !reply.error) loadModels();
}

function send({ content, images }) {
  if (location.hash !== `#${current.id}`) history.replaceState(null, "", `#${current.id}`);
  answer(current, current.add({ role: "user", content, images }));
}

function stop() {
  runs.get(current.id)?.controller.abort();
}

function regenerate(reply) {
  composer.focus();
  answer(current, { id: reply.parent });
}

function selectVersion(message, step) {
  current.select(message.id);
  library.save(current);
  draw();
  thread.focusVersions(message, step);
}

function show(conversation) {
  current = conversation;
  drawAll();
  thread.goToTheEnd();
  if (!sidebar.isOpen) composer.focus();
}

async function followAddress() {
  const fragment = location.hash;
  const conversation = fragment ? await library.open(fragment.slice(1)) : null;
  if (fragment === location.hash) show(conversation ?? new Conversation());
}

function startAfresh() {
  if (location.hash) history.pushState(null, "", location.pathname);
  show(new Conversation());
}

async function remove(id) {
  runs.get(id)?.controller.abort();
  if (id === current.id) startAfresh();
  await library.remove(id);
}

const loadModels = reporting(async () => {
  models = await listModels();
  const options = models.map(({ id }) => element("option", { value: id, ...(id === settings.model && { selected: "" }) }, id));
  byId("model").replaceChildren(...options);
  byId("model").hidden = models.length === 0;
  showNotice("notice", null);
  draw();
});

function newConversation() {
  sidebar.close();
  startAfresh();
}

const onClick = (target, action) => target.addEventListener("click", action);
onClick(byId("new"), newConversation);
onClick(byId("open-settings"), editSettings);
onClick(byId("open-key"), async () => (await askForKey("It is sent to this server only.")) && loadModels());
onClick(byId("notice").lastElementChild, () => showNotice("notice", null));
onClick(byId("import"), () => byId("import-file").click());
for (const button of [byId("export"), byId("storage-problem").lastElementChild]) {
  onClick(button, reporting(() => exportAll(library)));
}
byId("import-file").addEventListener("change", ({ target }) => {
  if (target.files[0]) reporting(importFile)(library, target.files[0]);
  target.value = "";
  sidebar.close();
});
byId("model").addEventListener("change", ({ target }) => changeSettings({ model: target.value }));

addEventListener("keydown", (event) => {
  if (document.querySelector("dialog[open]") || event.isComposing) return;
  if (event.key === "Escape" && sidebar.isOpen) sidebar.close();
  else if (event.key === "Escape") stop();
  else if (event.code === "KeyO" && event.shiftKey && (event.ctrlKey || event.metaKey)) newConversation();
  else return;
  event.preventDefault();
});
addEventListener("hashchange", followAddress);
addEventListener("beforeunload", (event) => library.problem && event.preventDefault());
// A phone may end a page that is out of sight, with no further warning.
document.addEventListener("visibilitychange", () => runs.forEach(({ save }) => save()));

byId("not-started").remove();
await followAddress();
loadModels();
