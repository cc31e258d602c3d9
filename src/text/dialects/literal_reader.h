// Reads values as models write them: JSON, with the liberties of Python and JavaScript. Nothing is evaluated.
#pragma once

#include <optional>

#include "text/dialects/cursor.h"
#include "text/dialects/literal.h"

namespace scoria::dialects {

// Leaves room below the limit for requests, inside which a client sends the value back.
inline constexpr int kMaxLiteralDepth = 100;
inline constexpr size_t kMaxLiteralKeys = 4096;  // in one object

// Takes single quotes, raw newlines, unknown escapes, bare keys, trailing commas, tuples, True and None.
// A notation that differs further overrides how keys and scalars are read.
class LiteralReader {
 public:
  explicit LiteralReader(Cursor& cursor) : cursor_(cursor) {}
  virtual ~LiteralReader() = default;

  // Skips whitespace and reads one value. On failure the cursor is where the text went wrong.
  std::optional<Literal> read() { return read_value(0, false); }
  // The members of an object, up to and including `closer`, with `assignment` after each key.
  std::optional<Literal> read_members(std::string_view assignment, std::string_view closer, int depth = 0);

  // Whether all that was read is JSON as it stands.
  bool is_json() const { return is_json_; }

 protected:
  virtual std::optional<std::string> read_key();
  virtual std::optional<Literal> read_scalar(bool in_object);

  bool sees_quote() { return cursor_.peek() == '"' || cursor_.peek() == '\''; }
  // Whether the quote that was just taken ends its string.
  virtual bool ends_string() { return true; }

  Cursor& cursor_;

 private:
  std::optional<Literal> read_value(int depth, bool in_object);
  std::optional<Literal> read_items(std::string_view closer, int depth);
  bool take_separator(std::string_view closer);
  std::optional<std::string> read_quoted();
  void read_escape(std::string& text);
  std::optional<char32_t> read_hexadecimal(int digits);
  char32_t complete_surrogate(char32_t code);

  bool is_json_ = true;
};

struct ParsedLiteral {
  Literal value;
  bool is_json;
};

// Nothing unless `text` is one value, with only whitespace around it.
std::optional<ParsedLiteral> parse_literal(std::string_view text);

}  // namespace scoria::dialects
