// The box in which the user writes and attaches images.

import { byId, element, iconButton, showNotice } from "./dom.js";
import { readImage } from "./images.js";

const MAX_IMAGES = 8;

// There, Enter is for new lines, and focus brings up a keyboard that hides the reply.
const isTouchOnly = () => matchMedia("(hover: none) and (pointer: coarse)").matches;

export class Composer {
  #form = byId("composer");
  #box = byId("prompt");
  #images = [];
  #filesBeingRead = 0;
  #isBusy = false;

  constructor({ onSend, onStop }) {
    this.#form.addEventListener("submit", (event) => {
      event.preventDefault();
      if (!this.#canSend()) return;
      const message = { content: this.#box.value, images: this.#images };
      this.#box.value = "";
      this.#setImages([]);
      this.focus();
      onSend(message);
    });
    this.#box.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || event.shiftKey || event.isComposing || isTouchOnly()) return;
      event.preventDefault();
      this.#form.requestSubmit();
    });
    this.#box.addEventListener("input", () => this.#update());
    byId("stop").addEventListener("click", () => {
      onStop();
      this.focus();
    });
    byId("skip").addEventListener("click", () => this.#box.focus());
    this.#acceptFiles();
    this.#update();
  }

  focus() {
    if (!isTouchOnly()) this.#box.focus();
  }

  setBusy(isBusy) {
    this.#isBusy = isBusy;
    byId("stop").hidden = !isBusy;
    byId("send").hidden = isBusy;
    byId("send").disabled = !this.#canSend();
  }

  #canSend() {
    return !this.#isBusy && this.#filesBeingRead === 0 && (this.#box.value.trim() !== "" || this.#images.length > 0);
  }

  #update() {
    byId("send").disabled = !this.#canSend();
    this.#box.style.height = "auto";
    this.#box.style.height = `${this.#box.scrollHeight + 1}px`;
  }

  #acceptFiles() {
    const chooser = byId("image-files");
    byId("attach").addEventListener("click", () => chooser.click());
    chooser.addEventListener("change", () => {
      this.#attach([...chooser.files]);
      chooser.value = "";
    });
    this.#box.addEventListener("paste", (event) => {
      // Office programs put a picture of the text beside the text.
      if (!event.clipboardData.getData("text/plain")) this.#attach([...event.clipboardData.files]);
    });
    for (const type of ["dragover", "dragleave", "drop"]) {
      document.addEventListener(type, (event) => {
        if (!event.dataTransfer.types.includes("Files")) return;
        event.preventDefault();
        this.#form.classList.toggle("dropping", type === "dragover");
        if (type === "drop") this.#attach([...event.dataTransfer.files]);
      });
    }
  }

  async #attach(files) {
    this.#filesBeingRead += files.length;
    this.#update();
    for (const file of files) {
      try {
        if (this.#images.length >= MAX_IMAGES) throw new Error(`A message can have ${MAX_IMAGES} images at most.`);
        const url = await readImage(file);
        this.#setImages([...this.#images, url]);
      } catch (error) {
        showNotice("notice", error.message);
      }
      this.#filesBeingRead--;
    }
    this.#update();
  }

  #setImages(images) {
    this.#images = images;
    const items = images.map((url, index) => {
      const remove = iconButton("close", `Remove image ${index + 1}`, () => {
        this.#setImages(images.filter((_, other) => other !== index));
        this.focus();
      });
      return element("li", {}, [element("img", { src: url, alt: `Image ${index + 1}` }), remove]);
    });
    byId("attachments").replaceChildren(...items);
    this.#update();
  }
}
