#include "text/grammar/reply.h"

#include <algorithm>

#include "text/grammar/pattern_syntax.h"
#include "text/grammar/values.h"

namespace scoria::grammar {
namespace {

using dialects::CallSyntax;
using dialects::ReasoningSyntax;
using dialects::ReplyStart;
using Choice = ToolChoice::Kind;

constexpr std::string_view kNoParameters = R"({"type": "object", "additionalProperties": false})";
constexpr std::string_view kAnyParameters = R"({"type": "object"})";
constexpr std::string_view kPythonTag = "<|python_tag|>";

bool forces_call(const ReplyRules& rules) {
  return rules.tool_choice.kind == Choice::required || rules.tool_choice.kind == Choice::named;
}

bool constrains_answer(const ReplyRules& rules) {
  if (!rules.json_schema.empty() || forces_call(rules)) return true;
  return !rules.tools.empty() && rules.format.calls != CallSyntax::none &&
         (rules.tool_choice.kind == Choice::none || !rules.tool_choice.allow_several ||
          std::ranges::any_of(rules.tools, &Tool::strict));
}

bool may_reason(const dialects::ReplyFormat& format) {
  return format.reasoning != ReasoningSyntax::none && format.start != ReplyStart::answer;
}

Notation notation_of(CallSyntax syntax) {
  switch (syntax) {
    case CallSyntax::xml_parameters: return Notation::xml;
    case CallSyntax::gemma: return Notation::gemma;
    case CallSyntax::pythonic: return Notation::python;
    default: return Notation::json;
  }
}

// Replies are parsed as text, so prose must not spell these out, even in ordinary tokens.
std::vector<std::string_view> reserved_words(const dialects::ReplyFormat& format) {
  std::vector<std::string_view> words;
  switch (format.calls) {
    case CallSyntax::xml_parameters: words = {"<tool_call>", "<function="}; break;
    case CallSyntax::tagged_json: words = {"<tool_call>"}; break;
    case CallSyntax::gemma: words = {"<|tool_call>"}; break;
    case CallSyntax::pythonic: words = {"<|tool_call_start|>"}; break;
    case CallSyntax::bare_json: words = {kPythonTag}; break;
    case CallSyntax::harmony:
      words = {"<|start|>", "<|channel|>", "<|end|>", "<|call|>", "<|return|>"};
      break;
    case CallSyntax::none: break;
  }
  if (format.reasoning == ReasoningSyntax::think_tags) words.emplace_back("</think>");
  if (format.reasoning == ReasoningSyntax::gemma) words.emplace_back("<channel|>");
  return words;
}

class ReplyBuilder {
 public:
  ReplyBuilder(const ReplyRules& rules, const TokenIndex& tokens)
      : rules_(rules), tokens_(tokens), builder_(tokens) {}

  Grammar build() {
    choose_tools();
    if (!rules_.json_schema.empty()) {
      json_answer_ = explained(
          "json_schema", [&] { return answer_rule(builder_, read(rules_.json_schema, Strictness::strict)); });
    }
    compile_tools();
    // A caller that ignores end tokens gets more of them, and the text stays valid.
    end_ = grammar_.add_state();
    for (const int32_t token : tokens_.end_tokens())
      grammar_.skip(grammar_.read(end_, marker_symbol(token)), end_);
    if (tokens_.end_tokens().empty()) grammar_.skip(grammar_.read(end_, " "), end_);

    if (rules_.format.reasoning == ReasoningSyntax::harmony || rules_.format.calls == CallSyntax::harmony) {
      add_harmony_reply();
    } else {
      add_answer(reasoning_block(Grammar::kStart));
    }
    grammar_.seal();
    return std::move(grammar_);
  }

 private:
  struct Callable {
    const Tool* tool;
    State arguments = 0;
  };

  template <typename Compile>
  static State explained(std::string_view what, const Compile& compile) {
    try {
      return compile();
    } catch (const Error& error) {
      fail(ErrorKind::invalid_argument, "{} cannot be enforced: {}", what, error.what());
    }
  }

