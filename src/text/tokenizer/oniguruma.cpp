#include "text/tokenizer/oniguruma.h"

#include <cctype>
#include <vector>

#include "base/error.h"

namespace scoria::tokenization {
namespace {

bool is_one_of(char symbol, std::string_view symbols) {
  return symbols.find(symbol) != std::string_view::npos;
}

class Translator {
 public:
  explicit Translator(std::string_view pattern) : pattern_(pattern), rest_(pattern) {}

  std::string translate() && {
    while (!rest_.empty()) {
      if (caseless_.back()) check_caseless();
      if (rest_[0] == '\\') {
        escape();
      } else if (in_class_) {
        class_member();
      } else {
        symbol();
      }
    }
    return std::move(result_);
  }

 private:
  void symbol() {
    if (rest_[0] == '(') return open_group();
    if (rest_[0] == ')' && caseless_.size() > 1) caseless_.pop_back();
    // PCRE2 reads these as possessive and lazy counts, Oniguruma as one repeat inside another.
    if (rest_.starts_with("}+") || rest_.starts_with("}?")) refuse(2);
    if (rest_[0] != '[') return copy(1);
    in_class_ = true;
    copy(rest_.starts_with("[^") ? 2 : 1);
    if (rest_.starts_with(']')) copy(1);
  }

  void open_group() {
    caseless_.push_back(caseless_.back() || rest_.starts_with("(?i:"));
    for (const std::string_view opening : {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"}) {
      if (rest_.starts_with(opening)) return copy(opening.size());
    }
    if (rest_.starts_with("(?") || rest_.starts_with("(*")) refuse(4);
    copy(1);
  }

  void class_member() {
    if (rest_[0] == '[' || rest_.starts_with("&&")) refuse(2);
    in_class_ = rest_[0] != ']';
    copy(1);
  }

  void escape() {
    const char name = rest_.size() > 1 ? rest_[1] : '\0';
    // PCRE2's own \s includes U+180E, which Unicode no longer counts as a space.
    if (name == 's') return replace(2, "\\p{White_Space}");
    if (name == 'S') return replace(2, "\\P{White_Space}");
    if (name == 'v') return replace(2, "\\x0B");
    if (name == 'u' && rest_.size() >= 6) return replace(6, formatted("\\x{{{}}}", rest_.substr(2, 4)));
    if (is_one_of(name, "dDfnrtAzZ") || std::ispunct(static_cast<unsigned char>(name)) || name == ' ') {
      return copy(2);
    }
    // From \x80 on, Oniguruma means a byte and PCRE2 a character.
    if (name == 'x' && rest_.size() > 2 && is_one_of(rest_[2], "01234567")) return copy(3);

    const size_t close = rest_.find('}');
    if (!is_one_of(name, "pPx") || rest_.substr(2, 1) != "{" || close == std::string_view::npos) refuse(2);
    const std::string_view argument = rest_.substr(3, close - 3);
    if (name == 'x' || argument.size() <= 2) return copy(close + 1);
    // A bare script name would also match the characters that the script shares with others.
    replace(close + 1, formatted("\\{}{{sc:{}}}", name, argument));
  }

  // Oniguruma folds one character to several ("ß" to "ss", "ﬁ" to "fi"), and treats properties differently.
  void check_caseless() const {
    if (static_cast<unsigned char>(rest_[0]) >= 0x80) refuse(4);
    std::string pair(rest_.substr(0, 2));
    for (char& letter : pair) letter = static_cast<char>(std::tolower(static_cast<unsigned char>(letter)));
    for (const std::string_view differs : {"ss", "st", "ff", "fi", "fl"}) {
      if (!in_class_ && pair == differs) refuse(2);
    }
    if (pair == "\\p" || pair == "\\u" || pair == "\\x") refuse(2);
  }

  void copy(size_t size) { replace(size, rest_.substr(0, size)); }

  void replace(size_t size, std::string_view text) {
    result_ += text;
    rest_.remove_prefix(size);
  }

  [[noreturn]] void refuse(size_t size) const {
    fail(ErrorKind::unsupported, "{} at byte {} of the pattern {} is not supported",
         printable(rest_.substr(0, size)), pattern_.size() - rest_.size(), printable(pattern_));
  }

  std::string_view pattern_;
  std::string_view rest_;
  std::string result_;
  std::vector<bool> caseless_{false};  // for each open group
  bool in_class_ = false;
};

}  // namespace

std::string translate_oniguruma(std::string_view pattern) {
  return Translator(pattern).translate();
}

}  // namespace scoria::tokenization
