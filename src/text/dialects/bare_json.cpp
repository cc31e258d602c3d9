// {"name": "NAME", "parameters": {"KEY": VALUE}}, or <|python_tag|>NAME.call(KEY="STRING")
#include "text/dialects/call_form.h"

namespace scoria::dialects {
namespace {

constexpr std::string_view kPythonTag = "<|python_tag|>";
constexpr std::string_view kSeparator = ";";
constexpr std::string_view kOpeners[] = {"{", kPythonTag, kSeparator};

std::optional<WrittenCall> read_built_in(Cursor& cursor) {
  constexpr std::string_view kMethod = ".call";
  std::optional<WrittenCall> call = read_python_call(cursor);
  if (call && call->name.ends_with(kMethod)) call->name.resize(call->name.size() - kMethod.size());
  return call;
}

std::optional<CallGroup> read(Cursor& cursor) {
  cursor.take(kSeparator);
  const bool is_tagged = cursor.take_after_space(kPythonTag);
  cursor.skip_space();
  std::optional<WrittenCall> call =
      is_tagged && !cursor.sees("{") ? read_built_in(cursor) : read_json_call(cursor, false);
  if (!call) return std::nullopt;
  return CallGroup{.calls = {std::move(*call)}, .is_marked = false};
}

void write(std::span<const WrittenCall> calls, MarkedText& out) {
  for (const WrittenCall& call : calls) {
    if (&call != calls.data()) out.text += "; ";
    write_json_call(call, "parameters", out);
  }
}

}  // namespace

const CallForm kBareJson{
    .openers = kOpeners, .closer = "}", .only_at_start = true, .read = read, .write = write};

}  // namespace scoria::dialects
