#include "text/jinja/printing.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <utility>

#include "text/jinja/characters.h"
#include "text/jinja/operators.h"

namespace scoria::jinja {
namespace {

using Kind = Value::Kind;

// The shortest digits that read back exactly, with an exponent outside 1e-4 .. 1e16.
std::string real_to_text(double value) {
  if (std::isnan(value)) return "nan";
  if (std::isinf(value)) return value < 0 ? "-inf" : "inf";
  Budget::spend(8);
  const double magnitude = std::abs(value);
  const bool is_plain = magnitude == 0 || (magnitude >= 1e-4 && magnitude < 1e16);
  const auto format = is_plain ? std::chars_format::fixed : std::chars_format::scientific;
  char buffer[40];
  std::string text(buffer, std::to_chars(buffer, std::end(buffer), value, format).ptr);
  if (is_plain && text.find('.') == std::string::npos) text += ".0";
  return text;
}

// Writes `string` between quotes. `escape` gives a character's replacement, or nothing to keep it.
template <typename Escape>
void print_quoted(const String& string, char quote, TextBuilder& out, const Escape& escape) {
  out.append({&quote, 1});
  for (const auto& [text, origin] : string.runs()) {
    Budget::spend(text.size() / 4);
    size_t done = 0;
    for (size_t at = 0; at < text.size();) {
      if (text[at] >= ' ' && text[at] <= '~' && text[at] != quote && text[at] != '\\') {
        ++at;
        continue;
      }
      const Character character = character_at(text, at);
      const std::string replacement = escape(character.code);
      if (!replacement.empty()) {
        out.append(text.substr(done, at - done), origin);
        out.append(replacement, origin);
        done = at + character.size;
      }
      at += character.size;
    }
    out.append(text.substr(done), origin);
  }
  out.append({&quote, 1});
}

std::string hex_escape(char letter, char32_t code, size_t width) {
  const std::string digits = digits_of(code, 16);
  return std::string{'\\', letter} + std::string(width - digits.size(), '0') + digits;
}

// The escapes that Python and JSON share.
std::string short_escape(char32_t code, char quote) {
  if (code == '\\' || code == static_cast<char32_t>(quote)) return {'\\', static_cast<char>(code)};
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  return code == '\t' ? "\\t" : "";
}

void print_string_repr(const String& string, TextBuilder& out) {
  const auto has = [&](char c) { return string.view().find(c) != std::string_view::npos; };
  const char quote = has('\'') && !has('"') ? '"' : '\'';
  print_quoted(string, quote, out, [&](char32_t code) {
    std::string escape = short_escape(code, quote);
    if (!escape.empty() || is_printable(code)) return escape;
    if (code <= 0xFF) return hex_escape('x', code, 2);
    return code <= 0xFFFF ? hex_escape('u', code, 4) : hex_escape('U', code, 8);
  });
}

void print_repr(const Value& value, TextBuilder& out);

void print_list(const Value& value, TextBuilder& out) {
  const List& list = *value.if_list();
  if (list.kind() == ListKind::generator) return out.append("<generator object>");
  const bool is_tuple = list.kind() == ListKind::tuple;
  const bool is_view = !list.has_subscripts();
  if (is_view) out.append(value.type_name());
  out.append(is_view ? "([" : is_tuple ? "(" : "[");
  std::string_view separator;
  for (const Value& item : list.items()) {
    out.append(std::exchange(separator, ", "));
    print_repr(item, out);
  }
  if (is_tuple && list.items().size() == 1) out.append(",");
  out.append(is_view ? "])" : is_tuple ? ")" : "]");
}

void print_repr(const Value& value, TextBuilder& out) {
  std::string_view separator;
  switch (value.kind()) {
    case Kind::undefined: return out.append("Undefined");
    case Kind::none: return out.append("None");
    case Kind::boolean: return out.append(value.is_true() ? "True" : "False");
    case Kind::integer: return out.append((value.integer() < 0 ? "-" : "") + digits_of(value.integer(), 10));
    case Kind::real: return out.append(real_to_text(value.real()));
    case Kind::string: return print_string_repr(value.string(), out);
    case Kind::list: return print_list(value, out);
    case Kind::dict:
      out.append("{");
      for (const Entry& entry : value.if_dict()->entries()) {
        out.append(std::exchange(separator, ", "));
        print_repr(entry.key, out);
        out.append(": ");
        print_repr(entry.value, out);
      }
      return out.append("}");
    case Kind::object: return out.append(formatted("<{} object>", value.type_name()));
  }
}

class JsonWriter {
 public:
  JsonWriter(const JsonStyle& style, TextBuilder& out) : style_(style), out_(out) {}

