#pragma once

#include <memory>
#include <utility>
#include <vector>

#include "text/jinja/syntax.h"

namespace scoria::jinja {

// The variables of the template's top level, one pass of a loop, one call of a macro, or one block.
class Scope {
 public:
  explicit Scope(const Scope* outer) : outer_(outer) {}
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;

  // Null if neither this scope nor one around it has the variable.
  const Value* find(Symbol symbol) const {
    size_t searched = 0;
    for (const Scope* scope = this; scope != nullptr; scope = scope->outer_) {
      searched += 1 + scope->bindings_.size();
      if (searched > kBindingsPerStep) Budget::spend(std::exchange(searched, 0) / kBindingsPerStep);
      if (const Binding* binding = scope->find_here(symbol)) return &binding->value;
    }
    return nullptr;
  }

  void set(Symbol symbol, Value value) {
    Budget::spend(bindings_.size() / kBindingsPerStep);
    if (const Binding* binding = find_here(symbol)) {
      const_cast<Binding*>(binding)->value = std::move(value);
    } else {
      reservation_.grow(bindings_.size() == bindings_.capacity() ? bindings_.size() * sizeof(Binding) : 0);
      bindings_.push_back({symbol, std::move(value)});
    }
  }

  void clear() { bindings_.clear(); }

  // For a macro, which may outlive the scope that it was defined in. Owning the scope would make a cycle.
  std::weak_ptr<const Scope* const> watch() {
    if (!self_) self_ = std::make_shared<const Scope* const>(this);
    return self_;
  }

 private:
  static constexpr size_t kBindingsPerStep = 32;

  struct Binding {
    Symbol symbol;
    Value value;
  };

  const Binding* find_here(Symbol symbol) const {
    for (const Binding& binding : bindings_) {
      if (binding.symbol == symbol) return &binding;
    }
    return nullptr;
  }

  const Scope* outer_;
  std::vector<Binding> bindings_;
  std::shared_ptr<const Scope* const> self_;
  Reservation reservation_;
};

}  // namespace scoria::jinja
