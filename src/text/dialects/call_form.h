// How each dialect that writes its calls among its text reads and writes them. Each has a file of its own.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "text/dialects/cursor.h"
#include "text/dialects/dialect.h"
#include "text/dialects/literal.h"
#include "text/marked_text.h"

namespace scoria::dialects {

inline constexpr size_t kMaxToolNameBytes = 256;

struct WrittenCall {
  std::string name;
  Literal arguments = Literal::object();
  std::string json;  // the arguments as the model spelled them, if that is JSON
};

// What one opener leads to.
struct CallGroup {
  std::vector<WrittenCall> calls;
  bool is_marked = true;  // by a marker that serves no other purpose
};

struct CallForm {
  std::span<const std::string_view> openers;
  std::string_view closer;     // how a group usually ends
  bool only_at_start = false;  // of the answer

  // Starts at an opener. On failure the cursor is where the text went wrong.
  std::optional<CallGroup> (*read)(Cursor& cursor);
  // For templates that leave calls out. Names and arguments become literal ranges.
  void (*write)(std::span<const WrittenCall> calls, MarkedText& out);
};

extern const CallForm kTaggedJson, kXmlParameters, kGemma, kPythonic, kBareJson;

// Null for `none`, and for `harmony`, whose calls are messages.
const CallForm* call_form(CallSyntax syntax);

// Parts that forms share.

bool is_name_character(char c);
// Empty if there is no name, or it is too long.
std::string_view read_name(Cursor& cursor);
// A model may end its turn in place of a closer.
bool take_closer(Cursor& cursor, std::string_view closer);
void append_literal(MarkedText& out, std::string_view text);

// {"name": NAME, "arguments": {...}}, in tagged_json.cpp. Between markers, a brace too many or too few and
// missing arguments leave no doubt about what was meant.
std::optional<WrittenCall> read_json_call(Cursor& cursor, bool is_marked);
void write_json_call(const WrittenCall& call, std::string_view arguments_key, MarkedText& out);
// NAME(KEY=VALUE, ...), in pythonic.cpp.
std::optional<WrittenCall> read_python_call(Cursor& cursor);
// KEY:VALUE,... in the order given, in gemma.cpp.
void write_gemma_members(const Literal& object, MarkedText& out);

}  // namespace scoria::dialects
