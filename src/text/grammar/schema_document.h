// The logic of a schema: $ref, allOf, anyOf, oneOf, enum and const, multiplied out into cases.
#pragma once

#include <cstdint>
#include <deque>
#include <nlohmann/json.hpp>
#include <span>
#include <string>
#include <vector>

#include "base/json.h"
#include "text/grammar/schema.h"

namespace scoria::grammar {

// Something that a value must do: fit a schema, or equal a value.
struct Condition {
  const OrderedJson* json;
  bool is_value = false;

  auto operator<=>(const Condition&) const = default;
};
using Conditions = std::vector<Condition>;

// A set of types.
enum Types : uint8_t {
  kNull = 1,
  kBoolean = 2,
  kInteger = 4,
  kFraction = 8,
  kString = 16,
  kArray = 32,
  kObject = 64,
  kAllTypes = 127,
};

// One way to meet some conditions: the value fits the plain keywords of all of these schemas.
struct Case {
  std::vector<const OrderedJson*> schemas;
  const OrderedJson* value = nullptr;
  int types = kAllTypes;
  // What keeps the value out of the other branches of a oneOf.
  int safe_types = kAllTypes;
  std::vector<std::string> tags;  // optional properties that are always written

  // Where no type is stated, only those that the keywords speak of.
  int types_to_write() const;
};

// Null unless `schema` has it.
const OrderedJson* find_keyword(const OrderedJson& schema, std::string_view keyword);

class SchemaDocument {
 public:
  SchemaDocument(std::string_view json, Strictness strictness, Patterns& patterns, Budget& budget);

  bool is_strict() const { return is_strict_; }
  const OrderedJson& root() const { return root_; }
  // A copy that lasts as long as the document.
  const OrderedJson& keep(OrderedJson value) { return kept_.emplace_back(std::move(value)); }

  // In these, each keyword has a value of the right type.
  std::vector<Case> cases_of(const Conditions& conditions);
  Conditions conditions_on_property(const Case& object, const std::string& name);
  // Skips schemas that do nothing but refer to another.
  const OrderedJson& without_aliases(const OrderedJson& schema);

  [[noreturn]] void refuse(const OrderedJson& schema, std::string_view keyword, std::string_view why) const;
  // Names the keyword in any error of `action`.
  template <typename Action>
  auto blaming(const OrderedJson& schema, std::string_view keyword, const Action& action) const {
    try {
      return action();
    } catch (const Error& error) {
      refuse(schema, keyword, error.what());
    }
  }

 private:
  void check_keywords(const OrderedJson& schema) const;
  int stated_types(const OrderedJson& schema) const;
  const OrderedJson& resolve(const OrderedJson& schema);
  void narrow(std::vector<Case>& cases, const OrderedJson& schema, int depth);
  void narrow_to_values(std::vector<Case>& cases, std::span<const OrderedJson> values);
  void narrow_to_branches(std::vector<Case>& cases, const OrderedJson& schema, const char* keyword,
                          int depth);
  bool excludes(Case& written, const Case& other, int depth);
  std::vector<Case> cases_of(const Conditions& conditions, int depth);

  OrderedJson root_;
  bool is_strict_;
  Patterns& patterns_;
  Budget& budget_;
  std::deque<OrderedJson> kept_;
};

}  // namespace scoria::grammar
