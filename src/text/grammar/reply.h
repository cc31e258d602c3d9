// The grammar of a whole reply: reasoning, then text or calls, then an end token.
#pragma once

#include <span>
#include <string_view>

#include "scoria/request.h"
#include "text/dialects/dialect.h"
#include "text/grammar/grammar.h"
#include "text/grammar/token_index.h"

namespace scoria::grammar {

struct ReplyRules {
  dialects::ReplyFormat format;
  std::string_view json_schema;
  std::span<const Tool> tools;
  ToolChoice tool_choice;
  bool has_reasoning_budget = false;

  // Whether they rule out anything that a model might write.
  bool need_grammar() const;
};

// In its reasoning, kOutOfBudget leads to where only the closing marker may follow. Throws `invalid_argument`
// for rules that cannot be enforced.
Grammar reply_grammar(const ReplyRules& rules, const TokenIndex& tokens);

}  // namespace scoria::grammar
