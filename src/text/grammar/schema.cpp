#include "text/grammar/schema.h"

#include <algorithm>
#include <map>
#include <set>

#include "text/grammar/formats.h"
#include "text/grammar/grammar.h"
#include "text/grammar/pattern_syntax.h"
#include "text/grammar/schema_ambiguity.h"
#include "text/grammar/schema_document.h"
#include "text/grammar/schema_pruning.h"

namespace scoria::grammar {
namespace {

long double number_of(const OrderedJson& json) {
  if (json.is_number_unsigned()) return json.get<uint64_t>();
  return json.is_number_integer() ? static_cast<long double>(json.get<int64_t>()) : json.get<double>();
}

// Calls `use(schema, value)` wherever the case has the keyword.
template <typename Use>
void for_keyword(const Case& one, std::string_view keyword, const Use& use) {
  for (const OrderedJson* schema : one.schemas) {
    if (const OrderedJson* value = find_keyword(*schema, keyword)) use(*schema, *value);
  }
}

const OrderedJson* schema_with(const Case& one, std::string_view keyword) {
  const auto found = std::ranges::find_if(
      one.schemas, [&](const auto* schema) { return find_keyword(*schema, keyword) != nullptr; });
  return found == one.schemas.end() ? nullptr : *found;
}

CountRange counts(const Case& one, std::string_view min_keyword, std::string_view max_keyword) {
  const auto count = [](const OrderedJson& value) {
    return static_cast<int64_t>(std::min<long double>(number_of(value), CountRange::kUnbounded));
  };
  CountRange range;
  for_keyword(one, min_keyword, [&](auto&, auto& value) { range.min = std::max(range.min, count(value)); });
  for_keyword(one, max_keyword, [&](auto&, auto& value) { range.max = std::min(range.max, count(value)); });
  return range;
}

// `inward` is 1 for a lower bound and -1 for an upper one.
NumberShape::Bound tightest_bound(const Case& one, std::string_view keyword,
                                  std::string_view exclusive_keyword, NumberShape::Bound bound, int inward) {
  const auto tighten = [&](long double value, bool is_exclusive) {
    if (inward * value > inward * bound.value || (value == bound.value && is_exclusive))
      bound = {value, is_exclusive};
  };
  for_keyword(one, keyword, [&](const OrderedJson& schema, const OrderedJson& value) {
    const OrderedJson* flag = find_keyword(schema, exclusive_keyword);  // as in draft 4
    tighten(number_of(value), flag != nullptr && *flag == true);
  });
  for_keyword(one, exclusive_keyword, [&](auto&, const OrderedJson& value) {
    if (value.is_number()) tighten(number_of(value), true);
  });
  return bound;
}

class Reader {
 public:
  Reader(std::string_view json, Strictness strictness, Patterns& patterns, Budget& budget)
      : document_(json, strictness, patterns, budget), patterns_(patterns), budget_(budget) {}

  Schema read() {
    node_for({{&document_.root()}});
    Schema schema;
    // Reading a node asks for those of its parts, so a recursive schema needs no recursion here.
    while (schema.nodes.size() < conditions_.size())
      schema.nodes.push_back(shapes_of(*conditions_[schema.nodes.size()]));
    if (const auto found = nodes_.find({}); found != nodes_.end()) schema.anything = found->second;
    return schema;
  }

 private:
  NodeId node_for(const Conditions& given) {
    Conditions conditions;
    for (Condition condition : given) {
      if (!condition.is_value) condition.json = &document_.without_aliases(*condition.json);
      const OrderedJson& json = *condition.json;
      const bool says_nothing = !condition.is_value && (json.is_boolean() ? json.get<bool>() : json.empty());
      if (!says_nothing && std::ranges::find(conditions, condition) == conditions.end())
        conditions.push_back(condition);
    }
    budget_.spend(16 + std::ssize(given) * std::ssize(given));
    const auto [entry, is_new] =
        nodes_.try_emplace(std::move(conditions), static_cast<NodeId>(nodes_.size()));
    if (is_new) conditions_.push_back(&entry->first);
    return entry->second;
  }

