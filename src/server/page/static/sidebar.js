// The list of conversations, which on a narrow screen is a drawer.

import { ask, byId, element, iconButton } from "./dom.js";

export class Sidebar {
  #onDelete;
  #shown = "";

  constructor({ onDelete }) {
    this.#onDelete = onDelete;
    byId("open-sidebar").addEventListener("click", () => this.#setOpen(true));
    for (const id of ["close-sidebar", "scrim"]) byId(id).addEventListener("click", () => this.close());
    matchMedia("(width <= 48rem)").addEventListener("change", () => this.close());
  }

  get isOpen() {
    return document.body.classList.contains("drawer-open");
  }

  close() {
    if (this.isOpen) this.#setOpen(false);
  }

  show(headers, currentId) {
    const summary = JSON.stringify([headers.map(({ id }) => id), currentId]);
    if (summary === this.#shown) return; // making it again would take the focus from it
    this.#shown = summary;
    const list = byId("conversations");
    list.replaceChildren();
    for (const header of headers) list.append(this.#item(header, header.id === currentId));
  }

  #setOpen(isOpen) {
    document.body.classList.toggle("drawer-open", isOpen);
    document.querySelector("main").inert = byId("skip").inert = isOpen;
    byId("open-sidebar").setAttribute("aria-expanded", isOpen);
    byId(isOpen ? "close-sidebar" : "open-sidebar").focus();
  }

  #item({ id, title }, isCurrent) {
    const link = element("a", { href: `#${id}`, dir: "auto", title, ...(isCurrent && { "aria-current": "page" }) }, title);
    link.addEventListener("click", () => this.close());
    const remove = iconButton("delete", `Delete ${title}`, async () => {
      byId("delete-subject").textContent = title;
      if (!(await ask(byId("delete-dialog")))) return;
      byId("new").focus();
      this.#onDelete(id);
    });
    return element("li", {}, [link, remove]);
  }
}
