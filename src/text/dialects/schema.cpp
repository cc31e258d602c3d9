#include "text/dialects/schema.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <unordered_set>

#include "text/dialects/literal_reader.h"

namespace scoria::dialects {
namespace {

using Kind = Literal::Kind;

// Follows a reference such as "#/$defs/Point". Null for one that leads elsewhere or nowhere.
const Literal* resolve(std::string_view reference, const Literal& root) {
  Cursor cursor(reference, true);
  const Literal* target = cursor.take("#") ? &root : nullptr;
  while (target != nullptr && cursor.take("/")) {
    std::string key;
    while (!cursor.at_end() && !cursor.sees("/")) {
      key += cursor.take("~1") ? '/' : cursor.take("~0") ? '~' : cursor.next();
    }
    target = target->find(key);
  }
  return cursor.at_end() ? target : nullptr;
}

bool is_whole(const Literal& number) {
  return std::fmod(std::strtod(number.text.c_str(), nullptr), 1.0) == 0;
}

bool has_type(const Literal& value, std::string_view type) {
  switch (value.kind) {
    case Kind::null: return type == "null";
    case Kind::boolean: return type == "boolean";
    case Kind::number: return type == "number" || (type == "integer" && is_whole(value));
    case Kind::array: return type == "array";
    case Kind::object: return type == "object";
    default: return type == "string";
  }
}

// The value of a keyword that holds one item or a list of them.
std::span<const Literal> one_or_many(const Literal* value) {
  if (value == nullptr) return {};
  return value->is_array() ? std::span(value->items) : std::span(value, 1);
}

// The kinds of value that a parameter allows, over all its branches.
class Allowed {
 public:
  void add(const Literal& branch) {
    const size_t listed = values_.size();
    for (const Literal& value : one_or_many(branch.find("enum"))) values_.push_back(&value);
    if (const Literal* value = branch.find("const")) values_.push_back(value);
    if (values_.size() == listed) {
      for (const Literal& type : one_or_many(branch.find("type"))) types_.emplace_back(type.text);
    }
    const Literal* nullable = branch.find("nullable");
    if (nullable != nullptr && nullable->text == "true") types_.emplace_back("null");
  }

  bool lists_string(std::string_view text) const {
    return std::ranges::any_of(values_, [&](const Literal* v) { return v->is_string() && v->text == text; });
  }
  bool takes(const Literal& value) const {
    return (types_.empty() && values_.empty()) ||
           std::ranges::any_of(types_, [&](std::string_view type) { return has_type(value, type); }) ||
           std::ranges::any_of(values_, [&](const Literal* listed) { return listed->kind == value.kind; });
  }

 private:
  std::vector<std::string_view> types_;
  std::vector<const Literal*> values_;
};

Allowed allowed_for(std::string_view name, std::span<const Literal* const> objects, const Literal& root) {
  Allowed allowed;
  for (const Literal* object : objects) {
    const Literal* properties = object->find("properties");
    const Literal* schema = properties != nullptr ? properties->find(name) : nullptr;
    if (schema == nullptr) schema = object->find("additionalProperties");
    if (schema == nullptr) continue;
    for (const Literal* branch : branches_of(*schema, root)) allowed.add(*branch);
  }
  return allowed;
}

Literal typed(std::string_view text, const Allowed& allowed) {
  Literal string = Literal::string(text);
  std::optional<ParsedLiteral> parsed = parse_literal(text);
  if (!parsed || parsed->value.is_string() || allowed.lists_string(text) || !allowed.takes(parsed->value)) {
    return string;
  }
  // Where a string would do as well, only the spelling that a template gives a value counts as that value.
  const bool is_constant = parsed->value.kind == Kind::null || parsed->value.kind == Kind::boolean;
  const bool is_exact = (parsed->is_json || is_constant) && trim_front(trim_back(text)) == text;
  return is_exact || !allowed.takes(string) ? std::move(parsed->value) : std::move(string);
}

}  // namespace

std::vector<const Literal*> branches_of(const Literal& schema, const Literal& root) {
  std::vector<const Literal*> branches{&schema};
  std::unordered_set<const Literal*> seen{&schema};
  const auto add = [&](const Literal* branch) {
    if (branch != nullptr && seen.insert(branch).second) branches.push_back(branch);
  };
  for (size_t done = 0; done < branches.size();) {
    const Literal& branch = *branches[done++];
    if (const Literal* reference = branch.find("$ref")) add(resolve(reference->text, root));
    for (const char* keyword : {"allOf", "anyOf", "oneOf"}) {
      for (const Literal& part : one_or_many(branch.find(keyword))) add(&part);
    }
  }
  return branches;
}

void apply_types(Literal& arguments, const Literal& parameters) {
  const std::vector<const Literal*> objects = branches_of(parameters, parameters);
  for (Literal& argument : arguments.items) {
    if (argument.kind != Kind::untyped) continue;
    Literal value = typed(argument.text, allowed_for(argument.key, objects, parameters));
    value.key = std::move(argument.key);
    argument = std::move(value);
  }
}

}  // namespace scoria::dialects
