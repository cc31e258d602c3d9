// A JSON value that keeps the order of its keys and the spelling of its numbers.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace scoria::dialects {

struct Literal {
  // `untyped` is text of which only a schema can tell the kind. Until then it counts as a string.
  enum class Kind : uint8_t { null, boolean, number, string, array, object, untyped };

  Kind kind = Kind::null;
  std::string text = "null";   // a string's content, or the JSON of another scalar
  std::vector<Literal> items;  // of an array, or the members of an object
  std::string key;             // of a member

  static Literal string(std::string_view text) { return {Kind::string, std::string(text)}; }
  static Literal object() { return {Kind::object, ""}; }

  bool is_string() const { return kind == Kind::string; }
  bool is_array() const { return kind == Kind::array; }
  bool is_object() const { return kind == Kind::object; }

  // Null unless this is an object with such a member.
  const Literal* find(std::string_view name) const;
  Literal* find(std::string_view name);
  // Appends a member, without looking for another of that name.
  void add(std::string_view name, Literal value);
  // Replaces a member, or appends it.
  void set(std::string_view name, Literal value);
  void erase(std::string_view name);
  // Of members with one key, the first's place and the last's value remain.
  void merge_repeated_keys();
};

// As the templates' `tojson` writes it: on one line, with a space after each comma and colon.
std::string to_json(const Literal& value);

}  // namespace scoria::dialects
