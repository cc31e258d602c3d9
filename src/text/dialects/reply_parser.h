// Tells a reply's reasoning, text and calls apart while it is generated.
#pragma once

#include <memory>
#include <span>
#include <string_view>

#include "scoria/request.h"
#include "text/dialects/dialect.h"

namespace scoria::dialects {

// Gets the parts in the order of the reply. Nothing is taken back.
class ReplySink {
 public:
  virtual void add_reasoning(std::string_view text) = 0;
  virtual void add_text(std::string_view text) = 0;
  virtual void add_call(ToolCall call) = 0;  // whole, but without an id

 protected:
  ~ReplySink() = default;
};

enum class Ending : uint8_t {
  by_model,  // an end token, which closes whatever lacks only its closer
  cut_off,
};

// The parts do not depend on how the reply is cut into pieces, and take time linear in it.
class ReplyParser {
 public:
  enum class Phase : uint8_t { undecided, reasoning, answer };

  virtual ~ReplyParser() = default;

  // Markers come as their text. If the pieces are whole characters, so are the parts.
  virtual void push(std::string_view piece, ReplySink& sink) = 0;
  virtual void finish(Ending ending, ReplySink& sink) = 0;
  // What the last byte belongs to.
  virtual Phase phase() const = 0;
};

struct ParserOptions {
  ReplyFormat format;
  std::span<const Tool> tools;  // without any, nothing is a call
  bool answer_is_json = false;  // so nothing inside of it is a call or a marker
};

// Null if all of the reply is text.
std::unique_ptr<ReplyParser> make_reply_parser(const ParserOptions& options);

}  // namespace scoria::dialects