  std::vector<Shape> shapes_of(const Conditions& conditions) {
    std::vector<Shape> shapes;
    std::set<Constant> constants;
    for (const Case& one : document_.cases_of(conditions)) {
      for (const OrderedJson* schema : one.schemas) budget_.spend(static_cast<int64_t>(4 + schema->size()));
      const int types = one.types_to_write();
      if (types != 0 && one.value != nullptr && one.value->is_primitive()) {
        if (fits_its_value(one)) constants.insert(constant_of(*one.value));
        continue;
      }
      if ((types & kNull) != 0) constants.insert({Constant::Kind::null, "null"});
      if ((types & kBoolean) != 0)
        constants.insert({{Constant::Kind::boolean, "true"}, {Constant::Kind::boolean, "false"}});
      if ((types & kInteger) != 0) shapes.emplace_back(number_shape(one));
      if ((types & kString) != 0) shapes.emplace_back(text_shape(one));
      if ((types & kArray) != 0) shapes.emplace_back(array_shape(one));
      if ((types & kObject) != 0) shapes.emplace_back(object_shape(one));
    }
    shapes.insert(shapes.end(), constants.begin(), constants.end());
    return shapes;
  }

  static Constant constant_of(const OrderedJson& value) {
    if (value.is_string()) return {Constant::Kind::string, value.get<std::string>()};
    if (!value.is_number())
      return {value.is_null() ? Constant::Kind::null : Constant::Kind::boolean, value.dump()};
    std::string text = value.dump();
    if (text.ends_with(".0")) text.resize(text.size() - 2);  // so that equal numbers are one constant
    return {Constant::Kind::number, text};
  }

  bool fits_its_value(const Case& one) {
    if (one.value->is_number()) return number_shape(one).contains(number_of(*one.value));
    return !one.value->is_string() ||
           patterns_.matches(text_shape(one), one.value->get_ref<const std::string&>());
  }

  NumberShape number_shape(const Case& one) {
    NumberShape shape{.is_integer = (one.types & kFraction) == 0};
    shape.low = tightest_bound(one, "minimum", "exclusiveMinimum", shape.low, 1);
    shape.high = tightest_bound(one, "maximum", "exclusiveMaximum", shape.high, -1);
    if (!document_.is_strict()) return shape;
    for_keyword(one, "multipleOf", [&](const OrderedJson& schema, const OrderedJson& value) {
      if (value.get<double>() <= 0) document_.refuse(schema, "multipleOf", "expected a number above 0");
      document_.blaming(schema, "multipleOf", [&] { shape.require_multiple_of(value.get<double>()); });
    });
    if (const OrderedJson* schema = schema_with(one, "multipleOf");
        schema != nullptr && one.value == nullptr) {
      document_.blaming(*schema, "multipleOf", [&] { patterns_.automaton(shape); });
    }
    return shape;
  }

  TextShape text_shape(const Case& one) {
    TextShape shape{.length = counts(one, "minLength", "maxLength")};
    if (!document_.is_strict()) return shape;
    const auto add = [&](const TextShape& part) {
      shape.patterns.insert(shape.patterns.end(), part.patterns.begin(), part.patterns.end());
      shape.length = {std::max(shape.length.min, part.length.min),
                      std::min(shape.length.max, part.length.max)};
      for (const std::string& pattern : shape.patterns) budget_.spend(std::ssize(pattern) / 8);
      // Compiled now, while an error can still name its keyword.
      patterns_.automaton(shape.patterns);
      if (one.value == nullptr) patterns_.is_satisfiable(shape);
    };
    for_keyword(one, "format", [&](const OrderedJson& schema, const OrderedJson& value) {
      const auto& name = value.get_ref<const std::string&>();
      const std::optional<TextShape> format = format_shape(name);
      if (!format) document_.refuse(schema, "format", formatted("{} is not supported", printable(name)));
      document_.blaming(schema, "format", [&] { add(*format); });
    });
    for_keyword(one, "pattern", [&](const OrderedJson& schema, const OrderedJson& value) {
      document_.blaming(schema, "pattern",
                        [&] { add(shape_of_pattern(value.get_ref<const std::string&>(), budget_)); });
    });
    return shape;
  }

  // Before draft 2020-12, a list of "items" was the prefix, and "additionalItems" the rest.
  static const OrderedJson* first_items_of(const OrderedJson& schema) {
    const OrderedJson* items = find_keyword(schema, "items");
    return items != nullptr && items->is_array() ? items : find_keyword(schema, "prefixItems");
  }

