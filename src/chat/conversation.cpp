#include "chat/conversation.h"

#include <utility>

#include "base/error.h"
#include "chat/history.h"
#include "chat/tools.h"
#include "text/dialects/literal_reader.h"
#include "text/dialects/reasoning.h"

namespace scoria::chat {
namespace {

using dialects::Literal;
using dialects::ReasoningSyntax;
using dialects::ReplyStart;

// All but a message that the reply continues.
std::span<const Message> history_of(const ChatPrompt& prompt) {
  const std::span<const Message> messages = prompt.messages;
  if (messages.empty()) fail(ErrorKind::invalid_argument, "there are no messages; expected at least one");
  if (!prompt.continue_last_message) return messages;
  if (messages.size() < 2 || messages.back().role != "assistant") {
    fail(ErrorKind::invalid_argument,
         "there is no message to continue; expected the assistant's to come last, after at least one other");
  }
  if (!messages.back().tool_calls.empty()) {
    fail(ErrorKind::invalid_argument,
         "a message with tool calls cannot be continued; expected their results");
  }
  return messages.first(messages.size() - 1);
}

bool offers_tools(const ChatPrompt& prompt) {
  return !prompt.tools.empty() && prompt.tool_choice.kind != ToolChoice::Kind::none;
}

// The template's own variable has the last word.
bool is_reasoning_off(const ChatPrompt& prompt, const TemplateTraits& traits) {
  const std::optional<dialects::ParsedLiteral> variables = dialects::parse_literal(prompt.template_variables);
  const Literal* setting = variables ? variables->value.find(traits.reasoning_switch) : nullptr;
  return setting != nullptr ? setting->text == "false" : prompt.reasoning.enabled == false;
}

Literal reasoning_settings(const ReasoningOptions& options, const TemplateTraits& traits) {
  const std::string& effort = options.effort;
  if (!effort.empty() && effort != "low" && effort != "medium" && effort != "high") {
    fail(ErrorKind::invalid_argument, "the reasoning effort is {}; expected low, medium or high",
         printable(effort));
  }
  if (options.budget.value_or(0) < 0) {
    fail(ErrorKind::invalid_argument, "the reasoning budget is {}; expected 0 or more", *options.budget);
  }
  Literal settings = Literal::object();
  const bool is_off = options.enabled == false;
  const bool has_switch = !traits.reasoning_switch.empty();
  // To ask for an amount of reasoning is to ask for reasoning.
  if (has_switch && (options.enabled || !effort.empty() || options.budget > 0)) {
    settings.add(traits.reasoning_switch, {Literal::Kind::boolean, is_off ? "false" : "true"});
  }
  if (traits.reasoning_effort && (is_off || !effort.empty())) {
    settings.add("reasoning_effort", Literal::string(is_off ? "low" : effort));
  }
  return settings;
}

// With reasoning off, each call was generated after an empty block. Qwen3's template writes the block again
// only for reasoning that is not empty, and then strips its newlines.
void restore_empty_blocks(std::vector<Turn>& turns) {
  for (Turn& turn : turns) {
    if (!turn.calls.empty() && turn.reasoning.empty()) turn.reasoning = "\n";
  }
}

}  // namespace

ConversationRenderer::ConversationRenderer(ChatTemplate chat_template, const dialects::HasMarker& has_marker)
    : template_(std::move(chat_template)),
      dialect_(dialects::recognize(dialect_evidence(template_), has_marker)),
      without_tools_(probe_traits(template_, dialect_, false)),
      with_tools_(probe_traits(template_, dialect_, true)) {}

MarkedText ConversationRenderer::render(const ChatPrompt& prompt) const {
  const std::span<const Message> history = history_of(prompt);
  const TemplateTraits& traits = offers_tools(prompt) ? with_tools_ : without_tools_;
  const dialects::CallForm* own_form = dialects::call_form(dialect_.calls);
  const dialects::CallForm& form = own_form != nullptr ? *own_form : dialects::kTaggedJson;

  TemplateInput input{.tools = declare_tools(prompt, traits),
                      .settings = reasoning_settings(prompt.reasoning, traits),
                      .variables_json = prompt.template_variables,
                      .reasoning_key = traits.reasoning_key,
                      .arguments_as_gemma_text = traits.arguments_as_gemma_text,
                      .time = prompt.time};
  MarkedText instructions;
  if (!input.tools.empty() && !traits.tools)
    instructions = describe_tools(std::exchange(input.tools, {}), form);
  input.turns = fit_history(history, instructions, {template_, traits, dialect_.reasoning, form});
  if (dialect_.reasoning == ReasoningSyntax::think_tags && !traits.reasoning_switch.empty() &&
      is_reasoning_off(prompt, traits)) {
    restore_empty_blocks(input.turns);
  }

  MarkedText rendered = with_preambles(chat::render(template_, input), input.turns, traits.preamble);
  begin_reply(prompt, rendered);
  return rendered;
}

// Adds what the reply continues, and closes reasoning that the template opens although it is not wanted.
void ConversationRenderer::begin_reply(const ChatPrompt& prompt, MarkedText& rendered) const {
  const Turn begun =
      prompt.continue_last_message ? turn_of(prompt.messages.back(), dialect_.reasoning) : Turn{};
  const dialects::ReasoningForm& form = dialects::reasoning_form(dialect_.reasoning);
  const ReplyStart start = dialects::start_after(rendered.text, dialect_.reasoning);
  const bool has_answer = !begun.content.text.empty();
  if (start == ReplyStart::reasoning || (start == ReplyStart::turn && !begun.reasoning.empty())) {
    if (start == ReplyStart::turn) rendered.text += form.before;
    dialects::append_literal(rendered, begun.reasoning);
    if (has_answer || is_reasoning_off(prompt, without_tools_)) rendered.text += form.after;
  }
  if (has_answer && dialect_.reasoning == ReasoningSyntax::harmony)
    rendered.text += "<|channel|>final<|message|>";
  append(rendered, begun.content);
}

dialects::ReplyFormat ConversationRenderer::reply_format(const ChatPrompt& prompt,
                                                         std::string_view tail) const {
  dialects::ReplyFormat format = dialect_;
  if (format.calls == dialects::CallSyntax::none && offers_tools(prompt)) {
    format.calls = dialects::CallSyntax::tagged_json;
  }
  format.start = dialects::start_after(tail, format.reasoning);
  const bool is_off = is_reasoning_off(prompt, without_tools_);
  if (is_off && format.reasoning != ReasoningSyntax::harmony) format.start = ReplyStart::answer;
  if (prompt.continue_last_message && !prompt.messages.empty()) {
    const Turn begun = turn_of(prompt.messages.back(), format.reasoning);
    if (!begun.content.text.empty()) {
      format.start = ReplyStart::answer;
    } else if (!begun.reasoning.empty() && format.start == ReplyStart::turn && !is_off) {
      format.start = ReplyStart::reasoning;
    }
  }
  return format;
}

}  // namespace scoria::chat