  Schema read(std::string_view json, Strictness strictness) {
    return read_schema(json, strictness, builder_.patterns, builder_.budget);
  }

  // Tools.

  void choose_tools() {
    const ToolChoice& choice = rules_.tool_choice;
    if (forces_call(rules_) && rules_.format.calls == CallSyntax::none) {
      fail(ErrorKind::invalid_argument,
           "tool_choice demands a call, but this model has no known way to write one");
    }
    if (choice.kind == Choice::none || rules_.format.calls == CallSyntax::none || !constrains_answer(rules_))
      return;
    for (const Tool& tool : rules_.tools) {
      if (choice.kind != Choice::named || tool.name == choice.name) callables_.push_back({&tool});
    }
    if (forces_call(rules_) && callables_.empty()) {
      fail(ErrorKind::invalid_argument, "tool_choice demands a call, but there is no tool{}",
           choice.kind == Choice::named ? " named " + printable(choice.name) : "");
    }
  }

  // Strict tools and the others have a budget each, so that one which is not strict can never cause a
  // refusal.
  void compile_tools() {
    const Notation notation = notation_of(rules_.format.calls);
    const auto compile = [&](std::string_view json, Strictness strictness) {
      return arguments_rule(builder_, read(json.empty() ? kNoParameters : json, strictness), notation);
    };
    for (auto& [tool, arguments] : callables_) {
      if (!tool->strict) continue;
      arguments = explained(formatted("the schema of the strict tool {}", printable(tool->name)),
                            [&, &json = tool->parameters] { return compile(json, Strictness::strict); });
    }
    builder_.budget.refill();
    std::optional<State> well_formed;
    for (auto& [tool, arguments] : callables_) {
      if (tool->strict) continue;
      if (!well_formed) well_formed = compile(kAnyParameters, Strictness::strict);
      try {
        arguments = compile(tool->parameters, Strictness::lenient);
      } catch (const Error&) {
        arguments = *well_formed;
      }
    }
    builder_.budget.refill();
  }

  // A tool's name, what `between` adds, and its arguments.
  template <typename Between>
  State name_and_arguments(State from, const Between& between) {
    const State to = grammar_.add_state();
    for (const auto& [tool, arguments] : callables_) {
      grammar_.skip(grammar_.call(between(grammar_.read(from, tool->name)), arguments), to);
    }
    return to;
  }

  State name_and_arguments(State from, const char* between) {
    return name_and_arguments(from, [&](State named) { return grammar_.read(named, between); });
  }

  // Punctuation, in which each space is optional.
  State loosely(State from, std::string_view text) {
    for (const char& byte : text)
      from = byte == ' ' ? builder_.optional(from, " ") : grammar_.read(from, {&byte, 1});
    return from;
  }

  State json_call(State from, bool may_name_type, std::string_view arguments_key) {
    const State brace = builder_.space(grammar_.read(from, "{"));
    const State opened = grammar_.add(brace, {});
    if (may_name_type) grammar_.skip(loosely(brace, R"("type": "function", )"), opened);
    const State after = name_and_arguments(loosely(opened, R"("name": ")"), [&](State named) {
      return loosely(builder_.space(grammar_.read(named, "\",")), formatted(R"("{}": )", arguments_key));
    });
    return grammar_.read(builder_.space(after), "}");
  }

  State pythonic_calls(State from) {
    const State next = grammar_.read(builder_.marker(from, "<|tool_call_start|>"), "[");
    const State after = name_and_arguments(next, "");
    if (rules_.tool_choice.allow_several) grammar_.skip(loosely(after, ", "), next);
    return builder_.marker(grammar_.read(after, "]"), "<|tool_call_end|>");
  }

