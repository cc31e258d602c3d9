// The messages of the branch that is shown.

import { byId, copyButton, element, icon, iconButton } from "./dom.js";
import { MarkdownView } from "./markdown.js";

const NEAR_THE_END_PX = 48;
// A reply that arrives in one burst tells nothing of the model's speed.
const SHORTEST_TIMED_SECONDS = 0.02;
const ENDINGS = new Map([
  ["stopped", "Stopped"],
  ["length", "Reached the token limit"],
  ["streaming", "Unfinished"],
]);

const count = (number) => number.toLocaleString("en");
const duration = (seconds) => (seconds < 1 ? `${Math.round(seconds * 1000)} ms` : `${seconds.toFixed(1)} s`);

function describeFigures({ figures, status }, isLive) {
  const { tokens, firstToken, lastToken, promptTokens, cachedTokens } = figures;
  const about = promptTokens === undefined ? "≈ " : "";
  const seconds = lastToken - firstToken;
  return [
    !isLive && ENDINGS.get(status),
    tokens > 1 && seconds >= SHORTEST_TIMED_SECONDS && `${about}${((tokens - 1) / seconds).toFixed(1)} tokens/s`,
    tokens > 0 && `${about}${count(tokens)} ${tokens === 1 ? "token" : "tokens"}`,
    firstToken !== undefined && `first in ${duration(firstToken)}`,
    promptTokens !== undefined && `${count(cachedTokens ?? 0)} of ${count(promptTokens)} cached`,
  ].filter(Boolean);
}

function userView({ content, images }) {
  const pictures = images.map((url, index) => element("img", { src: url, alt: `Image ${index + 1}` }));
  const body = [
    images.length > 0 && element("div", { class: "images" }, pictures),
    content && element("div", { class: "bubble", dir: "auto" }, content),
  ];
  return { heading: "You", body, update() {} };
}

function replyView(message, footer, onRegenerate) {
  const thought = new MarkdownView(element("div", { class: "prose" }));
  const answer = new MarkdownView(element("div", { class: "prose answer" }));
  const label = element("span");
  const fold = element("details", { class: "reasoning" }, [element("summary", {}, [label, icon("next")]), thought.element]);
  fold.addEventListener("toggle", () => thought.show(message.reasoning));
  const error = element("p", { class: "notice" });
  const copy = copyButton("Copy reply", () => message.content);
  const again = iconButton("again", "Regenerate", () => onRegenerate(message));
  const figures = element("span", { class: "figures", title: message.model });
  footer.append(copy, again, figures);

  let shownFigures = "";
  const update = (isLive, isBusy) => {
    const { firstToken, lastThought } = message.figures;
    fold.hidden = !message.reasoning;
    label.textContent = isLive && !message.content ? "Thinking…" : `Thought for ${duration(lastThought - firstToken || 0)}`;
    if (fold.open) thought.show(message.reasoning);
    answer.show(message.content);
    error.hidden = !message.error;
    error.textContent = message.error;
    copy.hidden = isLive || !message.content;
    again.hidden = isLive;
    again.disabled = isBusy;
    const texts = describeFigures(message, isLive);
    if (texts.join() !== shownFigures) figures.replaceChildren(...texts.map((text) => element("span", {}, `${text} `)));
    shownFigures = texts.join();
  };
  return { heading: message.model || "Reply", body: [fold, answer.element, error], update };
}

export class Thread {
  #actions;
  #views = []; // one for each message of the branch
  #followsTheEnd = true;

  /** Each action is given a message. */
  constructor({ onRegenerate, onSelect }) {
    this.#actions = { onRegenerate, onSelect };
    const scroller = byId("scroller");
    let lastTop = 0;
    scroller.addEventListener("scroll", () => {
      const distance = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;
      if (scroller.scrollTop < lastTop && distance > 1) this.#followsTheEnd = false;
      else if (distance < NEAR_THE_END_PX) this.#followsTheEnd = true;
      lastTop = scroller.scrollTop;
    });
    // Opening a fold is a wish to read it.
    scroller.addEventListener("click", ({ target }) => (this.#followsTheEnd &&= !target.closest("summary")));
    const observer = new ResizeObserver(() => this.#followsTheEnd && this.goToTheEnd());
    for (const box of [scroller, byId("thread")]) observer.observe(box);
  }

  goToTheEnd() {
    this.#followsTheEnd = true;
    byId("scroller").scrollTop = byId("scroller").scrollHeight;
  }

  /** `live` is the reply that this tab is writing, if any. */
  show(conversation, live) {
    const branch = conversation.branch();
    const changed = this.#views.findIndex((view, index) => view.message !== branch[index]);
    if (changed >= 0) for (const view of this.#views.splice(changed)) view.article.remove();
    for (const message of branch.slice(this.#views.length)) this.#views.push(this.#append(message));
    for (const view of this.#views) {
      view.article.setAttribute("aria-busy", view.message === live);
      view.update(view.message === live, Boolean(live));
      view.showVersions(conversation.children(view.message.parent));
    }
    byId("welcome").hidden = branch.length > 0;
  }

  focusVersions(message, step) {
    this.#views.find((view) => view.message === message)?.stepButtons.get(step).focus();
  }

  #append(message) {
    let versions = [];
    const stepButtons = new Map();
    const stepButton = (step, name, label) => {
      const button = iconButton(name, label, () => {
        const other = versions[versions.indexOf(message) + step];
        if (other) this.#actions.onSelect(other, step);
      });
      return stepButtons.set(step, button).get(step);
    };
    const place = element("span");
    const chooser = element("span", { class: "versions" }, [
      stepButton(-1, "previous", "Previous version"),
      place,
      stepButton(1, "next", "Next version"),
    ]);
    const showVersions = (all) => {
      versions = all;
      const index = all.indexOf(message);
      chooser.hidden = all.length < 2;
      footer.hidden = chooser.hidden && message.role === "user";
      if (chooser.hidden) return;
      place.textContent = `${index + 1} / ${all.length}`;
      for (const [step, button] of stepButtons) button.setAttribute("aria-disabled", !all[index + step]);
    };

    const footer = element("footer", {}, chooser);
    const view = message.role === "user" ? userView(message) : replyView(message, footer, this.#actions.onRegenerate);
    const heading = element("h2", { class: "unseen" }, view.heading);
    const article = element("article", { class: `message ${message.role}` }, [heading, ...view.body, footer]);
    byId("thread").append(article);
    return { message, article, update: view.update, showVersions, stepButtons };
  }
}
