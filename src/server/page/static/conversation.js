// A conversation is a tree of messages, of which one branch is shown. Only the tab that made a message ever changes
// it. So regenerating adds a branch, two tabs that both go on add one each, and nothing is overwritten.

const TITLE_CHARACTERS = 80;
const EMPTY = { content: "", reasoning: "", images: [], model: "", status: "complete", error: "" };

// crypto.randomUUID is missing from a page that comes over plain HTTP.
function freshId() {
  return Array.from(crypto.getRandomValues(new Uint8Array(12)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

export class Conversation {
  #messages = new Map();
  #ownIds = new Set();

  constructor({ id = freshId(), title = "", updated = 0, leaf = "" } = {}, messages = []) {
    Object.assign(this, { id, title, updated, leaf });
    this.merge(messages);
  }

  get header() {
    const { id, title, updated, leaf } = this;
    return { id, title, updated, leaf };
  }

  get messages() {
    return [...this.#messages.values()];
  }

  /** From the first message to the one of that id. */
  branch(id = this.leaf) {
    const branch = [];
    for (let message; (message = this.#messages.get(id)); id = message.parent) branch.push(message);
    return branch.reverse();
  }

  /** Oldest first. The children of "" are first messages. */
  children(id) {
    return this.messages.filter(({ parent }) => parent === id).sort((a, b) => a.created - b.created);
  }

  /** Shows that message, and the latest of what follows it. */
  select(id) {
    this.leaf = id;
    for (let next; (next = this.children(this.leaf).at(-1)); ) this.leaf = next.id;
  }

  add(fields, parent = this.leaf) {
    this.updated = Math.max(Date.now(), this.updated + 1);
    const place = { conversation: this.id, id: freshId(), parent, created: this.updated };
    const message = { ...place, ...EMPTY, figures: {}, ...fields };
    this.#messages.set(message.id, message);
    this.#ownIds.add(message.id);
    this.leaf = message.id;
    this.title ||= [...message.content.trim().split("\n", 1)[0]].slice(0, TITLE_CHARACTERS).join("") || "Image";
    return message;
  }

  /** Takes in what other tabs have stored. */
  merge(messages) {
    for (const message of messages.filter(({ id }) => !this.#ownIds.has(id))) {
      this.#messages.set(message.id, Object.assign(this.#messages.get(message.id) ?? {}, message));
    }
    this.select(this.#messages.has(this.leaf) ? this.leaf : "");
  }
}
