// What --json prints. The commands build it through this class, so only one of their files compiles the
// JSON library.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/json.h"

namespace scoria::cli {

class JsonValue {
 public:
  JsonValue();  // null
  JsonValue(bool value);
  JsonValue(int value) : JsonValue(int64_t{value}) {}
  JsonValue(int64_t value);
  JsonValue(double value);
  JsonValue(const std::string& value);
  JsonValue(const char* value) : JsonValue(std::string(value)) {}
  template <typename T>
  JsonValue(const std::optional<T>& value) : JsonValue(value ? JsonValue(*value) : JsonValue()) {}
  template <typename T>
  JsonValue(const std::vector<T>& items) : JsonValue(array()) {
    for (const T& item : items) append(item);
  }

  static JsonValue object(std::initializer_list<std::pair<const char*, JsonValue>> members);

  // With its newline. Bytes that are not UTF-8 become U+FFFD.
  std::string line() const;
  // That line, on standard output.
  void print() const;

 private:
  static JsonValue array();
  void append(const JsonValue& item);

  std::shared_ptr<OrderedJson> value_;
};

}  // namespace scoria::cli
