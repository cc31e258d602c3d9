#include "chat/template_traits.h"

#include "base/error.h"
#include "chat/template_input.h"
#include "chat/tools.h"
#include "text/dialects/literal_reader.h"

namespace scoria::chat {
namespace {

using dialects::CallSyntax;
using dialects::Literal;
using Words = std::initializer_list<std::string_view>;

constexpr int64_t kMaxProbeSteps = 1'000'000;  // published templates take a few thousand

// Each "probe_" word appears once in a conversation, and in no template.
constexpr std::string_view kProbeSchema = R"({"type": "object", "properties": {
    "type": {"type": "string", "description": "probe_keyword"},
    "list": {"type": "array", "items": {"type": "object", "properties": {
        "probe_item_whose_name_is_as_long_as_several_together": {"type": "string"}}}},
    "union": {"anyOf": [{"$ref": "#/$defs/probe_reference"}, {"const": "probe_constant"}]}},
    "$defs": {"probe_reference": {"type": "string", "title": "probe_definition"}}})";

Turn says(std::string_view role, std::string_view content) {
  return {.role = std::string(role), .content = literal_text(content)};
}

Turn calls(Words names, std::string_view content = "", std::string_view reasoning = "") {
  Turn turn = says("assistant", content);
  turn.reasoning = reasoning;
  for (const std::string_view name : names) {
    turn.calls.push_back({.name = std::string(name)});
    turn.calls.back().arguments.add("key", Literal::string(std::string(name) + "_argument"));
    turn.call_ids.push_back(formatted("call0000{}", turn.call_ids.size()));
  }
  return turn;
}

Turn result() {
  Turn turn = says("tool", "probe_result");
  turn.call_ids = {"call00000"};
  return turn;
}

Turn question() {
  return says("user", "probe_question");
}

bool shows_in_order(const std::optional<std::string>& text, Words words) {
  size_t at = text ? 0 : std::string::npos;
  for (const std::string_view word : words) at = at == std::string::npos ? at : text->find(word, at);
  return at != std::string::npos;
}

// Renders turns with the tools and options of `input`.
struct Prober {
  const ChatTemplate& chat_template;
  TemplateInput input{.max_steps = kMaxProbeSteps};

  // Nothing if the template raises.
  std::optional<std::string> text(std::vector<Turn> turns) {
    input.turns = std::move(turns);
    try {
      return render(chat_template, input).text;
    } catch (const Error&) {
      return std::nullopt;
    }
  }

  bool shows(std::vector<Turn> turns, Words words) { return shows_in_order(text(std::move(turns)), words); }

  void offer_tool(std::string_view schema) {
    input.tools = {declaration("probe_tool", "Probes.", dialects::parse_literal(schema)->value)};
  }

  bool obeys(std::string_view variable, std::string_view one, std::string_view another) const {
    const auto text_with = [&](std::string_view json) {
      Prober copy = *this;
      copy.input.settings.add(variable, dialects::parse_literal(json)->value);
      return copy.text({question()});
    };
    return text_with(one) != text_with(another);
  }
};

void probe_system_messages(Prober prober, TemplateTraits& traits) {
  // A template that objects to the plainest chat needs something else, and will say so.
  if (!prober.shows({question()}, {"probe_question"})) return;
  // This one may move: some templates are meant to put it before the last question.
  traits.leading_system = prober.shows({says("system", "probe_rule"), question()}, {"probe_rule"});
  const Turn note = says("system", "probe_note");
  traits.late_system = traits.leading_system &&
                       prober.shows({question(), note}, {"probe_question", "probe_note"}) &&
                       prober.shows({says("system", "probe_rule"), question(),
                                     says("assistant", "probe_answer"), note, says("user", "probe_again")},
                                    {"probe_answer", "probe_note", "probe_again"});
}

void probe_tools(Prober prober, TemplateTraits& traits) {
  traits.tools = prober.shows({question()}, {"probe_tool"});
  prober.offer_tool(kProbeSchema);
  const std::optional<std::string> text = prober.text({question()});
  traits.keyword_parameters = shows_in_order(text, {"probe_keyword"});
  traits.objects_in_arrays = shows_in_order(text, {"probe_item"});
  traits.whole_schemas = traits.keyword_parameters && traits.objects_in_arrays &&
                         shows_in_order(text, {"probe_constant"}) &&
                         shows_in_order(text, {"probe_definition"});
}

