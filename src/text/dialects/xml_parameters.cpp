// <tool_call><function=NAME><parameter=KEY>VALUE</parameter></function></tool_call>
#include "text/dialects/call_form.h"
#include "text/dialects/literal_reader.h"

namespace scoria::dialects {
namespace {

constexpr std::string_view kOpener = "<tool_call>";
constexpr std::string_view kCloser = "</tool_call>";
constexpr std::string_view kFunction = "<function=";
constexpr std::string_view kFunctionEnd = "</function>";
constexpr std::string_view kParameter = "<parameter=";
constexpr std::string_view kParameterEnd = "</parameter>";
constexpr std::string_view kOpeners[] = {kOpener, kFunction};  // models sometimes forget the outer tag

// Nothing is escaped, so a value may hold any tag. One ends it only if the rest of a call follows.
bool sees_value_end(Cursor& cursor, bool is_marked) {
  return cursor.ahead([&] {
    const bool is_closed = cursor.take(kParameterEnd);
    if (is_closed && (cursor.take_after_space(kParameter) || cursor.sees(kCloser))) return true;
    if (!cursor.take(kFunctionEnd)) return false;
    return take_closer(cursor, kCloser) ||
           (is_closed && (!is_marked || cursor.sees(kFunction) || cursor.sees(kOpener)));
  });
}

std::optional<Literal> read_value(Cursor& cursor, bool is_marked) {
  static constexpr std::string_view kEnds[] = {kParameterEnd, kFunctionEnd};
  cursor.take("\n");
  const size_t start = cursor.position();
  while (!cursor.skip_to(kEnds).empty()) {
    if (sees_value_end(cursor, is_marked)) {
      std::string_view text = cursor.since(start);
      if (text.ends_with('\n')) text.remove_suffix(1);
      cursor.take(kParameterEnd);
      return Literal{Literal::Kind::untyped, std::string(text)};
    }
    cursor.next();
  }
  return std::nullopt;
}

std::optional<WrittenCall> read_function(Cursor& cursor, bool is_marked) {
  WrittenCall call{.name = std::string(read_name(cursor))};
  if (call.name.empty() || !cursor.take(">")) return std::nullopt;
  while (cursor.take_after_space(kParameter)) {
    const std::string_view key = cursor.take_while([](char c) { return c != '>' && c != '<' && c != '\n'; });
    if (!cursor.take(">") || call.arguments.items.size() == kMaxLiteralKeys) return std::nullopt;
    std::optional<Literal> value = read_value(cursor, is_marked);
    if (!value) return std::nullopt;
    call.arguments.add(key, std::move(*value));
  }
  call.arguments.merge_repeated_keys();
  return cursor.take(kFunctionEnd) || cursor.sees(kCloser) ? std::optional(call) : std::nullopt;
}

std::optional<CallGroup> read(Cursor& cursor) {
  // These models have seen the JSON form too.
  if (cursor.ahead([&] { return cursor.take(kOpener) && cursor.take_after_space("{"); })) {
    return kTaggedJson.read(cursor);
  }
  CallGroup group{.is_marked = cursor.take(kOpener)};
  while (cursor.take_after_space(kFunction)) {
    std::optional<WrittenCall> call = read_function(cursor, group.is_marked);
    if (!call) return std::nullopt;
    group.calls.push_back(std::move(*call));
  }
  if (group.calls.empty()) return std::nullopt;
  return cursor.sees(kOpener) || take_closer(cursor, kCloser) ? std::optional(group) : std::nullopt;
}

void write(std::span<const WrittenCall> calls, MarkedText& out) {
  for (const WrittenCall& call : calls) {
    out.text += &call == calls.data() ? "<tool_call>\n<function=" : "\n<tool_call>\n<function=";
    append_literal(out, call.name);
    out.text += ">\n";
    for (const Literal& argument : call.arguments.items) {
      out.text += kParameter;
      append_literal(out, argument.key + ">\n" + (argument.is_string() ? argument.text : to_json(argument)));
      out.text += "\n</parameter>\n";
    }
    out.text += "</function>\n</tool_call>";
  }
}

}  // namespace

const CallForm kXmlParameters{.openers = kOpeners, .closer = kCloser, .read = read, .write = write};

}  // namespace scoria::dialects