  static Conditions conditions_on_item(const Case& array, size_t index) {
    Conditions conditions;
    for (const OrderedJson* schema : array.schemas) {
      const OrderedJson* first = first_items_of(*schema);
      const OrderedJson* rest = find_keyword(*schema, "items");
      if (rest != nullptr && rest == first) rest = find_keyword(*schema, "additionalItems");
      const OrderedJson* item = first != nullptr && index < first->size() ? &(*first)[index] : rest;
      if (item != nullptr) conditions.push_back({item});
    }
    if (array.value != nullptr) conditions.push_back({&(*array.value)[index], true});
    return conditions;
  }

  ArrayShape array_shape(const Case& one) {
    ArrayShape shape{.length = counts(one, "minItems", "maxItems")};
    int64_t listed = 0;
    if (one.value != nullptr) {
      listed = std::ssize(*one.value);
      shape.length = {std::max(shape.length.min, listed), std::min(shape.length.max, listed)};
    }
    for (const OrderedJson* schema : one.schemas) {
      if (const OrderedJson* first = first_items_of(*schema))
        listed = std::max<int64_t>(listed, std::ssize(*first));
    }
    listed = std::min(listed, shape.length.max);
    for (int i = 0; i < listed; ++i) shape.first_items.push_back(node_for(conditions_on_item(one, i)));
    if (shape.length.max > listed) shape.other_items = node_for(conditions_on_item(one, listed));

    for_keyword(one, "uniqueItems", [&](const OrderedJson& schema, const OrderedJson& is_unique) {
      if (is_unique == false || shape.length.max <= 1 || !document_.is_strict()) return;
      const auto is_constant = [](const Case& item) {
        return item.value != nullptr ? item.value->is_primitive() : (item.types & ~(kNull | kBoolean)) == 0;
      };
      const std::vector<Case> items =
          listed > 0 ? std::vector<Case>(1) : document_.cases_of(conditions_on_item(one, 0));
      // A case without a value stands for up to three.
      const auto open_cases = std::ranges::count(items, nullptr, &Case::value);
      if (items.size() + 2 * open_cases > Grammar::kMaxClaims || !std::ranges::all_of(items, is_constant)) {
        document_.refuse(schema, "uniqueItems",
                         formatted("it needs items from an enum of at most {} values", Grammar::kMaxClaims));
      }
      shape.is_unique = true;
    });
    return shape;
  }

  static Conditions conditions_on_names(const Case& object) {
    Conditions conditions;
    for_keyword(object, "propertyNames",
                [&](auto&, const OrderedJson& names) { conditions.push_back({&names}); });
    return conditions;
  }

  bool admits_name(const Case& object, const std::string& name) {
    Conditions conditions = conditions_on_names(object);
    if (conditions.empty()) return true;
    conditions.insert(conditions.begin(), {&document_.keep(name), true});
    return std::ranges::any_of(document_.cases_of(conditions),
                               [&](const Case& one) { return fits_its_value(one); });
  }

  // Declared names in their order, and then those that only other keywords mention.
  static std::vector<std::string> names_of(const Case& object, const std::vector<Case>& name_cases,
                                           std::set<std::string>& required) {
    std::vector<std::string> names;
    std::set<std::string> seen;
    const auto add = [&](const std::string& name, bool is_required) {
      if (seen.insert(name).second) names.push_back(name);
      if (is_required) required.insert(name);
    };
    for_keyword(object, "properties", [&](auto&, const OrderedJson& properties) {
      for (const auto& entry : properties.items()) add(entry.key(), false);
    });
    for (const Case& one : name_cases) {
      if (one.value != nullptr && one.value->is_string()) add(one.value->get<std::string>(), false);
    }
    for_keyword(object, "required", [&](auto&, const OrderedJson& listed) {
      for (const OrderedJson& name : listed) add(name.get<std::string>(), true);
    });
    if (object.value != nullptr) {
      for (const auto& entry : object.value->items()) add(entry.key(), true);
    }
    required.insert(object.tags.begin(), object.tags.end());
    return names;
  }

