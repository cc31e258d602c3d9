#include "text/grammar/schema_document.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

namespace scoria::grammar {
namespace {

constexpr size_t kMaxSchemaBytes = size_t{1} << 20;
constexpr int kMaxLogicDepth = 64;
constexpr size_t kMaxCases = 16'384;

struct Keyword {
  enum class Takes : uint8_t {
    anything,
    text,
    flag,
    number,
    bound,
    count,
    list,
    names,
    schema,
    items,
    schemas,
    table,
    nothing
  };

  Takes takes;
  int speaks_of = 0;  // types
};
using Takes = Keyword::Takes;

// Any other is an annotation.
const Keyword* keyword_named(std::string_view name) {
  constexpr int kNumber = kInteger | kFraction;
  static const std::map<std::string_view, Keyword> keywords{
      {"$ref", {Takes::text}},
      {"allOf", {Takes::schemas}},
      {"anyOf", {Takes::schemas}},
      {"oneOf", {Takes::schemas}},
      {"not", {Takes::schema}},
      {"type", {Takes::anything}},
      {"const", {Takes::anything}},
      {"enum", {Takes::list}},
      {"minimum", {Takes::number, kNumber}},
      {"maximum", {Takes::number, kNumber}},
      {"exclusiveMinimum", {Takes::bound, kNumber}},
      {"exclusiveMaximum", {Takes::bound, kNumber}},
      {"multipleOf", {Takes::number, kNumber}},
      {"minLength", {Takes::count, kString}},
      {"maxLength", {Takes::count, kString}},
      {"pattern", {Takes::text, kString}},
      {"format", {Takes::text, kString}},
      {"items", {Takes::items, kArray}},
      {"prefixItems", {Takes::schemas, kArray}},
      {"additionalItems", {Takes::schema, kArray}},
      {"minItems", {Takes::count, kArray}},
      {"maxItems", {Takes::count, kArray}},
      {"uniqueItems", {Takes::flag, kArray}},
      {"properties", {Takes::table, kObject}},
      {"patternProperties", {Takes::table, kObject}},
      {"additionalProperties", {Takes::schema, kObject}},
      {"propertyNames", {Takes::schema, kObject}},
      {"required", {Takes::names, kObject}},
      {"minProperties", {Takes::count, kObject}},
      {"maxProperties", {Takes::count, kObject}},
      {"if", {Takes::nothing}},
      {"contains", {Takes::nothing}},
      {"dependencies", {Takes::nothing}},
      {"dependentRequired", {Takes::nothing}},
      {"dependentSchemas", {Takes::nothing}},
      {"unevaluatedItems", {Takes::nothing}},
      {"unevaluatedProperties", {Takes::nothing}},
      {"$dynamicRef", {Takes::nothing}},
      {"$recursiveRef", {Takes::nothing}},
  };
  const auto found = keywords.find(name);
  return found == keywords.end() ? nullptr : &found->second;
}

bool is_schema(const OrderedJson& json) {
  return json.is_object() || json.is_boolean();
}

int type_of(const OrderedJson& value) {
  if (value.is_number()) return std::fmod(value.get<double>(), 1) == 0 ? kInteger : kFraction;
  if (value.is_structured()) return value.is_array() ? kArray : kObject;
  return value.is_string() ? kString : value.is_boolean() ? kBoolean : kNull;
}

// What was expected, or null if `value` is that.
const char* mismatch(Takes takes, const OrderedJson& value) {
  const auto unless = [](bool holds, const char* expected) { return holds ? nullptr : expected; };
  const auto has_schemas = [&] { return std::all_of(value.begin(), value.end(), is_schema); };
  switch (takes) {
    case Takes::text: return unless(value.is_string(), "a string");
    case Takes::flag: return unless(value.is_boolean(), "true or false");
    case Takes::number: return unless(value.is_number(), "a number");
    case Takes::bound: return unless(value.is_number() || value.is_boolean(), "a number");
    case Takes::count: return unless(type_of(value) == kInteger && value.get<double>() >= 0, "a count");
    case Takes::list: return unless(value.is_array(), "a list");
    case Takes::names:
      return unless(value.is_array() && std::all_of(value.begin(), value.end(),
                                                    [](const auto& name) { return name.is_string(); }),
                    "a list of names");
    case Takes::schema: return unless(is_schema(value), "a schema");
    case Takes::items: return unless(is_schema(value) || (value.is_array() && has_schemas()), "a schema");
    case Takes::schemas: return unless(value.is_array() && has_schemas(), "a list of schemas");
    case Takes::table: return unless(value.is_object() && has_schemas(), "an object of schemas");
    default: return nullptr;
  }
}

// Only errors need a path, so it is searched for and not carried along.
bool find_path(const OrderedJson& from, const OrderedJson& target, std::string& path) {
  if (&from == &target) return true;
  if (!from.is_structured()) return false;
  for (const auto& entry : from.items()) {
    if (!find_path(entry.value(), target, path)) continue;
    path.insert(0, "/" + entry.key());
    return true;
  }
  return false;
}

// One part of a JSON pointer in a URI's fragment.
std::string unescaped(std::string_view part) {
  std::string key;
  for (size_t i = 0; i < part.size(); ++i) {
    const std::string_view escape = part.substr(i, 3);
    uint8_t byte = 0;
    if (escape.starts_with("~0") || escape.starts_with("~1")) {
      key += part[++i] == '0' ? '~' : '/';
    } else if (escape[0] == '%' &&
               std::from_chars(escape.data() + 1, escape.data() + escape.size(), byte, 16).ptr -
                       escape.data() ==
                   3) {
      key += static_cast<char>(byte);
      i += 2;
    } else {
      key += part[i];
    }
  }
  return key;
}

bool is_required(const Case& object, const std::string& name) {
  return std::ranges::any_of(object.schemas, [&](const OrderedJson* schema) {
    const OrderedJson* names = find_keyword(*schema, "required");
    return names != nullptr && std::any_of(names->begin(), names->end(), [&](const OrderedJson& listed) {
             return listed.get_ref<const std::string&>() == name;
           });
  });
}

bool are_disjoint(const Case& a, const Case& b) {
  return (a.types & b.types) == 0 ||
         (a.value != nullptr && b.value != nullptr && a.value->is_primitive() && *a.value != *b.value);
}

OrderedJson parse_schema(std::string_view json) {
  if (json.size() > kMaxSchemaBytes) {
    fail(ErrorKind::invalid_argument, "it has {} bytes; the limit is {}", json.size(), kMaxSchemaBytes);
  }
  OrderedJson root = parse_ordered_json(json, "it", ErrorKind::invalid_argument);
  if (!is_schema(root))
    fail(ErrorKind::invalid_argument, "it is a JSON {}; expected an object", root.type_name());
  return root;
}

}  // namespace

const OrderedJson* find_keyword(const OrderedJson& schema, std::string_view keyword) {
  if (!schema.is_object()) return nullptr;
  for (const auto& [key, value] : schema.get_ref<const OrderedJson::object_t&>()) {
    if (key == keyword) return &value;
  }
  return nullptr;
}

int Case::types_to_write() const {
  if (types != kAllTypes) return types & safe_types;
  int spoken_of = 0;
  for (const OrderedJson* schema : schemas) {
    for (const auto& entry : schema->items()) {
      if (const Keyword* keyword = keyword_named(entry.key())) spoken_of |= keyword->speaks_of;
    }
  }
  return (spoken_of != 0 ? spoken_of : kAllTypes) & safe_types;
}

SchemaDocument::SchemaDocument(std::string_view json, Strictness strictness, Patterns& patterns,
                               Budget& budget)
    : root_(parse_schema(json)),
      is_strict_(strictness == Strictness::strict),
      patterns_(patterns),
      budget_(budget) {}

void SchemaDocument::refuse(const OrderedJson& schema, std::string_view keyword, std::string_view why) const {
  std::string path;
  find_path(root_, schema, path);
  fail(ErrorKind::invalid_argument, "'{}' at {}: {}", keyword, printable("#" + path), why);
}

void SchemaDocument::check_keywords(const OrderedJson& schema) const {
  for (const auto& [name, value] : schema.get_ref<const OrderedJson::object_t&>()) {
    const Keyword* keyword = keyword_named(name);
    if (keyword == nullptr) continue;
    budget_.spend(static_cast<int64_t>(value.size()));
    if (keyword->takes == Takes::nothing && is_strict_) refuse(schema, name, "this keyword is not supported");
    if (const char* expected = mismatch(keyword->takes, value))
      refuse(schema, name, formatted("expected {}", expected));
  }
}

int SchemaDocument::stated_types(const OrderedJson& schema) const {
  static const std::map<std::string_view, int> names{
      {"null", kNull},     {"boolean", kBoolean}, {"integer", kInteger}, {"number", kInteger | kFraction},
      {"string", kString}, {"array", kArray},     {"object", kObject}};
  const OrderedJson* stated = find_keyword(schema, "type");
  if (stated == nullptr) return kAllTypes;
  // OpenAPI's word, which validators of JSON Schema ignore.
  const OrderedJson* nullable = is_strict_ ? nullptr : find_keyword(schema, "nullable");
  int types = nullable != nullptr && *nullable == true ? kNull : 0;
  for (const OrderedJson& name : stated->is_array()
                                     ? std::span(stated->get_ref<const OrderedJson::array_t&>())
                                     : std::span(stated, 1)) {
    const auto found = name.is_string() ? names.find(name.get_ref<const std::string&>()) : names.end();
    if (found == names.end())
      refuse(
          schema, "type",
          formatted("{} is not a type", printable(name.is_string() ? name.get<std::string>() : name.dump())));
    types |= found->second;
  }
  return types;
}

const OrderedJson& SchemaDocument::resolve(const OrderedJson& schema) {
  const std::string& reference = find_keyword(schema, "$ref")->get_ref<const std::string&>();
  const OrderedJson* target = reference == "#" || reference.starts_with("#/") ? &root_ : nullptr;
  for (size_t slash = 1; target != nullptr && slash < reference.size();) {
    const size_t end = std::min(reference.find('/', slash + 1), reference.size());
    const std::string key = unescaped(std::string_view(reference).substr(slash + 1, end - slash - 1));
    budget_.spend(1 + static_cast<int64_t>(target->size() + key.size()) / 8);
    size_t index = target->size();
    std::from_chars(key.data(), key.data() + key.size(), index);
    target = target->is_array() && index < target->size() ? &(*target)[index] : find_keyword(*target, key);
    slash = end;
  }
  if (target == nullptr || !is_schema(*target)) {
    refuse(schema, "$ref", formatted("{} is not a path to a schema in this document", printable(reference)));
  }
  return *target;
}

const OrderedJson& SchemaDocument::without_aliases(const OrderedJson& schema) {
  const OrderedJson* current = &schema;
  for (int depth = 0; depth < kMaxLogicDepth; ++depth) {
    const OrderedJson* reference = find_keyword(*current, "$ref");
    if (reference == nullptr || !reference->is_string()) break;
    budget_.spend(static_cast<int64_t>(current->size()));
    const auto& entries = current->get_ref<const OrderedJson::object_t&>();
    if (std::ranges::count_if(entries,
                              [](const auto& entry) { return keyword_named(entry.first) != nullptr; }) > 1)
      break;
    current = &resolve(*current);
  }
  return *current;
}

std::vector<Case> SchemaDocument::cases_of(const Conditions& conditions) {
  return cases_of(conditions, 0);
}

std::vector<Case> SchemaDocument::cases_of(const Conditions& conditions, int depth) {
  std::vector<Case> cases(1);
  for (const auto& [json, is_value] : conditions) {
    is_value ? narrow_to_values(cases, {json, 1}) : narrow(cases, *json, depth);
  }
  return cases;
}

void SchemaDocument::narrow(std::vector<Case>& cases, const OrderedJson& schema, int depth) {
  if (schema.is_boolean()) return cases.resize(schema.get<bool>() ? cases.size() : 0);
  if (cases.empty()) return;
  if (depth > kMaxLogicDepth) {
    refuse(schema, "$ref",
           formatted("references and combinations form a loop, or nest deeper than {}", kMaxLogicDepth));
  }
  budget_.spend(static_cast<int64_t>(4 + schema.size()));
  check_keywords(schema);
  if (const OrderedJson* negated = find_keyword(schema, "not")) {
    if (*negated == true || (negated->is_object() && negated->empty()))
      return cases.clear();  // Zod's "never"
    if (*negated != false && is_strict_) refuse(schema, "not", "this keyword is not supported");
  }

  const int types = stated_types(schema);
  for (Case& one : cases) {
    budget_.spend(1 + std::ssize(one.schemas));
    one.types &= types;
    if (std::ranges::find(one.schemas, &schema) == one.schemas.end()) one.schemas.push_back(&schema);
  }
  std::erase_if(cases, [](const Case& one) { return one.types == 0; });

  if (const OrderedJson* value = find_keyword(schema, "const")) narrow_to_values(cases, {value, 1});
  if (const OrderedJson* values = find_keyword(schema, "enum")) {
    blaming(schema, "enum", [&] { narrow_to_values(cases, values->get_ref<const OrderedJson::array_t&>()); });
  }
  if (find_keyword(schema, "$ref") != nullptr) narrow(cases, resolve(schema), depth + 1);
  if (const OrderedJson* parts = find_keyword(schema, "allOf")) {
    for (const OrderedJson& part : *parts) narrow(cases, part, depth + 1);
  }
  for (const char* keyword : {"anyOf", "oneOf"}) {
    if (find_keyword(schema, keyword) != nullptr) narrow_to_branches(cases, schema, keyword, depth + 1);
  }
}

void SchemaDocument::narrow_to_values(std::vector<Case>& cases, std::span<const OrderedJson> values) {
  std::vector<Case> narrowed;
  for (const Case& one : cases) {
    for (const OrderedJson& value : values) {
      budget_.spend(static_cast<int64_t>(1 + value.size()));
      if ((one.types & type_of(value)) == 0 || (one.value != nullptr && *one.value != value)) continue;
      if (narrowed.size() == kMaxCases)
        fail(ErrorKind::invalid_argument, "it makes more than the limit of {} alternatives", kMaxCases);
      budget_.spend(4 + std::ssize(one.schemas));
      narrowed.push_back({one.schemas, &value, type_of(value), one.safe_types, one.tags});
    }
  }
  cases = std::move(narrowed);
}

void SchemaDocument::narrow_to_branches(std::vector<Case>& cases, const OrderedJson& schema,
                                        const char* keyword, int depth) {
  const bool must_be_exclusive = is_strict_ && keyword == std::string_view("oneOf");
  std::vector<Case> narrowed;
  for (const Case& one : cases) {
    const size_t first = narrowed.size();
    for (const OrderedJson& branch : *find_keyword(schema, keyword)) {
      budget_.spend(4 + std::ssize(one.schemas));
      std::vector<Case> added{one};
      narrow(added, branch, depth);
      for (size_t earlier = first; must_be_exclusive && earlier < narrowed.size(); ++earlier) {
        for (Case& later : added) {
          if (excludes(later, narrowed[earlier], depth) && excludes(narrowed[earlier], later, depth))
            continue;
          refuse(schema, keyword,
                 "a value may fit two branches; give them different types or a constant tag, or use anyOf");
        }
      }
      std::ranges::move(added, std::back_inserter(narrowed));
      if (narrowed.size() > kMaxCases)
        refuse(schema, keyword, formatted("it makes more than the limit of {} alternatives", kMaxCases));
    }
  }
  cases = std::move(narrowed);
}

// Whether nothing that is written for one case fits the other, if need be by always writing an optional tag.
bool SchemaDocument::excludes(Case& written, const Case& other, int depth) {
  budget_.spend(1);
  written.safe_types = written.types_to_write();
  const int shared_types = written.safe_types & other.types;
  if (shared_types == 0 || are_disjoint(written, other)) return true;
  if (shared_types != kObject) return false;

  for (const bool may_add_tag : {false, true}) {
    for (const OrderedJson* schema : written.schemas) {
      const OrderedJson* properties = find_keyword(*schema, "properties");
      if (properties == nullptr) continue;
      for (const auto& [name, unused] : properties->get_ref<const OrderedJson::object_t&>()) {
        const bool is_always_written =
            is_required(written, name) || std::ranges::count(written.tags, name) > 0;
        if (is_always_written == may_add_tag) continue;
        const std::vector<Case> ours = cases_of(conditions_on_property(written, name), depth + 1);
        const std::vector<Case> theirs = cases_of(conditions_on_property(other, name), depth + 1);
        budget_.spend(std::ssize(ours) * std::ssize(theirs));
        const auto fits_none_of_theirs = [&](const Case& a) {
          return std::ranges::all_of(theirs, [&](const Case& b) { return are_disjoint(a, b); });
        };
        if (ours.empty() || !std::ranges::all_of(ours, fits_none_of_theirs)) continue;
        if (may_add_tag) written.tags.push_back(name);
        return true;
      }
    }
  }
  return false;
}

Conditions SchemaDocument::conditions_on_property(const Case& object, const std::string& name) {
  Conditions conditions;
  for (const OrderedJson* schema : object.schemas) {
    const size_t before = conditions.size();
    budget_.spend(1 + static_cast<int64_t>(schema->size()) / 8);
    if (const OrderedJson* properties = find_keyword(*schema, "properties")) {
      budget_.spend(static_cast<int64_t>(properties->size()) / 8);
      if (const OrderedJson* declared = find_keyword(*properties, name)) conditions.push_back({declared});
    }
    const OrderedJson* patterned = find_keyword(*schema, "patternProperties");
    if (patterned != nullptr && !is_strict_) continue;
    if (patterned != nullptr) {
      for (const auto& entry : patterned->items()) {
        const auto matches = [&] { return patterns_.matches({{entry.key()}}, name); };
        if (blaming(*schema, "patternProperties", matches)) conditions.push_back({&entry.value()});
      }
    }
    const OrderedJson* additional = find_keyword(*schema, "additionalProperties");
    if (additional != nullptr && conditions.size() == before) conditions.push_back({additional});
  }
  return conditions;
}

}  // namespace scoria::grammar
