#include "apps/json_output.h"

#include <nlohmann/json.hpp>

#include "apps/output.h"

namespace scoria::cli {

JsonValue::JsonValue() : value_(std::make_shared<OrderedJson>()) {}
JsonValue::JsonValue(bool value) : value_(std::make_shared<OrderedJson>(value)) {}
JsonValue::JsonValue(int64_t value) : value_(std::make_shared<OrderedJson>(value)) {}
JsonValue::JsonValue(double value) : value_(std::make_shared<OrderedJson>(value)) {}
JsonValue::JsonValue(const std::string& value) : value_(std::make_shared<OrderedJson>(value)) {}

JsonValue JsonValue::object(std::initializer_list<std::pair<const char*, JsonValue>> members) {
  JsonValue result;
  *result.value_ = OrderedJson::object();
  for (const auto& [key, member] : members) (*result.value_)[key] = *member.value_;
  return result;
}

JsonValue JsonValue::array() {
  JsonValue result;
  *result.value_ = OrderedJson::array();
  return result;
}

void JsonValue::append(const JsonValue& item) {
  value_->push_back(*item.value_);
}

std::string JsonValue::line() const {
  return value_->dump(-1, ' ', false, OrderedJson::error_handler_t::replace) + '\n';
}

void JsonValue::print() const {
  cli::print(line());
}

}  // namespace scoria::cli
