// A JSON Schema, reduced to lists of the shapes that a value may have.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/grammar/numbers.h"
#include "text/grammar/patterns.h"

namespace scoria::grammar {

using NodeId = int;

struct Constant {
  enum class Kind : uint8_t { null, boolean, number, string };

  Kind kind;
  std::string text;  // a string's characters, and the JSON of the others

  auto operator<=>(const Constant&) const = default;
};

struct ArrayShape {
  std::vector<NodeId> first_items;
  std::optional<NodeId> other_items;
  CountRange length;
  bool is_unique = false;  // then it has only other items, and they are constants
};

struct ObjectShape {
  struct Property {
    std::string name;
    NodeId value;
    bool is_required;
  };

  std::vector<Property> properties;
  bool may_be_empty = true;
  // Further properties, unless there are no keys for them. The keys exclude the names above.
  std::vector<TextShape> extra_keys;
  NodeId extra_value = 0;
  int64_t max_extras = CountRange::kUnbounded;
};

using Shape = std::variant<Constant, NumberShape, TextShape, ArrayShape, ObjectShape>;

// Each shape that can be reached from the root has a value, and each such value fits the schema.
struct Schema {
  static constexpr NodeId kRoot = 0;

  std::vector<std::vector<Shape>> nodes;
  std::optional<NodeId> anything;  // the node without conditions
};

enum class Strictness : uint8_t {
  strict,
  // Keeps to types, properties, listed values and bounds, and passes over all other keywords.
  lenient,
};

// Throws `invalid_argument` with the keyword and its path, or if no value fits.
Schema read_schema(std::string_view json, Strictness strictness, Patterns& patterns, Budget& budget);

// With its quotes.
std::string json_string(std::string_view text);

}  // namespace scoria::grammar
