// Reads a JSON document that anybody may have written, with errors that name the field.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json.h"

namespace scoria::server {

class FieldError : public Error {
 public:
  FieldError(ErrorKind kind, const std::string& message, std::string path)
      : Error(kind, message), path_(std::move(path)) {}

  const std::string& path() const noexcept { return path_; }

 private:
  std::string path_;
};

// A value and its place, such as messages[2].content. It keeps its document alive. Null counts as absent.
class Field {
 public:
  // The text must hold an object. Ill-formed UTF-8 and lone surrogates are read as U+FFFD.
  static Field parse(std::string_view text, std::string_view source);

  explicit operator bool() const;  // whether it is present
  bool is_boolean() const;
  bool is_number() const;
  bool is_string() const;
  bool is_array() const;
  bool is_object() const;
  // Whether it is absent, or a string, array or object with nothing in it.
  bool is_empty() const;

  // An absent field has no members or items. Any other of the wrong type throws FieldError.
  Field operator[](std::string_view key) const;
  // The first of these members that is present, for a field that goes by several names.
  Field first_of(std::initializer_list<std::string_view> keys) const;
  std::vector<std::pair<std::string, Field>> members() const;
  size_t size() const;
  Field at(size_t index) const;
  std::vector<Field> items() const;  // also throws if there are over 100,000
  std::vector<int32_t> integers() const;

  // These give nothing for an absent field.
  std::optional<bool> boolean() const;
  std::optional<float> number() const;
  std::optional<int64_t> integer(int64_t lowest = std::numeric_limits<int64_t>::min(),
                                 int64_t highest = std::numeric_limits<int64_t>::max()) const;
  std::optional<std::string> string() const;

  std::string required_string() const;
  std::string as_json() const;

  // Throws "PATH is VALUE; expected EXPECTATION".
  [[noreturn]] void reject(std::string_view expectation) const;
  // Throws `unsupported`: "PATH is not supported: REASON".
  [[noreturn]] void reject_as_unsupported(std::string_view reason) const;

 private:
  Field(std::shared_ptr<const OrderedJson> value, std::string path)
      : value_(std::move(value)), path_(std::move(path)) {}
  Field child(const OrderedJson* value, std::string path) const;

  std::shared_ptr<const OrderedJson> value_;
  std::string path_;
};

}  // namespace scoria::server
