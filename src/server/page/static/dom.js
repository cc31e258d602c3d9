// The page makes its elements here. Strings become text nodes: nothing is ever parsed as markup.

const SVG = "http://www.w3.org/2000/svg";
const CONFIRMATION_MS = 1500;

export const byId = (id) => document.getElementById(id);

/** `children` is a string, a node, or an array of them that may hold nulls. */
export function element(tag, attributes = {}, children = []) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  for (const child of [children].flat()) if (child) node.append(child);
  return node;
}

export function icon(name) {
  const picture = document.createElementNS(SVG, "svg");
  picture.setAttribute("aria-hidden", "true");
  picture.appendChild(document.createElementNS(SVG, "use")).setAttribute("href", `#icon-${name}`);
  return picture;
}

export function iconButton(name, label, action) {
  const button = element("button", { type: "button", class: "icon", "aria-label": label, title: label }, icon(name));
  button.addEventListener("click", action);
  return button;
}

export function copyButton(label, text) {
  const button = iconButton("copy", label, async () => {
    await copy(text());
    button.focus();
    button.replaceChildren(icon("done"));
    announce("Copied");
    setTimeout(() => button.replaceChildren(icon("copy")), CONFIRMATION_MS);
  });
  return button;
}

// A page that comes over plain HTTP from another machine has no navigator.clipboard.
async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    const field = document.body.appendChild(element("textarea", { class: "unseen", readonly: "" }, text));
    field.select();
    document.execCommand("copy");
    field.remove();
  }
}

/** For screen readers. */
export function announce(text) {
  byId("announcer").replaceChildren(element("p", {}, text));
}

/** Shows the notice of that id, or hides it if there is no text. */
export function showNotice(id, text) {
  byId(id).hidden = !text;
  byId(id).firstElementChild.textContent = text ?? "";
}

/** Resolves to whether the user accepted the dialog. */
export function ask(dialog) {
  dialog.returnValue = "";
  dialog.querySelector(".cancel").onclick = () => dialog.close();
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => resolve(dialog.returnValue === "accept"), { once: true });
  });
}