  ObjectShape object_shape(const Case& one) {
    const std::vector<Case> name_cases = document_.cases_of(conditions_on_names(one));
    std::set<std::string> required;
    ObjectShape shape;
    for (const std::string& name : names_of(one, name_cases, required)) {
      Conditions conditions = document_.conditions_on_property(one, name);
      const OrderedJson* value = one.value != nullptr ? find_keyword(*one.value, name) : nullptr;
      if (value != nullptr) conditions.push_back({value, true});
      if ((one.value != nullptr && value == nullptr) || !admits_name(one, name)) conditions = {{&never_}};
      shape.properties.push_back({name, node_for(conditions), required.contains(name)});
    }
    if (one.value == nullptr) add_extras(one, name_cases, shape);
    if (document_.is_strict()) limit_properties(one, std::ssize(required), shape);
    return shape;
  }

  void add_extras(const Case& one, const std::vector<Case>& name_cases, ObjectShape& shape) {
    // A model invents no properties beside the declared ones, unless the schema invites them.
    bool is_invited =
        schema_with(one, "properties") == nullptr || (!document_.is_strict() && shape.properties.empty());
    Conditions conditions;
    std::vector<std::string> key_patterns;
    for (const OrderedJson* schema : one.schemas) {
      const OrderedJson* patterned = find_keyword(*schema, "patternProperties");
      const OrderedJson* values = find_keyword(*schema, "additionalProperties");
      if (patterned != nullptr && !patterned->empty()) {
        if (patterned->size() > 1 && document_.is_strict())
          document_.refuse(*schema, "patternProperties", "only one pattern is supported");
        values = patterned->size() > 1 ? &always_ : &patterned->front();
        if (document_.is_strict()) {
          key_patterns.push_back(patterned->begin().key());
          document_.blaming(*schema, "patternProperties", [&] { patterns_.automaton(key_patterns); });
        }
      }
      if (values == nullptr) continue;
      if (*values == false) return;
      conditions.push_back({values});
      is_invited = true;
    }
    if (!is_invited) return;

    std::string declared;
    for (const auto& property : shape.properties) declared += "|" + escape_pattern(property.name);
    if (!declared.empty()) key_patterns.push_back("^(?!(" + declared.substr(1) + ")$)");
    for (const Case& name : name_cases) {
      if (name.value != nullptr || (name.types & kString) == 0) continue;
      TextShape& keys = shape.extra_keys.emplace_back(text_shape(name));
      keys.patterns.insert(keys.patterns.end(), key_patterns.begin(), key_patterns.end());
    }
    shape.extra_value = node_for(conditions);
  }

  // A model could meet a minimum by repeating a key, so only the first property can be demanded.
  void limit_properties(const Case& one, int64_t required, ObjectShape& shape) {
    const CountRange range = counts(one, "minProperties", "maxProperties");
    shape.may_be_empty = range.min == 0;
    if (range.min > std::max<int64_t>(required, 1)) {
      document_.refuse(*schema_with(one, "minProperties"), "minProperties",
                       "expected 1, or no more than are required");
    }
    if (range.max == CountRange::kUnbounded) return;
    shape.max_extras = range.max - std::ssize(shape.properties);
    if (shape.max_extras < 0) {
      document_.refuse(*schema_with(one, "maxProperties"), "maxProperties",
                       "expected no fewer than are declared");
    }
    if (shape.max_extras == 0) shape.extra_keys.clear();
  }

  SchemaDocument document_;
  Patterns& patterns_;
  Budget& budget_;
  const OrderedJson always_ = true;
  const OrderedJson never_ = false;
  std::map<Conditions, NodeId> nodes_;
  std::vector<const Conditions*> conditions_;  // by node
};

}  // namespace

Schema read_schema(std::string_view json, Strictness strictness, Patterns& patterns, Budget& budget) {
  Schema schema = Reader(json, strictness, patterns, budget).read();
  remove_impossible_shapes(schema, patterns, budget);
  if (schema.nodes[Schema::kRoot].empty()) fail(ErrorKind::invalid_argument, "no value fits it");
  limit_ambiguity(schema, budget);
  return schema;
}

std::string json_string(std::string_view text) {
  return OrderedJson(text).dump(-1, ' ', false, OrderedJson::error_handler_t::replace);
}

}  // namespace scoria::grammar
