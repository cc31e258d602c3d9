#include "text/dialects/literal.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/error.h"

namespace scoria::dialects {
namespace {

void write_string(std::string_view text, std::string& out) {
  constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t";
  constexpr std::string_view kLetters = "\"\\bfnrt";
  out += '"';
  for (const char c : text) {
    if (static_cast<unsigned char>(c) >= ' ' && c != '"' && c != '\\') {
      out += c;
    } else if (const size_t index = kEscaped.find(c); index != std::string_view::npos) {
      out += {'\\', kLetters[index]};
    } else {
      out += formatted("\\u{:04x}", int{c});
    }
  }
  out += '"';
}

void write(const Literal& value, std::string& out) {
  if (value.is_string() || value.kind == Literal::Kind::untyped) return write_string(value.text, out);
  if (!value.is_array() && !value.is_object()) {
    out += value.text;
    return;
  }
  out += value.is_array() ? '[' : '{';
  std::string_view separator;
  for (const Literal& item : value.items) {
    out += std::exchange(separator, ", ");
    if (value.is_object()) {
      write_string(item.key, out);
      out += ": ";
    }
    write(item, out);
  }
  out += value.is_array() ? ']' : '}';
}

}  // namespace

const Literal* Literal::find(std::string_view name) const {
  const auto found = is_object() ? std::ranges::find(items, name, &Literal::key) : items.end();
  return found != items.end() ? &*found : nullptr;
}

Literal* Literal::find(std::string_view name) {
  return const_cast<Literal*>(std::as_const(*this).find(name));
}

void Literal::add(std::string_view name, Literal value) {
  value.key = name;
  items.push_back(std::move(value));
}

void Literal::set(std::string_view name, Literal value) {
  Literal* member = find(name);
  if (member == nullptr) return add(name, std::move(value));
  value.key = name;
  *member = std::move(value);
}

void Literal::erase(std::string_view name) {
  std::erase_if(items, [&](const Literal& member) { return member.key == name; });
}

void Literal::merge_repeated_keys() {
  if (items.size() < 2) return;
  std::unordered_map<std::string, size_t> places;
  for (size_t i = 0; i < items.size(); ++i) {
    const size_t place = places.try_emplace(items[i].key, places.size()).first->second;
    if (place != i) items[place] = std::move(items[i]);
  }
  items.resize(places.size());
}

std::string to_json(const Literal& value) {
  std::string text;
  write(value, text);
  return text;
}

}  // namespace scoria::dialects
