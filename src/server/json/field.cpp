#include "server/json/field.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/utf8.h"

namespace scoria::server {
namespace {

constexpr size_t kMaxItems = 100'000;
constexpr size_t kEscapeBytes = 6;  // \uXXXX
constexpr unsigned kHighSurrogates = 0xD800;
constexpr unsigned kLowSurrogates = 0xDC00;

bool is_escape_in(unsigned block, std::string_view text, size_t at) {
  if (at + kEscapeBytes > text.size() || text.substr(at, 2) != "\\u") return false;
  unsigned unit = 0;
  std::from_chars(&text[at + 2], &text[at] + kEscapeBytes, unit, 16);
  return (unit & 0xFC00) == block;
}

// JavaScript and Python write lone surrogates when they cut a string short or read a binary file.
std::string repaired(std::string_view given) {
  std::string text = repair_utf8(given);
  for (size_t at = text.find('\\'); at != std::string::npos; at = text.find('\\', at + 2)) {
    const bool is_high = is_escape_in(kHighSurrogates, text, at);
    if (is_high && is_escape_in(kLowSurrogates, text, at + kEscapeBytes)) {
      at += kEscapeBytes;
    } else if (is_high || is_escape_in(kLowSurrogates, text, at)) {
      text.replace(at, kEscapeBytes, "\\ufffd");
    }
  }
  return text;
}

// Saturates, so that "as many as possible" may be written as any large number.
std::optional<int64_t> whole_number(const OrderedJson& value) {
  constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();
  if (value.is_number_unsigned()) return std::min<uint64_t>(value.get<uint64_t>(), kLargest);
  if (value.is_number_integer()) return value.get<int64_t>();
  if (!value.is_number_float()) return std::nullopt;
  const auto number = value.get<double>();
  if (std::trunc(number) != number) return std::nullopt;
  if (std::abs(number) >= 0x1p63) return number > 0 ? kLargest : -kLargest;
  return static_cast<int64_t>(number);
}

}  // namespace

Field Field::parse(std::string_view text, std::string_view source) {
  auto value =
      std::make_shared<OrderedJson>(parse_ordered_json(repaired(text), source, ErrorKind::invalid_argument));
  if (!value->is_object()) {
    fail(ErrorKind::invalid_argument, "{} is a JSON {}; expected an object", source, value->type_name());
  }
  return {std::move(value), ""};
}

Field Field::child(const OrderedJson* value, std::string path) const {
  return {{value_, value != nullptr && !value->is_null() ? value : nullptr}, std::move(path)};
}

Field::operator bool() const {
  return value_ != nullptr;
}

bool Field::is_boolean() const {
  return value_ && value_->is_boolean();
}

bool Field::is_number() const {
  return value_ && value_->is_number();
}

bool Field::is_string() const {
  return value_ && value_->is_string();
}

bool Field::is_array() const {
  return value_ && value_->is_array();
}

bool Field::is_object() const {
  return value_ && value_->is_object();
}

bool Field::is_empty() const {
  return !value_ || (is_string() ? value_->get_ref<const std::string&>().empty() : value_->empty());
}

Field Field::operator[](std::string_view key) const {
  std::string path = path_ + (path_.empty() ? "" : ".") + std::string(key);
  if (!value_) return child(nullptr, std::move(path));
  if (!is_object()) reject("an object");
  const auto found = value_->find(key);
  return child(found == value_->end() ? nullptr : &*found, std::move(path));
}

Field Field::first_of(std::initializer_list<std::string_view> keys) const {
  for (const std::string_view key : keys) {
    if (Field member = (*this)[key]) return member;
  }
  return (*this)[*keys.begin()];
}

std::vector<std::pair<std::string, Field>> Field::members() const {
  std::vector<std::pair<std::string, Field>> members;
  if (!value_) return members;
  if (!is_object()) reject("an object");
  for (const auto& [key, value] : value_->get_ref<const OrderedJson::object_t&>()) {
    members.emplace_back(key, child(&value, formatted("{}[{}]", path_, printable(key))));
  }
  return members;
}

size_t Field::size() const {
  if (value_ && !is_array()) reject("an array");
  return value_ ? value_->size() : 0;
}

Field Field::at(size_t index) const {
  return child(index < size() ? &(*value_)[index] : nullptr, formatted("{}[{}]", path_, index));
}

std::vector<Field> Field::items() const {
  if (size() > kMaxItems) reject(formatted("at most {} items", kMaxItems));
  std::vector<Field> items;
  items.reserve(size());
  for (size_t i = 0; i < size(); ++i) items.push_back(at(i));
  return items;
}

std::vector<int32_t> Field::integers() const {
  std::vector<int32_t> numbers(size());
  for (size_t i = 0; i < numbers.size(); ++i) {
    const std::optional<int64_t> number = whole_number((*value_)[i]);
    if (!number || !std::in_range<int32_t>(*number)) at(i).reject("a whole number of 32 bits");
    numbers[i] = static_cast<int32_t>(*number);
  }
  return numbers;
}

std::optional<bool> Field::boolean() const {
  if (!value_) return std::nullopt;
  if (!is_boolean()) reject("true or false");
  return value_->get<bool>();
}

std::optional<float> Field::number() const {
  if (!value_) return std::nullopt;
  if (!is_number()) reject("a number");
  constexpr double kLargest = std::numeric_limits<float>::max();
  return static_cast<float>(std::clamp(value_->get<double>(), -kLargest, kLargest));
}

std::optional<int64_t> Field::integer(int64_t lowest, int64_t highest) const {
  if (!value_) return std::nullopt;
  const std::optional<int64_t> number = whole_number(*value_);
  if (!number) reject("a whole number");
  if (*number < lowest && highest == std::numeric_limits<int64_t>::max())
    reject(formatted("{} or more", lowest));
  if (*number < lowest || *number > highest) reject(formatted("{} to {}", lowest, highest));
  return number;
}

std::optional<std::string> Field::string() const {
  return value_ ? std::optional(required_string()) : std::nullopt;
}

std::string Field::required_string() const {
  if (!is_string()) reject("a string");
  return value_->get<std::string>();
}

std::string Field::as_json() const {
  return value_ ? value_->dump() : "null";
}

void Field::reject(std::string_view expectation) const {
  std::string found = "missing";
  if (is_string()) {
    found = printable(value_->get_ref<const std::string&>());
  } else if (is_array() || is_object()) {
    found = formatted("an {}{}", is_empty() ? "empty " : "", value_->type_name());
  } else if (value_) {
    found = as_json();
  }
  throw FieldError(ErrorKind::invalid_argument, formatted("{} is {}; expected {}", path_, found, expectation),
                   path_);
}

void Field::reject_as_unsupported(std::string_view reason) const {
  throw FieldError(ErrorKind::unsupported, formatted("{} is not supported: {}", path_, reason), path_);
}

}  // namespace scoria::server
