// Replies that begin with a block of reasoning, or none, and go on with text and calls.
#pragma once

#include "text/dialects/reply_parser.h"

namespace scoria::dialects {

struct ReasoningForm {
  std::string_view opener;
  std::string_view label;  // follows the opener
  std::string_view closer;
  // The framing that a model writes before and after its reasoning, markers included.
  std::string_view before;
  std::string_view after;
};

// All empty for `none`.
const ReasoningForm& reasoning_form(ReasoningSyntax syntax);

std::unique_ptr<ReplyParser> make_block_parser(const ParserOptions& options);

}  // namespace scoria::dialects