  // From where the first call opens to the end of the reply.
  void add_calls(State from) {
    const State next = grammar_.add(from, {});
    State after = next;
    switch (rules_.format.calls) {
      case CallSyntax::tagged_json:
        after = json_call(builder_.space(builder_.marker(next, "<tool_call>")), false, "arguments");
        after = builder_.marker(builder_.space(after), "</tool_call>");
        break;
      case CallSyntax::xml_parameters:
        after =
            name_and_arguments(grammar_.read(builder_.marker(next, "<tool_call>"), "\n<function="), ">\n");
        after = builder_.marker(grammar_.read(after, "</function>\n"), "</tool_call>");
        break;
      case CallSyntax::gemma:
        after = name_and_arguments(grammar_.read(builder_.marker(next, "<|tool_call>"), "call:"), "");
        after = builder_.marker(after, "<tool_call|>");
        break;
      case CallSyntax::pythonic: return grammar_.skip(pythonic_calls(next), end_);
      case CallSyntax::bare_json: {  // its templates take one call in a turn
        const State tagged = builder_.marker(next, kPythonTag);
        grammar_.skip(next, tagged);
        return grammar_.skip(json_call(tagged, true, "parameters"), end_);
      }
      case CallSyntax::harmony:
      case CallSyntax::none: return;
    }
    grammar_.skip(after, end_);
    if (rules_.tool_choice.allow_several) grammar_.skip(builder_.optional(after, "\n"), next);
  }

  // Text.

  State prose(State from, std::vector<std::string> patterns = {}) {
    patterns.push_back(without(reserved_words(rules_.format)));
    return grammar_.call(from, builder_.text_rule({std::move(patterns)}, Escaping::none));
  }

  // Returns the state before the closing marker.
  State reasoning(State from) {
    const State thought = prose(from);
    const State closing = grammar_.read(thought, kOutOfBudget);
    grammar_.skip(thought, closing);
    return closing;
  }

  std::string_view reasoning_opener() const {
    return rules_.format.reasoning == ReasoningSyntax::gemma ? "<|channel>" : "<think>";
  }

  State reasoning_block(State from) {
    if (!may_reason(rules_.format)) return from;
    const bool is_gemma = rules_.format.reasoning == ReasoningSyntax::gemma;
    const State answer = grammar_.add_state();
    if (rules_.format.start == ReplyStart::turn) {
      grammar_.skip(from, answer);
      from = grammar_.read(builder_.marker(builder_.space(from), reasoning_opener()),
                           is_gemma ? "thought\n" : "");
    }
    grammar_.skip(builder_.marker(reasoning(from), is_gemma ? "<channel|>" : "</think>"), answer);
    return answer;
  }

  // When only the budget is enforced, anything may follow but an opener, which would begin more reasoning.
  void add_unconstrained_answer(State from) {
    const State spaced = builder_.space(from);
    const std::string not_opener =
        formatted(R"(^[ \t\r\n]*(?!{})([^ \t\r\n<]|<[^]{{{}}})$)", escape_pattern(reasoning_opener()),
                  reasoning_opener().size() - 1);
    grammar_.skip(grammar_.call(from, builder_.text_rule({{not_opener}}, Escaping::none)),
                  Grammar::kAnything);
    grammar_.skip(spaced, end_);
    for (const std::string_view word : reserved_words(rules_.format)) {
      if (word != "</think>" && word != "<channel|>")
        grammar_.skip(builder_.marker(spaced, word), Grammar::kAnything);
    }
  }

  // Text that a parser would take for the start of something else.
  std::vector<std::string> misleading_starts() const {
    std::string starts;
    if (rules_.format.reasoning != ReasoningSyntax::none) starts += "|" + escape_pattern(reasoning_opener());
    if (rules_.format.calls == CallSyntax::bare_json && !rules_.tools.empty()) {
      std::string names;
      for (const Tool& tool : rules_.tools) names += "|" + escape_pattern(tool.name);
      starts +=
          formatted(R"re(|(;[ \n]*)?\{{[ \t\r\n]*"(parameters|arguments|type": ?"function|name": ?"({}))")re",
                    names.substr(1));
    }
    if (starts.empty()) return {};
    return {R"(^(?![ \t\r\n]*()" + starts.substr(1) + "))"};
  }

