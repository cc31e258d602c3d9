#include "checkpoint/config.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/file.h"

namespace scoria {
namespace {

// Some writers give whole numbers as 32768.0.
std::optional<int64_t> whole_number(const Json& value) {
  if (!value.is_number()) return std::nullopt;
  const auto number = value.get<double>();
  if (std::abs(number) > 0x1p53 || number != std::floor(number)) return std::nullopt;
  return static_cast<int64_t>(number);
}

void collect_leaves(const Json* value, std::vector<const Json*>& leaves) {
  if (value == nullptr || value->is_null()) return;
  if (!value->is_array()) {
    leaves.push_back(value);
    return;
  }
  for (const Json& element : *value) collect_leaves(&element, leaves);
}

}  // namespace

Config Config::read(const std::filesystem::path& path) {
  return read(InputFile(path));
}

Config Config::read(const InputFile& file) {
  Config config;
  config.document_ = std::make_shared<const Json>(read_json_object(file));
  config.object_ = config.document_.get();
  config.file_name_ = printable(file.path().filename().string());
  return config;
}

Config Config::text_model() const {
  std::optional<Config> nested = find_object("text_config");
  if (!nested) return *this;
  nested->outer_ = object_;
  return *nested;
}

const Json* Config::find(std::string_view key) const {
  for (const Json* object : {object_, outer_}) {
    if (object == nullptr) continue;
    const auto entry = object->find(key);
    if (entry != object->end() && !entry->is_null()) return &*entry;
  }
  return nullptr;
}

void Config::refuse(ErrorKind kind, std::string_view key, std::string_view expected) const {
  const Json* value = find(key);
  const bool inherited = value != nullptr && !object_->contains(key);
  const std::string found = value == nullptr         ? "missing"
                            : value->is_string()     ? printable(value->get<std::string>())
                            : value->is_structured() ? printable(value->dump())
                                                     : value->dump();
  fail(kind, "{} in {} is {}; expected {}", printable((inherited ? "" : key_prefix_) + std::string(key)),
       file_name_, found, expected);
}

std::optional<int> Config::find_integer(std::string_view key, int min, int max) const {
  return has(key) ? std::optional(integer(key, min, max)) : std::nullopt;
}

std::optional<double> Config::find_number(std::string_view key, double min, double max) const {
  return has(key) ? std::optional(number(key, min, max)) : std::nullopt;
}

std::optional<std::string> Config::find_text(std::string_view key) const {
  return has(key) ? std::optional(text(key)) : std::nullopt;
}

std::optional<bool> Config::find_flag(std::string_view key) const {
  if (!has(key)) return std::nullopt;
  if (!has_flag(key)) refuse(ErrorKind::invalid_model, key, "true or false");
  return find(key)->get<bool>();
}

std::optional<Config> Config::find_object(std::string_view key) const {
  return has(key) ? std::optional(object(key)) : std::nullopt;
}

Config Config::object(std::string_view key) const {
  if (!has_object(key)) refuse(ErrorKind::invalid_model, key, "an object");
  Config nested = *this;
  nested.object_ = find(key);
  nested.outer_ = nullptr;
  nested.key_prefix_ = (object_->contains(key) ? key_prefix_ : "") + std::string(key) + ".";
  return nested;
}

int Config::integer(std::string_view key, int min, int max) const {
  const std::optional<int64_t> value = has(key) ? whole_number(*find(key)) : std::nullopt;
  if (!value || *value < min || *value > max) {
    refuse(ErrorKind::invalid_model, key, formatted("an integer from {} to {}", min, max));
  }
  return static_cast<int>(*value);
}

double Config::number(std::string_view key, double min, double max) const {
  const Json* value = find(key);
  if (value == nullptr || !value->is_number() || value->get<double>() < min || value->get<double>() > max) {
    refuse(ErrorKind::invalid_model, key, formatted("a number from {} to {}", min, max));
  }
  return value->get<double>();
}

std::string Config::text(std::string_view key) const {
  const Json* value = find(key);
  if (value == nullptr || !value->is_string()) refuse(ErrorKind::invalid_model, key, "a string");
  return value->get<std::string>();
}

std::vector<int64_t> Config::integers(std::string_view key) const {
  std::vector<const Json*> leaves;
  collect_leaves(find(key), leaves);
  std::vector<int64_t> values;
  for (const Json* leaf : leaves) {
    const std::optional<int64_t> value = whole_number(*leaf);
    if (!value) refuse(ErrorKind::invalid_model, key, "an integer or a list of integers");
    values.push_back(*value);
  }
  return values;
}

std::vector<std::string> Config::texts(std::string_view key) const {
  std::vector<const Json*> leaves;
  collect_leaves(find(key), leaves);
  std::vector<std::string> values;
  for (const Json* leaf : leaves) {
    if (!leaf->is_string()) refuse(ErrorKind::invalid_model, key, "a string or a list of strings");
    values.push_back(leaf->get<std::string>());
  }
  return values;
}

bool Config::has_object(std::string_view key) const {
  return has(key) && find(key)->is_object();
}

bool Config::has_flag(std::string_view key) const {
  return has(key) && find(key)->is_boolean();
}

std::vector<std::string> Config::keys() const {
  std::vector<std::string> names;
  for (auto entry = object_->begin(); entry != object_->end(); ++entry) names.push_back(entry.key());
  return names;
}

}  // namespace scoria
