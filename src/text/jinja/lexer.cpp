#include "text/jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "text/jinja/budget.h"
#include "text/jinja/characters.h"

namespace scoria::jinja {
namespace {

using Kind = Token::Kind;

constexpr size_t kNowhere = std::string_view::npos;

// Jinja reads every kind of line end as \n, and drops the last one.
std::string with_plain_line_ends(std::string_view source) {
  std::string result;
  for (size_t i = 0; i < source.size(); ++i) {
    if (source.substr(i, 2) != "\r\n") result += source[i] == '\r' ? '\n' : source[i];
  }
  if (result.ends_with('\n')) result.pop_back();
  return result;
}

bool is_decimal(char c) {
  return c >= '0' && c <= '9';
}

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source) {}

  std::vector<Token> run() {
    while (at_ < source_.size()) {
      size_t open = source_.find('{', at_);
      while (open != kNowhere && !is_any_at(open + 1, "{%#")) open = source_.find('{', open + 1);
      read_text_until(std::min(open, source_.size()));
      if (open == kNowhere) break;
      at_ = open + (is_any_at(open + 2, "-+") ? 3 : 2);
      if (source_[open + 1] == '#') {
        read_comment();
      } else if (source_[open + 1] == '{') {
        read_code(Kind::open_output, Kind::close_output);
      } else if (!read_raw()) {
        read_code(Kind::open_tag, Kind::close_tag);
      }
    }
    add(Kind::end, "");
    return std::move(tokens_);
  }

 private:
  bool is_at(size_t at, std::string_view text) const {
    return at <= source_.size() && source_.substr(at).starts_with(text);
  }
  bool is_any_at(size_t at, std::string_view options) const {
    return at < source_.size() && options.find(source_[at]) != kNowhere;
  }
  bool is_decimal_at(size_t at) const { return at < source_.size() && is_decimal(source_[at]); }

  bool skip(std::string_view text) {
    const bool found = is_at(at_, text);
    if (found) at_ += text.size();
    return found;
  }

  int line() {
    for (; counted_ < at_; ++counted_) line_ += source_[counted_] == '\n' ? 1 : 0;
    return line_;
  }