  void add_answer(State from) {
    if (!constrains_answer(rules_)) return add_unconstrained_answer(from);
    State before_calls = builder_.space(from);
    if (json_answer_ && !forces_call(rules_)) {
      grammar_.skip(grammar_.call(before_calls, *json_answer_), end_);
    } else if (!forces_call(rules_)) {
      const State text = prose(from, misleading_starts());
      grammar_.skip(text, end_);
      if (rules_.format.calls != CallSyntax::bare_json) before_calls = text;
    }
    if (!callables_.empty()) add_calls(before_calls);
  }

  // Harmony, in which a reply is a list of messages.

  State harmony_channel(State from, std::string_view name) {
    return grammar_.read(builder_.marker(from, "<|channel|>"), name);
  }
  State harmony_body(State from) { return builder_.marker(from, "<|message|>"); }
  State harmony_next_header(State from) {
    return grammar_.read(builder_.marker(builder_.marker(from, "<|end|>"), "<|start|>"), "assistant");
  }

  State harmony_json_body(State from) {
    const State spaced = builder_.optional(from, " ");
    const State typed = grammar_.read(builder_.marker(spaced, "<|constrain|>"), "json");
    grammar_.skip(grammar_.read(from, " json"), typed);
    grammar_.skip(from, typed);
    return harmony_body(typed);
  }

  void add_harmony_call(State header) {
    const State to = name_and_arguments(harmony_channel(header, "commentary to=functions."),
                                        [&](State named) { return harmony_json_body(named); });
    grammar_.skip(name_and_arguments(
                      grammar_.read(header, " to=functions."),
                      [&](State named) { return harmony_json_body(harmony_channel(named, "commentary")); }),
                  to);
    grammar_.skip(builder_.marker(to, "<|call|>"), end_);
  }

  void add_harmony_answer(State body) {
    grammar_.skip(json_answer_ ? grammar_.call(body, *json_answer_) : prose(body), end_);
  }

  void add_harmony_reply() {
    const State header = grammar_.add_state();
    State from = Grammar::kStart;
    if (rules_.format.start == ReplyStart::answer) {  // inside the final message
      if (!forces_call(rules_)) return add_harmony_answer(from);
      return add_harmony_call(harmony_next_header(from));
    }
    if (rules_.format.start == ReplyStart::turn) {
      grammar_.skip(from, header);
      from = harmony_body(harmony_channel(from, "analysis"));
    }
    grammar_.skip(harmony_next_header(reasoning(from)), header);
    if (!constrains_answer(rules_)) {  // but the reasoning does not begin again
      for (const char* name : {"final", "commentary"})
        grammar_.skip(harmony_channel(header, name), Grammar::kAnything);
      return grammar_.skip(grammar_.read(header, " to="), Grammar::kAnything);
    }
    if (!callables_.empty()) add_harmony_call(header);
    if (forces_call(rules_)) return;
    const State final_channel = harmony_channel(header, "final");
    add_harmony_answer(json_answer_ ? harmony_json_body(final_channel) : harmony_body(final_channel));
    if (!json_answer_)
      grammar_.skip(harmony_next_header(prose(harmony_body(harmony_channel(header, "commentary")))), header);
  }

  const ReplyRules& rules_;
  const TokenIndex& tokens_;
  Builder builder_;
  Grammar& grammar_ = builder_.grammar;
  std::vector<Callable> callables_;
  std::optional<State> json_answer_;
  State end_ = 0;
};

}  // namespace

bool ReplyRules::need_grammar() const {
  return constrains_answer(*this) || (has_reasoning_budget && may_reason(format));
}

Grammar reply_grammar(const ReplyRules& rules, const TokenIndex& tokens) {
  return ReplyBuilder(rules, tokens).build();
}

}  // namespace scoria::grammar
