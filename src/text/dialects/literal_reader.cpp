#include "text/dialects/literal_reader.h"

#include <charconv>

#include "text/utf8.h"

namespace scoria::dialects {
namespace {

using Kind = Literal::Kind;

constexpr char32_t kReplacement = 0xFFFD;

bool is_digit(char c) {
  return c >= '0' && c <= '9';
}

bool is_word_character(char c) {
  const char lower = static_cast<char>(c | 0x20);
  return is_digit(c) || (lower >= 'a' && lower <= 'z') || c == '_' || c == '.' || c == '-' || c == '+' ||
         c == '$' || static_cast<unsigned char>(c) >= 0x80;
}

// JSON's spelling of a number, which Python may write as +1, .5 or 2.
std::optional<std::string> json_number(std::string_view word) {
  Cursor cursor(word, true);
  std::string number = cursor.take("-") ? "-" : "";
  if (number.empty()) cursor.take("+");
  const std::string_view whole = cursor.take_while(is_digit);
  const bool has_point = cursor.take(".");
  const std::string_view fraction = cursor.take_while(is_digit);
  if ((whole.empty() && fraction.empty()) || (whole.size() > 1 && whole[0] == '0')) return std::nullopt;
  number += whole.empty() ? "0" : whole;
  if (has_point) number.append(".").append(fraction.empty() ? "0" : fraction);
  number += word.substr(cursor.position());

  // This checks the exponent, and refuses what other parsers would read as infinite.
  double value = 0;
  const auto [end, error] = std::from_chars(number.data(), number.data() + number.size(), value);
  return error == std::errc() && end == number.data() + number.size() ? std::optional(number) : std::nullopt;
}

std::optional<Literal> scalar_of(std::string_view word) {
  if (word == "true" || word == "True") return Literal{Kind::boolean, "true"};
  if (word == "false" || word == "False") return Literal{Kind::boolean, "false"};
  if (word == "null" || word == "None") return Literal{};
  std::optional<std::string> number = json_number(word);
  return number ? std::optional(Literal{Kind::number, std::move(*number)}) : std::nullopt;
}

}  // namespace

std::optional<Literal> LiteralReader::read_value(int depth, bool in_object) {
  cursor_.skip_space();
  const char first = cursor_.peek();
  if (first != '{' && first != '[' && first != '(') return read_scalar(in_object);
  if (depth >= kMaxLiteralDepth) return std::nullopt;
  cursor_.next();
  is_json_ &= first != '(';
  return first == '{' ? read_members(":", "}", depth) : read_items(first == '[' ? "]" : ")", depth);
}

// After an item: takes its comma, or sees that none is needed.
bool LiteralReader::take_separator(std::string_view closer) {
  if (!cursor_.take_after_space(",")) return cursor_.sees(closer);
  cursor_.skip_space();
  is_json_ &= !cursor_.sees(closer);
  return true;
}

std::optional<Literal> LiteralReader::read_items(std::string_view closer, int depth) {
  Literal array{Kind::array, ""};
  while (!cursor_.take_after_space(closer)) {
    std::optional<Literal> item = read_value(depth + 1, false);
    if (!item || !take_separator(closer)) return std::nullopt;
    array.items.push_back(std::move(*item));
  }
  return array;
}

std::optional<Literal> LiteralReader::read_members(std::string_view assignment, std::string_view closer,
                                                   int depth) {
  Literal object = Literal::object();
  while (!cursor_.take_after_space(closer)) {
    const std::optional<std::string> key = read_key();
    if (!key || !cursor_.take_after_space(assignment) || object.items.size() == kMaxLiteralKeys) {
      return std::nullopt;
    }
    std::optional<Literal> value = read_value(depth + 1, true);
    if (!value || !take_separator(closer)) return std::nullopt;
    object.add(*key, std::move(*value));
  }
  object.merge_repeated_keys();
  return object;
}

std::optional<std::string> LiteralReader::read_key() {
  if (sees_quote()) return read_quoted();
  is_json_ = false;
  const std::string_view word = cursor_.take_while(is_word_character);
  return word.empty() ? std::nullopt : std::optional(std::string(word));
}

std::optional<Literal> LiteralReader::read_scalar(bool /*in_object*/) {
  if (sees_quote()) {
    std::optional<std::string> text = read_quoted();
    return text ? std::optional(Literal{Kind::string, std::move(*text)}) : std::nullopt;
  }
  const std::string_view word = cursor_.take_while(is_word_character);
  std::optional<Literal> scalar = scalar_of(word);
  is_json_ &= scalar && scalar->text == word;
  return scalar;
}

std::optional<std::string> LiteralReader::read_quoted() {
  const char mark = cursor_.peek();
  std::string quote(3, mark);
  if (!cursor_.sees(quote)) quote.resize(1);
  cursor_.take(quote);
  is_json_ &= quote == "\"";

  std::string text;
  while (true) {
    text += cursor_.take_while(
        [&](char c) { return c != mark && c != '\\' && static_cast<unsigned char>(c) >= ' '; });
    if (cursor_.at_end()) return std::nullopt;
    if (cursor_.take("\\")) {
      read_escape(text);
      continue;
    }
    const size_t start = cursor_.position();
    if (cursor_.take(quote) && ends_string()) return text;
    cursor_.move_to(start);
    text += cursor_.next();
    is_json_ = false;
  }
}

// An escape that means nothing keeps its backslash, as in Python: "\d+" and "C:\Users" were meant as written.
void LiteralReader::read_escape(std::string& text) {
  constexpr std::string_view kLetters = "\"\\/bfnrt'";
  constexpr std::string_view kMeanings = "\"\\/\b\f\n\r\t'";
  const size_t start = cursor_.position();
  const char letter = cursor_.next();
  const int digits = letter == 'x' ? 2 : letter == 'u' ? 4 : letter == 'U' ? 8 : 0;
  if (const size_t index = kLetters.find(letter); index != std::string_view::npos) {
    text += kMeanings[index];
    is_json_ &= letter != '\'';
  } else if (const std::optional<char32_t> code = digits > 0 ? read_hexadecimal(digits) : std::nullopt) {
    append_utf8(text, complete_surrogate(*code));
    is_json_ &= letter == 'u';
  } else {
    cursor_.move_to(start);
    text += '\\';
    is_json_ = false;
  }
}

std::optional<char32_t> LiteralReader::read_hexadecimal(int digits) {
  uint32_t code = 0;
  for (int i = 0; i < digits; ++i) {
    const char digit = cursor_.next();
    uint32_t value = 0;
    if (std::from_chars(&digit, &digit + 1, value, 16).ec != std::errc()) return std::nullopt;
    code = code * 16 + value;
  }
  return code <= 0x10FFFF ? std::optional<char32_t>(code) : std::nullopt;
}

char32_t LiteralReader::complete_surrogate(char32_t code) {
  if (code < 0xD800 || code > 0xDFFF) return code;
  const size_t start = cursor_.position();
  const char32_t low = code < 0xDC00 && cursor_.take("\\u") ? read_hexadecimal(4).value_or(0) : 0;
  if (low >= 0xDC00 && low <= 0xDFFF) return 0x10000 + ((code - 0xD800) << 10) + (low - 0xDC00);
  cursor_.move_to(start);
  is_json_ = false;
  return kReplacement;
}

std::optional<ParsedLiteral> parse_literal(std::string_view text) {
  Cursor cursor(text, true);
  LiteralReader reader(cursor);
  std::optional<Literal> value = reader.read();
  cursor.skip_space();
  if (!value || !cursor.at_end()) return std::nullopt;
  return ParsedLiteral{std::move(*value), reader.is_json()};
}

}  // namespace scoria::dialects
