// Colours for code. One rough lexer serves the common languages; any other stays plain.

import { element } from "./dom.js";

const MAX_CHARACTERS = 50_000;
const KEYWORDS = new Set(
  `and as async auto await bool break case catch char class const constexpr continue def default defer do done double
   elif else enum esac except export extends false False fi finally float fn for from func function if impl import in
   int interface is lambda let match mut namespace new nil None not null nullptr or package pass private pub public
   raise return static struct switch template then throw trait true True try type use using var void while with yield`
    .split(/\s+/),
);

// Closing marks are optional, so nothing is scanned twice and code that is still arriving looks right.
const STRING = String.raw`"""[^]*?(?:"""|$)|"(?:[^"\\\n]|\\.)*"?|'(?:[^'\\\n]|\\.){0,200}'`;
const lexer = (comment) =>
  new RegExp(String.raw`(?<comment>${comment})|(?<string>${STRING})|(?<number>\d[\w.]*)|(?<keyword>\w+)`, "g");
const LEXERS = [
  [
    "c c++ cpp cs csharp cuda go java javascript js json jsx kotlin php rust swift ts tsx typescript",
    lexer(String.raw`//.*|/\*[^]*?(?:\*/|$)`),
  ],
  ["bash cmake perl py python r ruby sh shell toml zsh", lexer(String.raw`(?<!\S)#.*`)],
];

/** An array of strings and elements, whose text is exactly `code`. */
export function highlight(code, language) {
  const pattern = LEXERS.find(([names]) => names.split(" ").includes(language.toLowerCase()))?.[1];
  if (!pattern || code.length > MAX_CHARACTERS) return [code];
  const nodes = [];
  let at = 0;
  for (const match of code.matchAll(pattern)) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name]);
    if (kind === "keyword" && !KEYWORDS.has(match[0])) continue;
    nodes.push(code.slice(at, match.index), element("span", { class: kind }, match[0]));
    at = match.index + match[0].length;
  }
  nodes.push(code.slice(at));
  return nodes;
}
