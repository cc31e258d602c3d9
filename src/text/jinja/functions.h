// The functions that every template can call.
#pragma once

#include <chrono>
#include <functional>

#include "text/jinja/arguments.h"

namespace scoria::jinja {

// `body` must hold no lists, dicts or objects.
Value make_function(std::function<Value(const Arguments&)> body);

// The one value that can change, and so the one that can hold itself.
class Namespace final : public Object {
 public:
  std::string_view type_name() const override { return "namespace"; }
  std::optional<Value> attribute(std::string_view name) override;
  void set(std::string_view name, Value value);
  void clear() { entries_.clear(); }

 private:
  std::vector<Entry> entries_;
};

// Serves one rendering.
class GlobalFunctions {
 public:
  explicit GlobalFunctions(std::chrono::system_clock::time_point now) : now_(now) {}
  ~GlobalFunctions();
  GlobalFunctions(const GlobalFunctions&) = delete;
  GlobalFunctions& operator=(const GlobalFunctions&) = delete;

  // Undefined if there is no such function.
  Value find(std::string_view name);

 private:
  Value make_namespace(const Arguments& arguments);

  std::chrono::system_clock::time_point now_;
  // All stay alive until all are emptied, so that neither cycles leak nor long chains overflow the stack.
  std::vector<std::shared_ptr<Namespace>> namespaces_;
};

}  // namespace scoria::jinja