  void add(Kind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line()}); }

  void add_until(Kind kind, size_t end) {
    add(kind, source_.substr(at_, end - at_));
    at_ = end;
  }

  // The text before the tag at `open`, less the spaces that the tag removes.
  void read_text_until(size_t open) {
    std::string_view text = source_.substr(at_, open - at_);
    if (is_any_at(open + 2, "-")) {
      text = text.substr(0, skip_spaces_backwards(text, text.size()));
    } else if (is_any_at(open + 1, "%#") && !is_any_at(open + 2, "+")) {
      const size_t line_start = text.rfind('\n') + 1;
      const bool starts_line = line_start > 0 || at_ == 0 || source_[at_ - 1] == '\n';
      if (starts_line && skip_spaces(text, line_start) == text.size()) text = text.substr(0, line_start);
    }
    if (!text.empty()) add(Kind::text, text);
    at_ = open;
  }

  // Passes `closer`, if it is here, and the spaces that it removes.
  bool skip_closer(std::string_view closer) {
    const bool is_output = closer == "}}";
    if (is_any_at(at_, is_output ? "-" : "-+") && is_at(at_ + 1, closer)) {
      at_ = source_[at_] == '-' ? skip_spaces(source_, at_ + 3) : at_ + 3;
      return true;
    }
    if (!skip(closer)) return false;
    if (!is_output) skip("\n");
    return true;
  }

  void read_comment() {
    const int first_line = line();
    while (!skip_closer("#}")) {
      if (at_++ == source_.size()) syntax_error(first_line, "the comment is never closed");
    }
  }

  // The offset after `word` and the spaces around it, if only the tag's closer follows.
  size_t after_lone_word(size_t at, std::string_view word) const {
    at = skip_spaces(source_, at);
    if (!is_at(at, word)) return kNowhere;
    at = skip_spaces(source_, at + word.size());
    return is_at(at + (is_any_at(at, "-+") ? 1 : 0), "%}") ? at : kNowhere;
  }

  bool read_raw() {
    const size_t closer = after_lone_word(at_, "raw");
    if (closer == kNowhere) return false;
    at_ = closer;
    if (!skip("%}")) skip_closer("%}");  // this tag alone keeps the newline after it
    for (size_t open = source_.find("{%", at_); open != kNowhere; open = source_.find("{%", open + 1)) {
      const size_t end = after_lone_word(open + (is_any_at(open + 2, "-+") ? 3 : 2), "endraw");
      if (end == kNowhere) continue;
      read_text_until(open);
      at_ = end;
      return skip_closer("%}");
    }
    syntax_error(line(), "`raw` is never closed");
  }

  void read_code(Kind open, Kind close) {
    const int first_line = line();
    const std::string_view closer = open == Kind::open_tag ? "%}" : "}}";
    add(open, open == Kind::open_tag ? "{%" : "{{");
    int open_braces = 0;  // within a dict, }} closes two of them and not the tag
    while (true) {
      at_ = skip_spaces(source_, at_);
      if (at_ == source_.size())
        syntax_error(first_line, formatted("the tag is never closed with {}", closer));
      const int closer_line = line();
      if (open_braces <= 0 && skip_closer(closer))
        return tokens_.push_back({close, std::string(closer), closer_line});
      if (source_[at_] == '{') ++open_braces;
      if (source_[at_] == '}') --open_braces;
      read_token();
    }
  }

  void read_token() {
    if (is_decimal_at(at_)) return read_number();
    if (is_any_at(at_, "'\"")) return read_string();
    const size_t word_size = end_of_word(at_) - at_;
    if (word_size > kMaxNameBytes) {
      syntax_error(line(), formatted("a name is longer than the limit of {} bytes", kMaxNameBytes));
    }
    if (word_size > 0) return add_until(Kind::name, at_ + word_size);
    for (const std::string_view sign : {"//", "**", "==", "!=", "<=", ">="}) {
      if (is_at(at_, sign)) return add_until(Kind::sign, at_ + 2);
    }
    if (is_any_at(at_, "+-*/%~[](){}<>=.:|,")) return add_until(Kind::sign, at_ + 1);
    syntax_error(line(), "unexpected character " + printable(to_utf8(character_at(source_, at_).code)));
  }

  size_t end_of_word(size_t at) const {
    while (at < source_.size()) {
      const Character character = character_at(source_, at);
      if (character.code != '_' && !is_alphanumeric(character.code)) break;
      at += character.size;
    }
    return at;
  }

  size_t end_of_digits(size_t at) const {
    while (is_decimal_at(at) || (is_at(at, "_") && is_decimal_at(at + 1))) ++at;
    return at;
  }

  void read_number() {
    if (source_[at_] == '0' && is_any_at(at_ + 1, "xXoObB"))
      return add_until(Kind::integer, end_of_word(at_));
    const size_t whole_end = end_of_digits(at_);
    size_t end = whole_end;
    if (source_[at_ - 1] != '.') {  // a.0.1 is two subscripts
      if (is_at(end, ".") && is_decimal_at(end + 1)) end = end_of_digits(end + 1);
      const size_t exponent = end + (is_any_at(end + 1, "+-") ? 2 : 1);
      if (is_any_at(end, "eE") && is_decimal_at(exponent)) end = end_of_digits(exponent);
    }
    add_until(end == whole_end ? Kind::integer : Kind::real, end);
  }

  void read_string() {
    const int first_line = line();
    const char quote = source_[at_++];
    std::string value;
    while (!skip({&quote, 1})) {
      if (at_ + 1 >= source_.size()) syntax_error(first_line, "the string is never closed");
      if (skip("\\")) {
        value += read_escape();
      } else {
        value += source_[at_++];
      }
    }
    tokens_.push_back({Kind::string, std::move(value), first_line});
  }

  std::string read_escape() {
    if (skip("\n")) return "";
    if (skip("x")) return read_code_point(16, 2, 2);
    if (skip("u")) return read_code_point(16, 4, 4);
    if (skip("U")) return read_code_point(16, 8, 8);
    if (is_any_at(at_, "01234567")) return read_code_point(8, 1, 3);
    if (is_at(at_, "N")) syntax_error(line(), "escapes by name are not supported");
    const size_t known = std::string_view("\\'\"abfnrtv").find(source_[at_]);
    if (known == kNowhere) return "\\";
    ++at_;
    return {"\\'\"\a\b\f\n\r\t\v"[known]};
  }

  std::string read_code_point(int base, int fewest_digits, int most_digits) {
    const std::string_view digits = source_.substr(at_, most_digits);
    uint32_t code = 0;
    const ptrdiff_t used =
        std::from_chars(digits.data(), digits.data() + digits.size(), code, base).ptr - digits.data();
    if (used < fewest_digits || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) {
      syntax_error(line(), formatted("the escape {} is no character", printable(digits)));
    }
    at_ += used;
    return to_utf8(code);
  }

  std::string_view source_;
  size_t at_ = 0;
  size_t counted_ = 0;  // `line_` is the line of this offset
  int line_ = 1;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) {
  const std::string plain = with_plain_line_ends(source);
  return Lexer(plain).run();
}

void syntax_error(int line, std::string_view cause) {
  fail(ErrorKind::invalid_model, "the chat template is broken at line {}: {}", line, cause);
}

}  // namespace scoria::jinja
