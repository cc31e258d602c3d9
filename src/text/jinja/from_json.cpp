#include "text/jinja/from_json.h"

#include <nlohmann/json.hpp>

namespace scoria::jinja {
namespace {

Value convert(const OrderedJson& json, int depth) {
  if (json.is_string()) return String(json.get_ref<const std::string&>(), Origin::caller);
  if (json.is_boolean()) return json.get<bool>();
  if (json.is_number_unsigned()) return json.get<uint64_t>();
  if (json.is_number_integer()) return json.get<int64_t>();
  if (json.is_number_float()) return json.get<double>();
  if (json.is_array()) {
    std::vector<Value> items;
    items.reserve(json.size());
    for (const OrderedJson& item : json) items.push_back(convert(item, depth_around(depth)));
    return Value::list(std::move(items));
  }
  if (!json.is_object()) return None{};
  std::vector<Entry> entries;
  entries.reserve(json.size());
  for (const auto& [key, value] : json.get_ref<const OrderedJson::object_t&>()) {
    entries.push_back({String(key, Origin::caller), convert(value, depth_around(depth))});
  }
  return Value::dict(std::move(entries));
}

}  // namespace

Value from_json(const OrderedJson& json) {
  return convert(json, 0);
}

}  // namespace scoria::jinja
