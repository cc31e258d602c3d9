#pragma once

#include <concepts>
#include <cstdint>
#include <string>
#include <string_view>

namespace scoria::server {

// Appends JSON to a string without building a tree. The result is valid UTF-8, whatever it is given.
class JsonWriter {
 public:
  explicit JsonWriter(std::string& text) : text_(text) {}

  // Each takes a key if it is inside an object.
  JsonWriter& object() { return open('{', '}'); }
  JsonWriter& array() { return open('[', ']'); }
  JsonWriter& object(std::string_view name) { return key(name).object(); }
  JsonWriter& array(std::string_view name) { return key(name).array(); }
  JsonWriter& end();
  void end_all();

  JsonWriter& key(std::string_view name);
  template <typename Value>
  JsonWriter& member(std::string_view name, const Value& content) {
    return key(name).value(content);
  }

  JsonWriter& value(std::string_view text);
  JsonWriter& value(const char* text) {
    return text == nullptr ? value(nullptr) : value(std::string_view(text));
  }
  JsonWriter& value(std::nullptr_t) { return raw("null"); }
  // The fewest digits that give the same bits back; null unless finite.
  JsonWriter& value(float number);
  JsonWriter& value(double number);
  template <std::integral Integer>
  JsonWriter& value(Integer number) {
    if constexpr (std::same_as<Integer, bool>) return raw(number ? "true" : "false");
    return raw(std::to_string(number));
  }
  // Values or members that are JSON already.
  JsonWriter& raw(std::string_view json);

 private:
  JsonWriter& open(char opener, char closer);

  std::string& text_;
  std::string closers_;
  bool needs_comma_ = false;
};

}  // namespace scoria::server
