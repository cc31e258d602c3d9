// <tool_call>{"name": "NAME", "arguments": {"KEY": VALUE}}</tool_call>
#include "text/dialects/call_form.h"
#include "text/dialects/literal_reader.h"

namespace scoria::dialects {
namespace {

constexpr std::string_view kOpeners[] = {"<tool_call>"};
constexpr std::string_view kCloser = "</tool_call>";

bool is_name(const Literal& value) {
  Cursor cursor(value.text, true);
  return value.is_string() && !read_name(cursor).empty() && cursor.at_end();
}

// `spelled` is empty unless it is JSON.
bool take_arguments(Literal value, std::string_view spelled, WrittenCall& call) {
  if (value.kind == Literal::Kind::null || (value.is_string() && value.text.empty())) return true;
  call.json = spelled;
  if (value.is_string()) {  // as the OpenAI API sends them
    std::optional<ParsedLiteral> inner = parse_literal(value.text);
    if (!inner) return false;
    call.json = inner->is_json ? value.text : "";
    value = std::move(inner->value);
  }
  call.arguments = std::move(value);
  return call.arguments.is_object();
}

std::optional<CallGroup> read(Cursor& cursor) {
  cursor.take(kOpeners[0]);
  CallGroup group;
  do {
    std::optional<WrittenCall> call = read_json_call(cursor, true);
    if (!call) return std::nullopt;
    group.calls.push_back(std::move(*call));
    cursor.skip_space();
  } while (cursor.sees("{"));
  return cursor.sees(kOpeners[0]) || take_closer(cursor, kCloser) ? std::optional(group) : std::nullopt;
}

void write(std::span<const WrittenCall> calls, MarkedText& out) {
  for (const WrittenCall& call : calls) {
    out.text += &call == calls.data() ? "<tool_call>\n" : "\n<tool_call>\n";
    write_json_call(call, "arguments", out);
    out.text += "\n</tool_call>";
  }
}

}  // namespace

const CallForm kTaggedJson{.openers = kOpeners, .closer = kCloser, .read = read, .write = write};

// Member by member, so that an answer which is other JSON shows as such at its first key.
std::optional<WrittenCall> read_json_call(Cursor& cursor, bool is_marked) {
  if (!cursor.take_after_space("{")) return std::nullopt;
  if (is_marked) cursor.take("{");
  WrittenCall call;
  bool has_arguments = false;
  do {
    cursor.skip_space();
    if (cursor.sees("}")) break;
    const std::optional<Literal> key = LiteralReader(cursor).read();
    if (!key || !cursor.take_after_space(":")) return std::nullopt;
    const bool is_arguments = key->text == "arguments" || key->text == "parameters";
    if (!is_arguments && key->text != "name" && key->text != "type" && key->text != "id") return std::nullopt;

    cursor.skip_space();
    const size_t start = cursor.position();
    LiteralReader reader(cursor);
    std::optional<Literal> value = reader.read();
    if (!value) return std::nullopt;
    if (key->text == "name") {
      if (!is_name(*value)) return std::nullopt;
      call.name = std::move(value->text);
    } else if (is_arguments) {
      has_arguments = take_arguments(std::move(*value), reader.is_json() ? cursor.since(start) : "", call);
      if (!has_arguments) return std::nullopt;
    }
  } while (cursor.take_after_space(","));

  const bool is_closed = cursor.take("}");
  if (is_marked) cursor.take_after_space("}");
  const bool is_complete = is_marked ? is_closed || cursor.sees(kCloser) : is_closed && has_arguments;
  return is_complete && !call.name.empty() ? std::optional(call) : std::nullopt;
}

void write_json_call(const WrittenCall& call, std::string_view arguments_key, MarkedText& out) {
  Literal object = Literal::object();
  object.add("name", Literal::string(call.name));
  object.add(arguments_key, call.arguments);
  append_literal(out, to_json(object));
}

}  // namespace scoria::dialects
