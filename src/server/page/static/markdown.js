// Markdown's blocks. There is no HTML among them: tags in the text are shown as they were written.

import { copyButton, element } from "./dom.js";
import { highlight } from "./highlight.js";
import { renderInline } from "./inline.js";

const MAX_DEPTH = 12; // of quotes and lists; deeper marks are text
const MAX_COLUMNS = 64;

const FENCE = /^( *)(`{3,}(?=[^`]*$)|~{3,}) *(\S{0,32})/;
const HEADING = /^ {0,3}(#{1,6}) +(.*)/s;
const RULE = /^ {0,3}([-*_])(?: ?\1){2,200} *$/;
const QUOTE = /^ {0,3}> ?/;
const ITEM = /^( *)([-*+]|\d{1,9}[.)])(?: {1,4}|$)/;

const isBlank = (line) => line.trim() === "";
const indentOf = (line) => line.search(/[^ ]|$/);
const dedent = (line, width) => line.slice(Math.min(width, indentOf(line)));

function skipWhile(lines, index, holds) {
  while (index < lines.length && holds(lines[index], index)) index++;
  return index;
}

// A reader is asked whether its kind of block begins at `start`. If so, it says where the block ends and
// gives a function that makes its element.

function readFence(lines, start) {
  const [, indent, fence, language] = FENCE.exec(lines[start]) ?? [];
  if (!fence) return null;
  const closes = (line) => line.startsWith(fence) && line.replaceAll(fence[0], "") === "";
  const end = skipWhile(lines, start + 1, (line) => indentOf(line) > indent.length + 3 || !closes(line.trim()));
  const make = () => {
    const code = lines.slice(start + 1, end).map((line) => dedent(line, indent.length)).join("\n");
    return element("div", { class: "code" }, [
      element("div", { class: "caption" }, [element("span", {}, language), copyButton("Copy code", () => code)]),
      element("pre", { tabindex: 0 }, element("code", {}, highlight(code, language))),
    ]);
  };
  return { end: end + 1, make };
}

// The page's own headings take the first two levels.
function readHeading(lines, start) {
  const [, marks, text] = HEADING.exec(lines[start]) ?? [];
  if (!marks) return null;
  const tag = `h${Math.min(marks.length + 2, 6)}`;
  return { end: start + 1, make: () => element(tag, { dir: "auto" }, renderInline(text)) };
}

function readRule(lines, start) {
  return RULE.test(lines[start]) ? { end: start + 1, make: () => element("hr") } : null;
}

function readQuote(lines, start, depth) {
  const end = skipWhile(lines, start, (line) => QUOTE.test(line));
  if (end === start) return null;
  const inside = () => lines.slice(start, end).map((line) => line.replace(QUOTE, ""));
  return { end, make: () => element("blockquote", {}, render(inside(), depth + 1)) };
}

// Models indent loosely, so an item holds all that is further in than its marker.
function readList(lines, start, depth) {
  const [, indent, first] = ITEM.exec(lines[start]) ?? [];
  if (!first) return null;
  const isNumbered = first.length > 1;
  const items = [];
  let end = start;
  while (end < lines.length && !RULE.test(lines[end])) {
    const [opening, , marker] = ITEM.exec(lines[end]) ?? [];
    if (!marker || marker.length > 1 !== isNumbered) break;
    const next = skipWhile(lines, end + 1, (line) => isBlank(line) || indentOf(line) > indent.length + 1);
    const rest = lines.slice(end + 1, next).map((line) => dedent(line, opening.length));
    items.push([lines[end].slice(opening.length)].concat(rest));
    end = next;
  }
  const make = () =>
    element(
      isNumbered ? "ol" : "ul",
      isNumbered ? { start: parseInt(first, 10) } : {},
      items.map((item) => element("li", {}, render(item, depth + 1))),
    );
  return { end, make };
}

function cellsOf(line) {
  return line.trim().replace(/^\||(?<!\\)\|$/g, "").split(/(?<!\\)\|/).map((cell) => cell.trim());
}

function beginsTable(lines, start) {
  if (!lines[start].includes("|") || !lines[start + 1]?.includes("|")) return false;
  const rules = cellsOf(lines[start + 1]);
  return (
    rules.length <= MAX_COLUMNS &&
    rules.every((cell) => /^:?-+:?$/.test(cell)) &&
    rules.length === cellsOf(lines[start]).length
  );
}

function readTable(lines, start) {
  if (!beginsTable(lines, start)) return null;
  const end = skipWhile(lines, start + 2, (line) => line.includes("|"));
  const make = () => {
    const alignments = cellsOf(lines[start + 1]).map((rule) => {
      if (!rule.endsWith(":")) return "";
      return rule.startsWith(":") ? "center" : "right";
    });
    const cell = (tag) => (text, column) =>
      element(tag, { class: alignments[column] ?? "" }, renderInline(text.replaceAll("\\|", "|")));
    const row = (tag) => (line) => element("tr", {}, cellsOf(line).map(cell(tag)));
    const head = element("thead", {}, row("th")(lines[start]));
    const body = element("tbody", {}, lines.slice(start + 2, end).map(row("td")));
    return element("div", { class: "table", tabindex: 0 }, element("table", {}, [head, body]));
  };
  return { end, make };
}

function readParagraph(lines, start) {
  const interrupts = (line, index) =>
    isBlank(line) || [FENCE, HEADING, RULE, QUOTE, ITEM].some((mark) => mark.test(line)) || beginsTable(lines, index);
  const end = skipWhile(lines, start + 1, (line, index) => !interrupts(line, index));
  return { end, make: () => element("p", { dir: "auto" }, renderInline(lines.slice(start, end).join("\n").trim())) };
}

const READERS = [readFence, readHeading, readRule, readQuote, readList, readTable, readParagraph];

function readBlocks(lines, depth) {
  const blocks = [];
  for (let start = 0; (start = skipWhile(lines, start, isBlank)) < lines.length; start = blocks.at(-1).end) {
    let block = null;
    for (const read of depth < MAX_DEPTH ? READERS : [readParagraph]) block ??= read(lines, start, depth);
    blocks.push({ start, ...block });
  }
  return blocks;
}

const render = (lines, depth) => readBlocks(lines, depth).map((block) => block.make());

/** Shows a text that grows. Blocks that have not changed keep their elements, and so the user's selection. */
export class MarkdownView {
  #text = "";
  #shown = [];

  constructor(container) {
    this.element = container;
  }

  show(text) {
    if (text === this.#text) return;
    this.#text = text;
    const lines = text.split(/\r\n?|\n/);
    const blocks = readBlocks(lines, 0);
    for (const { node } of this.#shown.splice(blocks.length)) node.remove();
    blocks.forEach(({ start, end, make }, index) => {
      const source = lines.slice(start, end).join("\n").trimEnd();
      const old = this.#shown[index];
      if (source === old?.source) return;
      const node = make();
      if (old) old.node.replaceWith(node);
      else this.element.append(node);
      this.#shown[index] = { source, node };
    });
  }
}
