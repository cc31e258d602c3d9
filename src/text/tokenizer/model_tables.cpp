#include "text/tokenizer/model_tables.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "text/utf8.h"

namespace scoria::tokenization {
namespace {

// Relies on the NUL after a std::string's last byte: no rule accepts it, so none reads past it.
class TableReader {
 public:
  explicit TableReader(std::string& json) : begin_(json.data()), end_(begin_ + json.size()), at_(begin_) {}

  ModelTables read() && {
    const char* copied = begin_;
    int64_t depth = 0;
    bool in_model = false;
    while (at_ < end_) {
      if (*at_ != '"') {
        depth += (*at_ == '{' || *at_ == '[') - (*at_ == '}' || *at_ == ']');
        ++at_;
        continue;
      }
      const std::string_view key = skip_string();
      if (!accept(':')) continue;
      if (depth == 1) in_model = key == "model";
      if (depth != 2 || !in_model) continue;
      const bool vocabulary = key == "vocab" && accept('{');
      if (!vocabulary && !(key == "merges" && accept('['))) continue;
      tables_.other_json.append(copied, at_ - copied);
      vocabulary ? read_vocabulary() : read_merges();
      copied = at_ - 1;
    }
    tables_.other_json.append(copied, end_ - copied);
    return std::move(tables_);
  }

 private:
  void read_vocabulary() {
    if (accept('}')) return;
    do {
      const std::string_view text = read_string();
      expect(':', "a colon");
      tables_.vocabulary.push_back({.text = text, .id = read_id()});
    } while (accept(','));
    expect('}', "a comma or the end of the vocabulary");
  }

  void read_merges() {
    if (accept(']')) return;
    tables_.merges.reserve(2 * tables_.vocabulary.size());  // as many as SentencePiece conversions have
    do {
      if (accept('[')) {
        const std::string_view left = read_string();
        expect(',', "the second token of a merge");
        tables_.merges.push_back({.left = left, .right = read_string()});
        expect(']', "the end of a merge of two tokens");
      } else if (const std::string_view line = read_string(); !line.starts_with("#version")) {
        const size_t space = line.find(' ');
        if (space == std::string_view::npos || space != line.rfind(' ')) {
          fail(ErrorKind::invalid_model, "the merge {} is not two tokens with a space between",
               printable(line));
        }
        tables_.merges.push_back({.left = line.substr(0, space), .right = line.substr(space + 1)});
      }
    } while (accept(','));
    expect(']', "a comma or the end of the merges");
  }

  int32_t read_id() {
    skip_whitespace();
    uint32_t id = 0;
    const auto [stop, error] = std::from_chars(at_, end_, id);
    if (error == std::errc::invalid_argument) refuse("a token id");
    if (error != std::errc{} || id >= kMaxTokens) {
      fail(ErrorKind::unsupported, "the token id {} is past the limit of {} tokens",
           printable(std::string_view(at_, stop)), kMaxTokens);
    }
    at_ += stop - at_;
    return static_cast<int32_t>(id);
  }

  std::string_view read_string() {
    expect('"', "a token in quotes");
    char* const text = at_;
    char* out = text;
    while (*out != '"' && *out != '\\' && static_cast<unsigned char>(*out) >= 0x20) ++out;
    at_ = out;
    while (*at_ != '"') {  // from the first escape on, the text moves left
      if (static_cast<unsigned char>(*at_) < 0x20) refuse("a closing quote");
      if (*at_ != '\\') {
        *out++ = *at_++;
        continue;
      }
      std::string character;
      append_utf8(character, read_escape());
      out = std::copy(character.begin(), character.end(), out);
    }
    ++at_;
    return {text, out};
  }

  char32_t read_escape() {
    constexpr std::string_view kNames = "\"\\/bfnrt";
    constexpr std::string_view kValues = "\"\\/\b\f\n\r\t";
    if (const size_t index = kNames.find(at_[1]); index != std::string_view::npos) {
      at_ += 2;
      return kValues[index];
    }
    const char32_t first = read_code_unit();
    if (first < 0xD800 || first > 0xDFFF) return first;
    const char32_t second = read_code_unit();
    if (first > 0xDBFF || second < 0xDC00 || second > 0xDFFF) refuse("a surrogate pair");
    return 0x10000 + ((first - 0xD800) << 10) + (second - 0xDC00);
  }

  char32_t read_code_unit() {
    uint16_t unit = 0;
    if (end_ - at_ < 6 || at_[0] != '\\' || at_[1] != 'u' ||
        std::from_chars(at_ + 2, at_ + 6, unit, 16).ptr != at_ + 6) {
      refuse("an escape such as \\u00e9");
    }
    at_ += 6;
    return unit;
  }

  // Returns the string with its escapes as they are.
  std::string_view skip_string() {
    const char* const text = ++at_;
    while (at_ < end_ && *at_ != '"') at_ += *at_ == '\\' && at_ + 1 < end_ ? 2 : 1;
    if (at_ == end_) refuse("a closing quote");
    return {text, at_++};
  }

  void skip_whitespace() {
    char* at = at_;  // a local stays in a register
    while (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t') ++at;
    at_ = at;
  }

  bool accept(char symbol) {
    skip_whitespace();
    if (*at_ != symbol) return false;
    ++at_;
    return true;
  }

  void expect(char symbol, const char* name) {
    if (!accept(symbol)) refuse(name);
  }

  [[noreturn]] void refuse(const char* expected) const {
    const std::string found =
        at_ == end_ ? "the end of the file" : printable(std::string_view(at_, end_).substr(0, 16));
    fail(ErrorKind::invalid_model, "found {} at byte {}; expected {}", found, at_ - begin_, expected);
  }

  char* const begin_;
  char* const end_;
  char* at_;
  ModelTables tables_;
};

}  // namespace

ModelTables extract_model_tables(std::string& json) {
  if (const size_t valid = valid_utf8_prefix(json); valid < json.size()) {
    fail(ErrorKind::invalid_model, "byte {} is not valid UTF-8", valid);
  }
  return TableReader(json).read();
}

}  // namespace scoria::tokenization
