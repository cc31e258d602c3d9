#pragma once

#include <functional>

#include "text/jinja/arguments.h"

namespace scoria::jinja {

// The variable `loop`, which also decides what the loop visits.
class Loop final : public Object {
 public:
  // Both may be empty, and both refer to the evaluator's stack, so they are dropped when the loop is over.
  struct Hooks {
    std::function<bool(const Value&)> condition;
    std::function<Value(const Value&)> recurse;
  };

  Loop(const Value& iterable, int level);

  void set_hooks(const Hooks* hooks) { hooks_ = hooks; }
  // Null after the last item.
  const Value* next();

  std::string_view type_name() const override { return "loop"; }
  std::optional<Value> attribute(std::string_view name) override;
  bool is_callable() const override { return true; }
  Value call(const Arguments& arguments) override;

 private:
  Loop(Items items, int level);
  // The item of the given pass, or null. The condition may depend on earlier passes, so it is tried as late
  // as Jinja tries it: when something needs to know.
  const Value* item_of_pass(size_t pass);
  size_t length();

  Items items_;
  int level_;  // of recursion, from 0
  const Hooks* hooks_ = nullptr;
  std::vector<const Value*> accepted_;
  size_t tried_ = 0;
  size_t passes_ = 0;  // begun so far
};

}  // namespace scoria::jinja
