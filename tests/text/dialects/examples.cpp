#include "text/dialects/examples.h"

namespace scoria::testing {
namespace {

using dialects::CallSyntax;
using dialects::ReasoningSyntax;
using dialects::ReplyStart;
using Examples = std::vector<Example>;

constexpr dialects::Ending kCut = dialects::Ending::cut_off;
const std::string kLs = R"(run {"command": "ls"})";

Parts calls(const std::string& call) {
  return {.calls = {call}};
}

// clang-format off
Examples tagged_json() {
  const auto tagged = [](const std::string& body) { return "<tool_call>\n" + body + "\n</tool_call>"; };
  const std::string ls = tagged(R"({"name": "run", "arguments": {"command": "ls"}})");
  const std::string other = tagged(R"({"name": "other", "arguments": {}})");
  return {
      {ls, calls(kLs)},
      {"<think>\nHm. \n\nSo.\n</think>\n\n  Look:\n" + ls + "\n" + ls + "\n", Parts{"Hm. \n\nSo.", "  Look:", {kLs, kLs}}},
      {"One.\n" + ls + "\nTwo.", Parts{"", "One.\nTwo.", {kLs}}},
      {"\n<think>\n\n</think>\n\nYes.\n\n", Parts{"", "Yes.\n\n"}},
      {"<think>\nStill </thi", Parts{"Still </thi"}, kCut},
      {" \nA <think> tag, a </think> tag and a <tool_call> tag <tool_"},
      // Arguments that are JSON pass as they were spelled.
      {tagged(R"({"arguments":{"n":1.50,"s":"\u00e9</tool_call>"},"name":"run"})"), calls(R"(run {"n":1.50,"s":"\u00e9</tool_call>"})")},
      // Drift.
      {tagged("{'name': 'run', 'arguments': {'a': True, b: (None, 'it\\'s\n\\d',),}}"), calls(R"(run {"a": true, "b": [null, "it's\n\\d"]})")},
      {tagged(R"({"name": "functions.run", "arguments": "{\"command\": \"ls\"}"})"), calls(kLs)},
      {tagged(R"({"name": "run", "arguments": {"command": "ls"})"), calls(kLs)},
      {tagged(R"({"name": "run", "parameters": {"command": "ls"}}})"), calls(kLs)},
      {tagged(R"({"name": "files.read"})"), calls("files.read {}")},
      {tagged(R"({"name": "run", "arguments": {"s": "\ud83c\udf89\ud83c!"}})"), calls("run {\"s\": \"🎉\uFFFD!\"}")},
      {R"(<tool_call>{"name": "run", "arguments": {"command": "ls"}})", calls(kLs)},
      {"<tool_call>\n" + ls, Parts{"", "<tool_call>", {kLs}}},
      // Not calls.
      {R"(<tool_call>{"name": "run", "arguments": {"command": "ls"}})", std::nullopt, kCut},
      {R"(<tool_call>{"name": "run", "arguments": {"command": "l)"},
      {tagged(R"({"name": "run", "arguments": {"n": 1e999}})")},
      {tagged(R"({"name": "run", "arguments": [1]})")},
      {tagged(R"({"name": "run<|im_end|>", "arguments": {}})")},
      {R"(Send {"name": "run", "arguments": {"command": "ls"}})"},
      // What may be an example or a draft counts only at the end of the turn.
      {"Like this:\n```xml\n" + ls + "\n```"},
      {"Write `" + ls + "` to call."},
      {"```\ncode\n```\n" + ls + " Done.", Parts{"", "```\ncode\n```\nDone.", {kLs}}},
      {"```\nopen\n" + ls, Parts{"", "```\nopen", {kLs}}},
      {other + " is the form."},
      {other, calls("other {}")},
      {"<think>\nSo.\n" + ls + "\n", Parts{"So.", "", {kLs}}},
      {"<think>\nSo.\n" + ls + "\n</think>\n\n", Parts{"So.", "", {kLs}}},
      {"<think>\nSo.\n" + ls, Parts{"So.\n" + ls}, kCut},
      {"<think>\n" + other, Parts{other}},
      {"<think>\n" + ls + "\n</think>\n\n" + ls, Parts{ls, "", {kLs}}},
      {"<think>\n<tool_call>{\"name\": \"\n</think>\n\nNo.", Parts{"<tool_call>{\"name\": \"", "No."}},
  };
}

Examples xml_parameters() {
  const auto function = [](const std::string& body) { return "<function=run>\n" + body + "</function>"; };
  const auto parameter = [](const std::string& key, const std::string& value) {
    return "<parameter=" + key + ">\n" + value + "\n</parameter>\n";
  };
  const auto tagged = [](const std::string& body) { return "<tool_call>\n" + body + "\n</tool_call>"; };
  const auto typed = [&](const std::string& key, const std::string& value, const std::string& json) {
    return Example{tagged(function(parameter(key, value))), calls("run {\"" + key + "\": " + json + "}")};
  };
  const std::string ls = function(parameter("command", "ls"));
  return {
      {tagged(ls), calls(kLs)},
      {"Look.\n\n" + tagged(ls) + "\n" + tagged(function("")), Parts{"", "Look.", {kLs, "run {}"}}},
      typed("command", "\n  a\n\n", R"("\n  a\n\n")"),
      typed("command", "", R"("")"),
      typed("command", "42", R"("42")"),
      typed("command", "None", R"("None")"),
      typed("command", R"({"a": "\n"})", R"("{\"a\": \"\\n\"}")"),
      typed("command", "</parameter>\n</function>\nx</tool_call>", R"("</parameter>\n</function>\nx</tool_call>")"),
      typed("count", " 42", "42"),
      typed("count", "4.5", R"("4.5")"),
      typed("count", "007", R"("007")"),
      typed("count", "many", R"("many")"),
      typed("count", "123456789012345678901234567890", "123456789012345678901234567890"),
      typed("ratio", ".5", "0.5"),
      typed("quiet", "True", "true"),
      typed("quiet", "1", R"("1")"),
      typed("options", "{'a': [1, None]}", R"({"a": [1, null]})"),
      typed("options", "[1]", R"("[1]")"),
      typed("note", "null", "null"),
      typed("note", "42", R"("42")"),
      typed("either", "42", "42"),
      typed("either", "+42", R"("+42")"),
      typed("either", "true", R"("true")"),
      typed("level", "1", R"("1")"),
      typed("level", "2", "2"),
      typed("tree", "[[]]", "[[]]"),
      typed("unknown", "[1]", "[1]"),
      typed("unknown", R"("a")", R"("\"a\"")"),
      // Drift.
      {"<tool_call><function=run><parameter=command>ls</parameter></function></tool_call>", calls(kLs)},
      {tagged(function("<parameter=command>\nls\n")), calls(kLs)},
      {tagged(R"({"name": "run", "arguments": {"command": "ls"}})"), calls(kLs)},
      {"Look.\n" + ls + "\n</tool_call>", Parts{"", "Look.", {kLs}}},
      {"<think>So.\n" + tagged(ls) + "\n</think>", Parts{"So.", "", {kLs}}},
      // Not calls.
      {"The form " + ls + " is XML."},
      {"<function=other>\n</function>"},
      {"<tool_call>\n" + ls, std::nullopt, kCut},
      {"<tool_call>\n<function=run>\n<parameter=command>\nls"},
      {tagged("<function=run</tool_call>\n</function>")},
  };
}

Examples gemma() {
  const auto call = [](std::string body) {  // with ~ for the string token
    for (size_t at = 0; (at = body.find('~')) != std::string::npos;) body.replace(at, 1, "<|\"|>");
    return "<|tool_call>call:" + body + "<tool_call|>";
  };
  const std::string ls = call("run{command:~ls~}");
  return {
      {ls, calls(kLs)},
      {"<|channel>thought\nHm.\n<channel|>Look." + ls + ls, Parts{"Hm.", "Look.", {kLs, kLs}}},
      {"<|channel>thought\n<channel|>Yes.", Parts{"", "Yes."}},
      {call("run{a:~\\n\n\"},b:~,b:[true,None,-1e+100],c:{d e:~~}}"), calls(R"(run {"a": "\\n\n\"},b:", "b": [true, null, -1e+100], "c": {"d e": ""}})")},
      // Drift.
      {call("run{command:echo a, b~,count:2}"), calls(R"(run {"command": "echo a, b", "count": 2})")},
      {call("run{command:10115,count:2,other:3}"), calls(R"(run {"command": "10115", "count": 2, "other": 3})")},
      {"<|channel>thought\nOne.\n<channel|><|channel>thought\nTwo.<channel|>Yes.", Parts{"One.\nTwo.", "Yes."}},
      {call("run{command:2 apples~}"), calls(R"(run {"command": "2 apples"})")},
      {call("run{command:ls,note:~a~}"), calls(R"(run {"command": "ls", "note": "a"})")},
      {call(R"(run{options:{"a": ["b", 'c'], ~d~: 1}})"), calls(R"(run {"options": {"a": ["b", "c"], "d": 1}})")},
      {call("run{command:~f(~a~, ~b~, {~c~})~}"), calls(R"x(run {"command": "f(\"a\", \"b\", {\"c\"})"})x")},
      {call("default_api:run{command:~ls~}"), calls(kLs)},
      {"<|channel>thought\nSo." + ls, Parts{"So.", "", {kLs}}},
      // Not calls.
      {call("run{command:~ls}")},
      {call("{}")},
      {"<|tool_call>call:run{}", std::nullopt, kCut},
  };
}

Examples harmony() {
  const std::string think = "<|channel|>analysis<|message|>Hm.\n<|end|>";
  const std::string next = "<|start|>assistant";
  const std::string body = R"(<|message|>{"command": "ls"})";
  const std::string ls = "<|channel|>commentary to=functions.run <|constrain|>json" + body;
  return {
      {ls, calls(kLs)},
      {think + next + "<|channel|>final<|message|> Yes.\n", Parts{"Hm.\n", " Yes.\n"}},
      {think + next + "<|channel|>commentary<|message|>Look.<|end|>" + next + ls, Parts{"Hm.\n", "Look.", {kLs}}},
      {" to=functions.run<|channel|>commentary json" + body + "<|call|>", calls(kLs)},
      {"<|channel|>commentary to=functions.run" + body, calls(kLs)},
      {"<|channel|>commentary to=functions.files.read<|constrain|>json<|message|>", calls("files.read {}")},
      {R"(<|channel|>commentary to=functions.run<|message|>{"a": "\"<|end|>"})", calls(R"(run {"a": "\"<|end|>"})")},
      {think + next + think, Parts{"Hm.\n\n\nHm.\n"}},
      // Drift.
      {"<|channel|>commentary to=functions.run<|channel|>commentary" + body, calls(kLs)},
      {"<|channel|>commentary to=functions.runjson" + body, calls(kLs)},
      {"<|channel|>analysis to=run code" + body, calls(kLs)},
      {"<|channel|>commentary? to=functions.run" + body, calls(kLs)},
      {R"(<|channel|>commentary to=functions.run json{'command': 'ls'})", calls(kLs)},
      {think + "assistant<|channel|>comment!?<|message|>Yes.", Parts{"Hm.\n", "Yes."}},
      {"<|channel|>analysis<|message|>Hm.<|channel|>final<|message|>Yes.", Parts{"Hm.", "Yes."}},
      {"<|channel|>finalYes.<|end|>", Parts{"", "Yes."}},
      {"assistants need no header"},
      // Not calls.
      {ls, Parts{"", R"({"command": "ls"})"}, kCut},
      {think + next + "<|channel|>commentary to", Parts{"Hm.\n"}, kCut},
      {"<|channel|>commentary to=functions.run<|message|>ls", Parts{"", "ls"}},
      {"<|channel|>analysis to=python<|message|>{}", Parts{"{}"}},
  };
}

Examples pythonic() {
  const auto list = [](const std::string& body) { return "<|tool_call_start|>[" + body + "]<|tool_call_end|>"; };
  return {
      {list(R"(run(command="ls"))"), calls(kLs)},
      {"<think>Hm.</think>" + list("run(command='ls'), files.read(),") + "Looking.", Parts{"Hm.", "Looking.", {kLs, "files.read {}"}}},
      {list(R"(run(from=-1.5, in=(1, 2.), is={"a": true, 3: None}))"), calls(R"(run {"from": -1.5, "in": [1, 2.0], "is": {"a": true, "3": null}})")},
      {list("run(a='\\x41\\u00e9\\t\\\\\n)]', b='''x'y''', c='it's', d='')"), calls(R"(run {"a": "Aé\t\\\n)]", "b": "x'y", "c": "it's", "d": ""})")},
      {list(R"({"name": "run", "arguments": {"command": "ls"}})"), calls(kLs)},
      {"<|tool_call_start|>run(command='ls')", calls(kLs)},
      // Not calls.
      {list("run(command=open('x').read())")},
      {list("run(count=1+1)")},
      {list("run('ls')")},
      {list("")},
      {"[run(command='ls')]"},
      {"<|tool_call_start|>[run(command='ls')]", std::nullopt, kCut},
  };
}

Examples bare_json() {
  const std::string ls = R"({"name": "run", "parameters": {"command": "ls"}})";
  return {
      {ls, calls(kLs)},
      {"\n<|python_tag|>" + ls + "; " + ls, Parts{.calls = {kLs, kLs}}},
      {R"({"type": "function", "name": "run", "arguments": {"command": "ls"}})", calls(kLs)},
      {R"(<|python_tag|>run.call(command="ls"))", calls(kLs)},
      // Not calls.
      {"Send " + ls},
      {R"({"name": "other", "parameters": {}})"},
      {R"({"name": "run", "age": 3})"},
      {R"({"name": "run"})"},
      {R"({"answer": )" + ls + "}"},
      {R"({"name": "run", "parameters": {"command": "ls"})", std::nullopt, kCut},
      {"<think>No.</think>"},
  };
}
// clang-format on

}  // namespace

std::span<const Tool> example_tools() {
  static const std::vector<Tool> tools{{.name = "files.read"}, {.name = "run", .parameters = R"({
    "properties": {
      "command": {"type": "string"}, "count": {"type": "integer"}, "ratio": {"type": "number"},
      "quiet": {"type": "boolean"}, "options": {"$ref": "#/$defs/a~1b"}, "note": {"type": ["string", "null"]},
      "either": {"anyOf": [{"type": "string"}, {"type": "integer"}]}, "level": {"enum": ["1", 2]},
      "tree": {"$ref": "#/$defs/Tree"}},
    "$defs": {"a/b": {"type": "object"}, "Tree": {"oneOf": [{"$ref": "#/$defs/Tree"}, {"type": "array"}]}}})"}};
  return tools;
}

std::span<const Dialect> all_dialects() {
  constexpr ReplyStart kTurn = ReplyStart::turn;
  static const std::vector<Dialect> all{
      {"tagged_json", {CallSyntax::tagged_json, ReasoningSyntax::think_tags, kTurn}, tagged_json()},
      {"xml_parameters", {CallSyntax::xml_parameters, ReasoningSyntax::think_tags, kTurn}, xml_parameters()},
      {"gemma", {CallSyntax::gemma, ReasoningSyntax::gemma, kTurn}, gemma()},
      {"harmony", {CallSyntax::harmony, ReasoningSyntax::harmony, kTurn}, harmony()},
      {"pythonic", {CallSyntax::pythonic, ReasoningSyntax::think_tags, kTurn}, pythonic()},
      {"bare_json", {CallSyntax::bare_json}, bare_json()}};
  return all;
}

}  // namespace scoria::testing
