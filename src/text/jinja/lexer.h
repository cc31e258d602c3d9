// Cuts a template into tokens, with Jinja's trim_blocks and lstrip_blocks in force.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace scoria::jinja {

struct Token {
  enum class Kind {
    text,
    open_output,
    close_output,
    open_tag,
    close_tag,
    name,
    string,
    integer,
    real,
    sign,
    end
  };

  Kind kind;
  std::string text;  // of a string, its value
  int line;
};

// The last token is `end`.
std::vector<Token> tokenize(std::string_view source);

// Throws an invalid_model Error.
[[noreturn]] void syntax_error(int line, std::string_view cause);

}  // namespace scoria::jinja
