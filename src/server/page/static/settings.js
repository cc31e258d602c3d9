// The user's settings and API key, and their dialogs. Where the browser refuses storage, they last as long as the page.

import { ask, byId } from "./dom.js";

const VERSION = 1;
const SETTINGS = "scoria.settings";
const KEY = "scoria.key";

function attempt(action) {
  try {
    return action();
  } catch {
    return null;
  }
}

function readSettings() {
  const stored = attempt(() => JSON.parse(localStorage.getItem(SETTINGS)));
  return stored?.version === VERSION ? stored : {};
}

/** Each is a string, which is empty for the server's default. */
export const settings = { model: "", system: "", temperature: "", maxTokens: "", effort: "", ...readSettings() };

export function changeSettings(changes) {
  Object.assign(settings, changes);
  // Another tab may have changed the others.
  attempt(() => localStorage.setItem(SETTINGS, JSON.stringify({ ...readSettings(), ...changes, version: VERSION })));
}

export async function editSettings() {
  const form = byId("settings-dialog").querySelector("form");
  for (const field of form.elements) if (field.name) field.value = settings[field.name];
  if (await ask(byId("settings-dialog"))) changeSettings(Object.fromEntries(new FormData(form)));
}

let key = attempt(() => sessionStorage.getItem(KEY) ?? localStorage.getItem(KEY)) ?? "";
let keyQuestion = null;

export const apiKey = () => key;

/** Resolves to whether the user gave a key. Callers that ask meanwhile share the answer. */
export function askForKey(reason) {
  keyQuestion ??= editKey(reason).finally(() => (keyQuestion = null));
  return keyQuestion;
}

async function editKey(reason) {
  const fields = byId("key-dialog").querySelector("form").elements;
  byId("key-reason").textContent = reason;
  fields.key.value = key;
  fields.remember.checked = Boolean(attempt(() => localStorage.getItem(KEY)));
  if (!(await ask(byId("key-dialog")))) return false;
  key = fields.key.value.trim();
  attempt(() => {
    for (const storage of [localStorage, sessionStorage]) storage.removeItem(KEY);
    if (key) (fields.remember.checked ? localStorage : sessionStorage).setItem(KEY, key);
  });
  return true;
}
