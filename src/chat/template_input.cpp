#include "chat/template_input.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "text/jinja/value.h"

namespace scoria::chat {
namespace {

using dialects::Literal;
using jinja::Entry;
using jinja::Origin;
using jinja::String;
using jinja::Value;

// Templates search messages for these, and then cut the message there, take it for a tool's result or raise.
constexpr std::string_view kSoughtMarkers[] = {"<think>", "</think>", "<|channel", "<channel|>",
                                               "<tool_response>"};

Value caller_string(std::string_view text) {
  return String(text, Origin::caller);
}

void append_shielded(std::string_view text, jinja::TextBuilder& out) {
  while (true) {
    const dialects::MarkerMatch match = dialects::find_marker(text, kSoughtMarkers);
    if (match.marker.empty()) return out.append(text, Origin::caller);
    out.append(text.substr(0, match.position + 1), Origin::caller);
    out.append(kShield, Origin::caller);
    text.remove_prefix(match.position + 1);
  }
}

Value string_of(const MarkedText& marked, bool is_shielded) {
  const std::string_view text = marked.text;
  jinja::TextBuilder out;
  size_t done = 0;
  for (const auto [begin, end] : marked.literal) {
    out.append(text.substr(done, begin - done));
    const std::string_view part = text.substr(begin, end - begin);
    is_shielded ? append_shielded(part, out) : out.append(part, Origin::caller);
    done = end;
  }
  out.append(text.substr(done));
  return out;
}

MarkedText without_shields(MarkedText marked) {
  size_t at = marked.text.find(kShield);
  if (at == std::string::npos) return marked;
  MarkedText result;
  size_t done = 0;
  for (; at != std::string::npos; at = marked.text.find(kShield, done)) {
    append(result, slice(marked, {done, at}));
    done = at + kShield.size();
  }
  append(result, slice(marked, {done, marked.text.size()}));
  return result;
}

Value number_of(const std::string& text) {
  const auto is_read = [&](auto& number) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
    return error == std::errc() && end == text.data() + text.size();
  };
  if (int64_t whole = 0; is_read(whole)) return jinja::Integer{whole};
  if (uint64_t whole = 0; is_read(whole)) return jinja::Integer{whole};
  double real = 0;
  is_read(real);
  return real;
}

Value value_of(const Literal& literal) {
  switch (literal.kind) {
    case Literal::Kind::null: return jinja::None{};
    case Literal::Kind::boolean: return literal.text == "true";
    case Literal::Kind::number: return number_of(literal.text);
    case Literal::Kind::array: {
      std::vector<Value> items;
      items.reserve(literal.items.size());
      for (const Literal& item : literal.items) items.push_back(value_of(item));
      return Value::list(std::move(items));
    }
    case Literal::Kind::object: {
      std::vector<Entry> entries;
      entries.reserve(literal.items.size());
      for (const Literal& member : literal.items)
        entries.push_back({caller_string(member.key), value_of(member)});
      return Value::dict(std::move(entries));
    }
    default: return caller_string(literal.text);
  }
}

Value arguments_of(const dialects::WrittenCall& call, const TemplateInput& input) {
  if (!input.arguments_as_gemma_text) return value_of(call.arguments);
  MarkedText text;
  dialects::write_gemma_members(call.arguments, text);
  return string_of(text, false);
}

// A string, or with images a list of parts as transformers' processors give them.
Value content_of(const Turn& turn, bool is_shielded) {
  if (turn.images.empty()) return string_of(turn.content, is_shielded);
  std::vector<Value> parts;
  size_t done = 0;
  const auto add_text_until = [&](size_t end) {
    if (end == done) return;
    const Value text = string_of(slice(turn.content, {std::exchange(done, end), end}), is_shielded);
    parts.push_back(Value::dict({{String("type"), String("text")}, {String("text"), text}}));
  };
  for (const ImagePlace& image : turn.images) {
    add_text_until(image.offset);
    parts.push_back(Value::dict({{String("type"), String("image")}}));
  }
  add_text_until(turn.content.text.size());
  return Value::list(std::move(parts));
}

Value message_of(const Turn& turn, const TemplateInput& input) {
  const bool is_result = turn.role == "tool";  // templates quote those, but do not search them
  std::vector<Entry> fields{{String("role"), caller_string(turn.role)},
                            {String("content"), content_of(turn, !is_result)}};
  if (!turn.reasoning.empty() && !input.reasoning_key.empty()) {
    fields.push_back({String(input.reasoning_key), string_of(literal_text(turn.reasoning), true)});
  }
  if (!turn.tool_name.empty()) fields.push_back({String("name"), caller_string(turn.tool_name)});
  if (is_result && !turn.call_ids.empty()) {
    fields.push_back({String("tool_call_id"), caller_string(turn.call_ids[0])});
  }
  std::vector<Value> calls;
  for (size_t i = 0; i < turn.calls.size(); ++i) {
    const Value function = Value::dict({{String("name"), caller_string(turn.calls[i].name)},
                                        {String("arguments"), arguments_of(turn.calls[i], input)}});
    calls.push_back(Value::dict({{String("id"), caller_string(turn.call_ids[i])},
                                 {String("type"), String("function")},
                                 {String("function"), function}}));
  }
  if (!calls.empty()) fields.push_back({String("tool_calls"), Value::list(std::move(calls))});
  return Value::dict(std::move(fields));
}

}  // namespace

MarkedText literal_text(std::string_view text) {
  MarkedText marked;
  dialects::append_literal(marked, text);
  return marked;
}

void append(MarkedText& text, const MarkedText& more) {
  const size_t offset = text.text.size();
  for (const auto [begin, end] : more.literal) text.literal.push_back({offset + begin, offset + end});
  text.text += more.text;
}

MarkedText slice(const MarkedText& text, TextRange range) {
  MarkedText part{.text = text.text.substr(range.begin, range.end - range.begin)};
  auto marked = std::ranges::upper_bound(text.literal, range.begin, {}, &TextRange::end);
  for (; marked != text.literal.end() && std::max(marked->begin, range.begin) < range.end; ++marked) {
    part.literal.push_back(
        {std::max(marked->begin, range.begin) - range.begin, std::min(marked->end, range.end) - range.begin});
  }
  return part;
}

MarkedText render(const ChatTemplate& chat_template, const TemplateInput& input) {
  std::vector<Value> messages;
  messages.reserve(input.turns.size());
  for (const Turn& turn : input.turns) messages.push_back(message_of(turn, input));
  std::vector<Value> tools;
  tools.reserve(input.tools.size());
  for (const Literal& tool : input.tools) tools.push_back(value_of(tool));

  jinja::Limits limits;
  limits.steps = input.max_steps.value_or(limits.steps);
  const Value tool_list = Value::list(std::move(tools));
  return without_shields(
      chat_template.render(Value::list(std::move(messages)), input.tools.empty() ? jinja::None{} : tool_list,
                           value_of(input.settings), input.variables_json, limits, input.time));
}

}  // namespace scoria::chat
