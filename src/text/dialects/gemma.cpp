// <|tool_call>call:NAME{KEY:<|"|>STRING<|"|>,KEY:42}<tool_call|>
#include "text/dialects/call_form.h"
#include "text/dialects/literal_reader.h"

namespace scoria::dialects {
namespace {

constexpr std::string_view kOpeners[] = {"<|tool_call>"};
constexpr std::string_view kCloser = "<tool_call|>";
constexpr std::string_view kQuote = "<|\"|>";
constexpr size_t kMaxKeyBytes = 1024;

class GemmaReader final : public LiteralReader {
 public:
  using LiteralReader::LiteralReader;

 private:
  std::string_view take_key_until(std::string_view stops) {
    size_t size = 0;
    return cursor_.take_while(
        [&](char c) { return stops.find(c) == std::string_view::npos && ++size <= kMaxKeyBytes; });
  }

  std::optional<std::string> read_plain_key() {
    if (!cursor_.take(kQuote)) return std::string(trim_back(take_key_until(":,{}<\n")));
    const std::string key(take_key_until("<"));
    return cursor_.take(kQuote) ? std::optional(key) : std::nullopt;
  }

  std::optional<std::string> read_key() override {
    return sees_quote() ? LiteralReader::read_key() : read_plain_key();
  }

  // Whether the rest of a container follows, and not more of a value.
  bool sees_value_end(bool in_object) {
    return cursor_.ahead([&] {
      bool has_closed = false;
      while (cursor_.take_after_space("}") || cursor_.take("]")) has_closed = true;
      if (!cursor_.take(","))
        return has_closed && (take_closer(cursor_, kCloser) || cursor_.sees(kOpeners[0]));
      return has_closed || !in_object || cursor_.take_after_space("}") ||
             (read_plain_key() && cursor_.take_after_space(":"));
    });
  }

  // The string token inside of a string stands for a quotation mark.
  std::optional<Literal> read_rest_of_string(bool in_object) {
    Literal string = Literal::string("");
    while (true) {
      const size_t start = cursor_.position();
      if (cursor_.skip_to({&kQuote, 1}).empty()) return std::nullopt;
      string.text += cursor_.since(start);
      cursor_.take(kQuote);
      if (sees_value_end(in_object)) return string;
      string.text += '"';
    }
  }

  // Whether the next string token of this call closes a string that none opened.
  bool sees_unopened_string(bool in_object) {
    static constexpr std::string_view kStops[] = {kQuote, kCloser, kOpeners[0]};
    if (cursor_.position() < searched_until_) return false;
    return cursor_.ahead([&] {
      const size_t start = cursor_.position();
      const bool is_quote = cursor_.skip_to(kStops) == kQuote;
      searched_until_ = cursor_.position();
      const std::string_view before = trim_back(cursor_.since(start));
      const bool opens = before.ends_with(':') || before.ends_with('[') || before.ends_with(',');
      return is_quote && !opens && cursor_.take(kQuote) && sees_value_end(in_object);
    });
  }

  std::optional<Literal> read_scalar(bool in_object) override {
    if (cursor_.take(kQuote)) return read_rest_of_string(in_object);
    if (sees_quote()) return LiteralReader::read_scalar(in_object);
    const size_t start = cursor_.position();
    std::optional<Literal> scalar = LiteralReader::read_scalar(in_object);
    if (scalar && sees_value_end(in_object)) return scalar;
    cursor_.move_to(start);
    if (sees_unopened_string(in_object)) return read_rest_of_string(in_object);
    const std::string_view word = trim_back(
        cursor_.take_while([](char c) { return c != ',' && c != '}' && c != ']' && c != '<' && c != '\n'; }));
    return word.empty() ? std::nullopt : std::optional(Literal{Literal::Kind::untyped, std::string(word)});
  }

  size_t searched_until_ = 0;  // so that no part is searched twice
};

std::optional<CallGroup> read(Cursor& cursor) {
  cursor.take(kOpeners[0]);
  cursor.take_after_space("call:");
  WrittenCall call{.name = std::string(read_name(cursor))};
  if (call.name.empty() || !cursor.take_after_space("{")) return std::nullopt;
  std::optional<Literal> arguments = GemmaReader(cursor).read_members(":", "}");
  if (!arguments || !(take_closer(cursor, kCloser) || cursor.sees(kOpeners[0]))) return std::nullopt;
  call.arguments = std::move(*arguments);
  for (Literal& argument : call.arguments.items) {  // 10115 may be a postcode without its string tokens
    if (argument.kind == Literal::Kind::number) argument.kind = Literal::Kind::untyped;
  }
  return CallGroup{{std::move(call)}};
}

void write_value(const Literal& value, MarkedText& out) {
  if (value.is_string()) {
    out.text += kQuote;
    append_literal(out, value.text);
    out.text += kQuote;
  } else if (value.is_object() || value.is_array()) {
    out.text += value.is_object() ? '{' : '[';
    write_gemma_members(value, out);
    out.text += value.is_object() ? '}' : ']';
  } else {
    out.text += value.text;
  }
}

void write(std::span<const WrittenCall> calls, MarkedText& out) {
  for (const WrittenCall& call : calls) {
    out.text += "<|tool_call>call:";
    append_literal(out, call.name);
    write_value(call.arguments, out);
    out.text += kCloser;
  }
}

}  // namespace

const CallForm kGemma{.openers = kOpeners, .closer = kCloser, .read = read, .write = write};

void write_gemma_members(const Literal& object, MarkedText& out) {
  for (const Literal& item : object.items) {
    if (&item != object.items.data()) out.text += ',';
    if (object.is_object()) append_literal(out, item.key + ":");
    write_value(item, out);
  }
}

}  // namespace scoria::dialects
