#include "text/dialects/reply_parser.h"

#include "text/dialects/harmony.h"
#include "text/dialects/reasoning.h"

namespace scoria::dialects {

std::unique_ptr<ReplyParser> make_reply_parser(const ParserOptions& options) {
  const ReplyFormat& format = options.format;
  if (format.reasoning == ReasoningSyntax::harmony) return make_harmony_parser(options);
  const bool may_call = format.calls != CallSyntax::none && !options.tools.empty();
  return may_call || format.reasoning != ReasoningSyntax::none ? make_block_parser(options) : nullptr;
}

}  // namespace scoria::dialects