void probe_reasoning(Prober prober, dialects::ReasoningSyntax syntax, TemplateTraits& traits) {
  for (const std::string_view variable : {"thinking", "enable_thinking"}) {
    if (prober.obeys(variable, "true", "false")) traits.reasoning_switch = variable;
  }
  traits.reasoning_effort = prober.obeys("reasoning_effort", R"("low")", R"("high")");
  for (const std::string_view key : {"reasoning_content", "reasoning", "thinking"}) {
    prober.input.reasoning_key = key;
    if (prober.shows({question(), calls({"probe_call"}, "", "probe_thought"), result()}, {"probe_thought"}) ||
        prober.shows({question(), calls({}, "probe_answer", "probe_thought")}, {"probe_thought"})) {
      traits.reasoning_key = key;
      return;
    }
  }
  const Turn thinks{.role = "assistant", .content = {"<think>probe_thought</think>probe_answer"}};
  const auto text =
      prober.text({question(), thinks, says("user", "a"), says("assistant", "b"), says("user", "c")});
  traits.reasoning_in_content = syntax == dialects::ReasoningSyntax::think_tags &&
                                shows_in_order(text, {"probe_answer"}) &&
                                !shows_in_order(text, {"probe_thought"});
}

PreambleForm preamble_form(CallSyntax syntax) {
  if (syntax == CallSyntax::gemma) return {.call_opener = "<|tool_call>"};
  if (syntax != CallSyntax::harmony) return {};
  return {"<|start|>assistant to=", "<|start|>assistant<|channel|>commentary<|message|>", "<|end|>"};
}

void probe_calls(Prober prober, CallSyntax syntax, TemplateTraits& traits) {
  const std::vector<Turn> exchange{question(), calls({"probe_call"}), result()};
  const std::optional<std::string> text = prober.text(exchange);
  traits.calls = shows_in_order(text, {"probe_call_argument"});
  traits.results_without_calls = prober.shows({question(), says("assistant", "probe_answer"), result()},
                                              {"probe_answer", "probe_result"});
  traits.results = traits.calls ? shows_in_order(text, {"probe_result"}) : traits.results_without_calls;
  if (!traits.calls) return;

  const std::optional<std::string> unasked = prober.text({calls({"probe_call"}), result(), question()});
  traits.calls_before_user = !unasked || shows_in_order(unasked, {"probe_call_argument"});
  traits.several_calls = prober.shows({question(), calls({"probe_call", "probe_other"}), result()},
                                      {"probe_call_argument", "probe_other_argument"});
  prober.input.reasoning_key = traits.reasoning_key;
  traits.text_before_calls =
      prober.shows({question(), calls({"probe_call"}, "probe_answer", "probe_thought"), result()},
                   {"probe_answer", "probe_call"});
  if (const PreambleForm form = preamble_form(syntax); shows_in_order(text, {form.call_opener})) {
    traits.preamble = form;
  }
  prober.input.arguments_as_gemma_text = true;
  traits.arguments_as_gemma_text = syntax == CallSyntax::gemma && prober.text(exchange) == text;
}

// Whether an image in the last turn leaves a trace, and is not merely printed as the object that it is.
bool shows_image(Prober prober, std::vector<Turn> turns) {
  const std::string words = turns.back().content.text;
  const std::optional<std::string> without = prober.text(turns);
  turns.back().images = {{.offset = 0}};
  const std::optional<std::string> text = prober.text(std::move(turns));
  return without && shows_in_order(text, {words}) && text->size() > without->size() &&
         !shows_in_order(text, {"'image'"}) && !shows_in_order(text, {R"("image")"});
}

}  // namespace

std::string dialect_evidence(const ChatTemplate& chat_template) {
  return std::string(chat_template.source()) +
         Prober{chat_template}.text({question(), calls({"probe_call"}), result()}).value_or("");
}

TemplateTraits probe_traits(const ChatTemplate& chat_template, dialects::ReplyFormat dialect,
                            bool with_tools) {
  Prober prober{chat_template};
  TemplateTraits traits;
  // A template whose calls we could not read is given neither tools nor calls: we write those ourselves.
  if (with_tools && dialect.calls != CallSyntax::none) {
    prober.offer_tool(
        R"({"type": "object", "properties": {"key": {"type": "string", "description": "A key."}}})");
    probe_tools(prober, traits);
    if (!traits.tools) prober.input.tools.clear();
  }
  probe_system_messages(prober, traits);
  probe_reasoning(prober, dialect.reasoning, traits);
  if (dialect.calls != CallSyntax::none) probe_calls(prober, dialect.calls, traits);
  traits.images = shows_image(prober, {question()});
  traits.images_in_results =
      traits.images && traits.results && shows_image(prober, {question(), calls({"probe_call"}), result()});
  return traits;
}

bool drops_role(const ChatTemplate& chat_template, std::string_view role) {
  const auto text = Prober{chat_template}.text({question(), says(role, "probe_note")});
  return shows_in_order(text, {"probe_question"}) && !shows_in_order(text, {"probe_note"});
}

}  // namespace scoria::chat
