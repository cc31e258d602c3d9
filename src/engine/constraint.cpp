#include "engine/constraint.h"

#include "engine/text_codec.h"
#include "text/grammar/reply.h"

namespace scoria::engine {

Constraint::Constraint(grammar::Grammar grammar, const grammar::TokenIndex& tokens, int prompt_length,
                       std::optional<int> reasoning_budget)
    : grammar_(std::move(grammar)),
      matcher_(grammar_, tokens),
      progress_{.next_position = prompt_length - 1, .reasoning_left = reasoning_budget} {
  if (!tokens.end_tokens().empty()) only_end_ = tokens.plain_mask(0);
  for (const Token token : tokens.end_tokens()) grammar::allow(only_end_, token);
  close_reasoning_if_due();
}

std::span<const uint32_t> Constraint::mask(int position) noexcept {
  try {
    read_up_to(position);
    // A step that was under way when the reply ended asks for a token that nobody reads.
    if (position != progress_.next_position) return {};
    if (!progress_.has_failed) return matcher_.mask();
  } catch (const std::exception&) {  // memory has run out
    progress_.has_failed = true;
  }
  return only_end_;
}

void Constraint::read_up_to(int position) {
  if (before_drafts_ && !unread_.empty()) {
    progress_ = *before_drafts_;
    before_drafts_.reset();
    matcher_.rewind();
  }
  for (const Token token : unread_) read(token);
  unread_.clear();
  for (; progress_.next_position < position && !drafts_.empty(); drafts_ = drafts_.subspan(1)) {
    if (!before_drafts_) {
      matcher_.mark();
      before_drafts_ = progress_;
    }
    read(drafts_.front());
  }
}

void Constraint::read(Token token) {
  ++progress_.next_position;
  progress_.has_failed = progress_.has_failed || !matcher_.advance(token);
  if (progress_.is_reasoning) --*progress_.reasoning_left;
  close_reasoning_if_due();
}

// The grammar takes the interruption only between the characters of reasoning, so a character is never cut.
void Constraint::close_reasoning_if_due() {
  if (!progress_.reasoning_left) return;
  progress_.is_reasoning = progress_.is_reasoning || matcher_.allows_symbol(grammar::kOutOfBudget);
  if (progress_.is_reasoning && *progress_.reasoning_left <= 0)
    matcher_.advance_symbol(grammar::kOutOfBudget);
}

std::shared_ptr<Constraint> Constraints::make(const Request& request, std::span<const Token> prompt) {
  grammar::ReplyRules rules{.format = codec_.reply_format(request.prompt, prompt),
                            .json_schema = request.json_schema};
  std::optional<int> budget;
  if (const auto* chat = std::get_if<ChatPrompt>(&request.prompt)) {
    rules.tools = chat->tools;
    rules.tool_choice = chat->tool_choice;
    budget = chat->reasoning.budget;
    rules.has_reasoning_budget = budget.has_value();
  }
  if (budget.value_or(0) < 0)
    fail(ErrorKind::invalid_argument, "the reasoning budget is {}; expected 0 or more", *budget);
  if (!rules.need_grammar()) return nullptr;
  const Tokenizer& tokenizer = codec_.tokenizer();
  std::call_once(is_indexed_, [&] { index_.emplace(tokenizer, model_.vocabulary, model_.end_tokens); });
  return std::make_shared<Constraint>(grammar::reply_grammar(rules, *index_), *index_,
                                      static_cast<int>(prompt.size()), budget);
}

}  // namespace scoria::engine
