// Runs reply parsers, and makes up calls for them.
#pragma once

#include <iosfwd>
#include <random>
#include <string>
#include <vector>

#include "text/dialects/reply_parser.h"

namespace scoria::testing {

struct Parts {
  std::string reasoning;
  std::string text;
  std::vector<std::string> calls;  // "NAME ARGUMENTS"

  bool operator==(const Parts&) const = default;
};
std::ostream& operator<<(std::ostream& out, const Parts& parts);

struct Parsed {
  Parts parts;
  std::string order;  // 'r' or 't' for each byte and 'c' for each call, as they came
  Parts before_end;   // what had come before the reply ended
};

// In pieces of at most `longest_piece` bytes, of seeded sizes if there is `random`.
Parsed parse(const dialects::ParserOptions& options, std::string_view reply,
             dialects::Ending ending = dialects::Ending::by_model, size_t longest_piece = SIZE_MAX,
             std::mt19937* random = nullptr);

// A call with values of every kind, its strings full of what could be taken for syntax, and its tool.
struct MadeUpCall {
  Tool tool;
  ToolCall call;
};
MadeUpCall make_up_call(const std::string& name, std::mt19937& random);

// These ask the JSON library, not our reader. Without `in_order`, the order of keys is of no account.
bool is_json_object(std::string_view text);
bool is_same_call(std::string_view parsed, const ToolCall& call, bool in_order = true);

}  // namespace scoria::testing
