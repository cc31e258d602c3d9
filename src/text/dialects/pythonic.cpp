// <|tool_call_start|>[NAME(KEY="STRING", KEY=42), NAME()]<|tool_call_end|>
#include "text/dialects/call_form.h"
#include "text/dialects/literal_reader.h"

namespace scoria::dialects {
namespace {

constexpr std::string_view kOpeners[] = {"<|tool_call_start|>"};
constexpr std::string_view kCloser = "<|tool_call_end|>";

class PythonReader final : public LiteralReader {
 public:
  using LiteralReader::LiteralReader;

 private:
  // Some templates quote a string without escaping it, and their models write 'it's'.
  bool ends_string() override {
    return cursor_.ahead([&] {
      cursor_.skip_space();
      return std::string_view(",:=)]}").find(cursor_.peek()) != std::string_view::npos;
    });
  }
};

std::optional<CallGroup> read(Cursor& cursor) {
  cursor.take(kOpeners[0]);
  const bool is_list = cursor.take_after_space("[");
  CallGroup group;
  do {
    cursor.skip_space();
    if (cursor.sees("]") && !group.calls.empty()) break;
    // LFM2 writes JSON when its system prompt asks for that.
    std::optional<WrittenCall> call =
        cursor.sees("{") ? read_json_call(cursor, true) : read_python_call(cursor);
    if (!call) return std::nullopt;
    group.calls.push_back(std::move(*call));
  } while (cursor.take_after_space(","));
  if (is_list && !cursor.take("]") && !cursor.sees(kCloser)) return std::nullopt;
  return take_closer(cursor, kCloser) ? std::optional(group) : std::nullopt;
}

std::string python_text(const Literal& value) {
  if (value.kind == Literal::Kind::null) return "None";
  if (value.kind == Literal::Kind::boolean) return value.text == "true" ? "True" : "False";
  return to_json(value);
}

void write(std::span<const WrittenCall> calls, MarkedText& out) {
  std::string list;
  for (const WrittenCall& call : calls) {
    list += (list.empty() ? "" : ", ") + call.name + "(";
    for (const Literal& argument : call.arguments.items) {
      if (&argument != call.arguments.items.data()) list += ", ";
      const bool is_word =
          !argument.key.empty() && argument.key.find_first_of(" \"'=,:/()[]{}<>@#*\n") == std::string::npos;
      list += (is_word ? argument.key : to_json(Literal::string(argument.key))) + "=" + python_text(argument);
    }
    list += ")";
  }
  out.text += kOpeners[0];
  append_literal(out, "[" + list + "]");
  out.text += kCloser;
}

}  // namespace

const CallForm kPythonic{.openers = kOpeners, .closer = kCloser, .read = read, .write = write};

std::optional<WrittenCall> read_python_call(Cursor& cursor) {
  const std::string_view name = read_name(cursor);
  if (name.empty() || !cursor.take_after_space("(")) return std::nullopt;
  std::optional<Literal> arguments = PythonReader(cursor).read_members("=", ")");
  if (!arguments) return std::nullopt;
  return WrittenCall{.name = std::string(name), .arguments = std::move(*arguments)};
}

}  // namespace scoria::dialects
