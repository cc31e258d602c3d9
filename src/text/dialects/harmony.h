// GPT-OSS writes a turn as messages, each with a header that gives its channel and its recipient:
// <|channel|>analysis<|message|>TEXT<|end|><|start|>assistant<|channel|>final<|message|>ANSWER
#pragma once

#include "text/dialects/reply_parser.h"

namespace scoria::dialects {

std::unique_ptr<ReplyParser> make_harmony_parser(const ParserOptions& options);

}  // namespace scoria::dialects
