// Markdown within a line, in time proportional to its length. What is not understood stays text.

import { element } from "./dom.js";

const MAX_DEPTH = 16;
const TAGS = { "*": "em", _: "em", "**": "strong", __: "strong", "~~": "del" };
// Brackets are missing from the escapes, since models write \( and \[ for mathematics.
const TOKEN = /\\[\\`*_~|#<>!.+-]|`+|\*+|_+|~+|!?\[|\]|\n|<br ?\/?>|<?https?:\/\/[^\s<>`*]{1,2048}>?/g;
const DESTINATION = /\( ?((?:[^\s()]|\([^\s()]{0,256}\)){1,2048})(?: "[^"\n]{0,512}")? ?\)/y;
const WORD = /[\p{L}\p{N}]/u;

/** Null unless the address is absolute and leads to the web or to mail. */
function link(address, label) {
  let url;
  try {
    url = new URL(address);
  } catch {
    return null;
  }
  if (!["http:", "https:", "mailto:"].includes(url.protocol)) return null;
  return element("a", { href: url.href, title: url.href, target: "_blank", rel: "noopener noreferrer" }, label);
}

class Line {
  #text;
  #at = 0;
  #open = [{ mark: "", nodes: [] }]; // spans that await their closing marks
  #unclosedTicks = new Set(); // lengths of which no run follows

  constructor(text) {
    this.#text = text;
  }

  read() {
    for (;;) {
      TOKEN.lastIndex = this.#at;
      const match = TOKEN.exec(this.#text);
      this.#add(this.#text.slice(this.#at, match?.index));
      if (!match) return this.#unwindTo(0).nodes;
      this.#at = TOKEN.lastIndex;
      this.#take(match[0]);
    }
  }

  #take(token) {
    if (token[0] === "\\") this.#add(token[1]);
    else if (token[0] === "`") this.#code(token);
    else if ("*_~".includes(token[0])) this.#emphasis(token);
    else if (token === "[" || token === "![") this.#begin(token);
    else if (token === "]") this.#endLink();
    else if (token === "\n" || token.startsWith("<br")) this.#add(element("br"));
    else this.#address(token);
  }

  #add(node) {
    const nodes = this.#open.at(-1).nodes;
    if (typeof node === "string" && typeof nodes.at(-1) === "string") nodes[nodes.length - 1] += node;
    else if (node) nodes.push(node);
  }

  #begin(mark) {
    if (this.#open.length > MAX_DEPTH) this.#add(mark);
    else this.#open.push({ mark, nodes: [] });
  }

  // Spans inside the one at `depth` were never closed, so their marks were text.
  #unwindTo(depth) {
    while (this.#open.length > depth + 1) {
      const { mark, nodes } = this.#open.pop();
      this.#add(mark);
      for (const node of nodes) this.#add(node);
    }
    return this.#open.pop();
  }

  #code(ticks) {
    const runs = /`+/g;
    runs.lastIndex = this.#at;
    let run = null;
    if (!this.#unclosedTicks.has(ticks.length)) {
      do run = runs.exec(this.#text);
      while (run && run[0] !== ticks);
    }
    if (!run) {
      this.#unclosedTicks.add(ticks.length);
      return this.#add(ticks);
    }
    this.#add(element("code", {}, this.#text.slice(this.#at, run.index).replace(/^ (.+) $/s, "$1")));
    this.#at = runs.lastIndex;
  }

  #emphasis(run) {
    const before = this.#text[this.#at - run.length - 1] ?? " ";
    const after = this.#text[this.#at] ?? " ";
    // As in snake_case and 2*3*4.
    const isInWord = run.length === 1 || run[0] === "_" ? WORD.test(before) && WORD.test(after) : false;
    if (isInWord || run.length > 3 || (run[0] === "~" && run.length !== 2)) return this.#add(run);
    let rest = run;
    while (rest && /\S/.test(before)) {
      const depth = this.#open.findLastIndex(({ mark }) => mark && rest.startsWith(mark));
      if (depth < 0) break;
      const { mark, nodes } = this.#unwindTo(depth);
      this.#add(element(TAGS[mark], {}, nodes));
      rest = rest.slice(mark.length);
    }
    if (!/\S/.test(after)) return this.#add(rest);
    if (rest.length % 2 === 1) this.#begin(rest[0]);
    if (rest.length > 1) this.#begin(rest.slice(0, 2));
  }

  #bracketDepth() {
    return this.#open.findLastIndex(({ mark }) => mark.endsWith("["));
  }

  // An image becomes a link too: fetching it would tell its host whatever the model put in the address.
  #endLink() {
    const depth = this.#bracketDepth();
    if (depth < 0) return this.#add("]");
    const { mark, nodes } = this.#unwindTo(depth);
    DESTINATION.lastIndex = this.#at;
    const address = DESTINATION.exec(this.#text)?.[1];
    const anchor = address && link(address, nodes.length > 0 ? nodes : address);
    if (anchor) this.#at = DESTINATION.lastIndex;
    for (const node of anchor ? [anchor] : [mark, ...nodes, "]"]) this.#add(node);
  }

  #address(token) {
    const isBracketed = token.startsWith("<") && token.endsWith(">");
    const start = token.startsWith("<") ? 1 : 0;
    const punctuation = token.includes("(") ? ".,:;!?'\">]" : ".,:;!?'\">])";
    const isLabel = this.#bracketDepth() >= 0;
    let end = isLabel ? token.indexOf("//") + 2 : token.length;
    while (punctuation.includes(token[end - 1])) end--;
    const address = token.slice(start, end);
    const anchor = isLabel ? null : link(address, address);
    if (anchor && isBracketed) return this.#add(anchor);
    this.#add(token.slice(0, start));
    this.#add(anchor ?? address);
    this.#at -= token.length - end;
  }
}

/** An array of strings and elements. */
export const renderInline = (text) => new Line(text).read();
