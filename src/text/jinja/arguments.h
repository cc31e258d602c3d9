#pragma once

#include <array>
#include <initializer_list>
#include <string_view>
#include <vector>

#include "text/jinja/value.h"

namespace scoria::jinja {

struct Arguments {
  std::vector<Value> positional;
  std::vector<Entry> named;  // the keys are strings

  // Without the first `count` positional ones.
  Arguments after(size_t count) const;
};

// The arguments of a built-in, matched to its parameters. The first `required` must be given.
class Parameters {
 public:
  Parameters(const Arguments& arguments, std::initializer_list<std::string_view> names, size_t required = 0);

  bool given(size_t i) const { return values_[i] != nullptr; }
  // None if not given.
  const Value& operator[](size_t i) const;
  Value value_or(size_t i, const Value& fallback) const { return given(i) ? *values_[i] : fallback; }
  ptrdiff_t index_or(size_t i, ptrdiff_t fallback) const {
    return (*this)[i].is_none() ? fallback : values_[i]->index();
  }

 private:
  std::array<const Value*, 4> values_{};
};

void expect_no_arguments(const Arguments& arguments);

// A filter, a test or a method.
using Builtin = Value (*)(const Value& subject, const Arguments& arguments);

struct NamedBuiltin {
  std::string_view name;
  Builtin function;
};

// Null if the table lacks the name.
Builtin find_builtin(std::span<const NamedBuiltin> table, std::string_view name);

// Calls it, paying for one pass over a subject that is a string.
Value apply(Builtin function, const Value& subject, const Arguments& arguments);

}  // namespace scoria::jinja
