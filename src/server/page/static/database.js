// Conversations in IndexedDB. docs/chat-page.md gives the format.

const NAME = "scoria";
const VERSION = 1;
const STORES = ["conversations", "messages"];

let connection = null;

function resultOf(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

// Fails with a VersionError, and touches nothing, if a later release has been here.
async function connect() {
  const request = indexedDB.open(NAME, VERSION);
  request.onupgradeneeded = () => {
    request.result.createObjectStore("conversations", { keyPath: "id" });
    request.result.createObjectStore("messages", { keyPath: ["conversation", "id"] });
  };
  const database = await resultOf(request);
  database.onversionchange = database.onclose = () => {
    database.close();
    connection = null;
  };
  return database;
}

// All of `work` is done, or none of it.
async function transact(mode, work) {
  connection ??= await connect();
  const transaction = connection.transaction(STORES, mode);
  const finished = new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error ?? new Error("the browser gave no reason"));
  });
  const [result] = await Promise.all([work(...STORES.map((name) => transaction.objectStore(name))), finished]);
  return result;
}

// An array sorts after every string.
const messagesOf = (id) => IDBKeyRange.bound([id], [id, []]);

export const readHeaders = () => transact("readonly", (headers) => resultOf(headers.getAll()));

/** Resolves to the header, if there is one, and the messages. */
export function read(id) {
  return transact("readonly", (headers, messages) =>
    Promise.all([resultOf(headers.get(id)), resultOf(messages.getAll(messagesOf(id)))]),
  );
}

/** Writes the `changed` messages, and any that are missing, as when another tab has deleted the conversation. */
export function write(conversation, changed) {
  return transact("readwrite", async (headers, messages) => {
    const stored = new Set((await resultOf(messages.getAllKeys(messagesOf(conversation.id)))).map(([, id]) => id));
    for (const message of conversation.messages) {
      if (changed.has(message) || !stored.has(message.id)) messages.put(message);
    }
    headers.put(conversation.header);
  });
}

export function remove(id) {
  return transact("readwrite", (headers, messages) => {
    headers.delete(id);
    messages.delete(messagesOf(id));
  });
}