  void write(const Value& value) {
    const List* list = value.if_list();
    if (value.is_none()) {
      out_.append("null");
    } else if (value.kind() == Kind::boolean) {
      out_.append(value.is_true() ? "true" : "false");
    } else if (value.kind() == Kind::real && std::isnan(value.real())) {
      out_.append("NaN");
    } else if (value.kind() == Kind::real && std::isinf(value.real())) {
      out_.append(value.real() < 0 ? "-Infinity" : "Infinity");
    } else if (value.is_number()) {
      print_repr(value, out_);
    } else if (const String* string = value.if_string()) {
      print_quoted(*string, '"', out_, [&](char32_t code) { return escape(code); });
    } else if (list != nullptr && (list->kind() == ListKind::list || list->kind() == ListKind::tuple)) {
      write_between("[", "]", list->items().size(), [&](size_t i) { write(list->items()[i]); });
    } else if (const Dict* dict = value.if_dict()) {
      write_dict(*dict);
    } else {
      value.require_defined();
      fault("cannot write {} as JSON", value.type_name());
    }
  }

 private:
  std::string escape(char32_t code) const {
    if (code == '\b') return "\\b";
    if (code == '\f') return "\\f";
    std::string known = short_escape(code, '"');
    if (!known.empty() || (code >= ' ' && !style_.ascii_only)) return known;
    if (code <= 0xFFFF) return hex_escape('u', code, 4);
    return hex_escape('u', 0xD7C0 + (code >> 10), 4) + hex_escape('u', 0xDC00 + (code & 0x3FF), 4);
  }

  void write_dict(const Dict& dict) {
    std::vector<const Entry*> entries;
    for (const Entry& entry : dict.entries()) entries.push_back(&entry);
    if (style_.sort_keys) {
      std::ranges::stable_sort(entries,
                               [](const Entry* a, const Entry* b) { return order(a->key, b->key) < 0; });
    }
    write_between("{", "}", entries.size(), [&](size_t i) {
      const Value& key = entries[i]->key;
      if (key.if_list() != nullptr) fault("a {} cannot be a key in JSON", key.type_name());
      const std::string_view quote = key.if_string() != nullptr ? "" : "\"";
      out_.append(quote);
      write(key);
      out_.append(quote);
      out_.append(style_.key_separator);
      write(entries[i]->value);
    });
  }

  template <typename WriteItem>
  void write_between(std::string_view open, std::string_view close, size_t count,
                     const WriteItem& write_item) {
    out_.append(open);
    ++level_;
    for (size_t i = 0; i < count; ++i) {
      if (i > 0) out_.append(style_.item_separator);
      start_line();
      write_item(i);
    }
    --level_;
    if (count > 0) start_line();
    out_.append(close);
  }

  void start_line() {
    if (!style_.indent) return;
    out_.append("\n");
    for (int i = 0; i < level_ && !style_.indent->empty(); ++i) out_.append(*style_.indent);
  }

  const JsonStyle& style_;
  TextBuilder& out_;
  int level_ = 0;
};

}  // namespace

void print(const Value& value, TextBuilder& out) {
  if (const String* string = value.if_string()) {
    out.append(*string);
  } else if (!value.is_undefined()) {
    print_repr(value, out);
  }
}

String to_text(const Value& value) {
  if (const String* string = value.if_string()) return *string;
  return value.is_undefined() ? String() : to_repr(value);
}

String to_repr(const Value& value) {
  TextBuilder out;
  print_repr(value, out);
  return std::move(out).to_string();
}

String to_json(const Value& value, const JsonStyle& style) {
  TextBuilder out;
  JsonWriter(style, out).write(value);
  return std::move(out).to_string();
}

std::string digits_of(Integer value, int base) {
  std::string digits;
  do {
    digits += "0123456789abcdef"[std::abs(static_cast<int>(value % base))];
    value /= base;
  } while (value != 0);
  Budget::spend(digits.size());
  std::ranges::reverse(digits);
  return digits;
}

}  // namespace scoria::jinja
