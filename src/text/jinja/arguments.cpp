#include "text/jinja/arguments.h"

#include <algorithm>

namespace scoria::jinja {

Arguments Arguments::after(size_t count) const {
  return {.positional = {positional.begin() + count, positional.end()}, .named = named};
}

Parameters::Parameters(const Arguments& arguments, std::initializer_list<std::string_view> names,
                       size_t required) {
  invariant(names.size() <= values_.size(), "a built-in has few parameters");
  if (arguments.positional.size() > names.size()) {
    fault("got {} arguments, but expected at most {}", arguments.positional.size(), names.size());
  }
  for (size_t i = 0; i < arguments.positional.size(); ++i) values_[i] = &arguments.positional[i];
  for (const Entry& entry : arguments.named) {
    const std::string_view name = entry.key.string().view();
    const size_t i = std::ranges::find(names, name) - names.begin();
    if (i == names.size() || given(i)) fault("the argument {} is unknown or repeated", printable(name));
    values_[i] = &entry.value;
  }
  for (size_t i = 0; i < required; ++i) {
    if (!given(i)) fault("the argument '{}' is missing", names.begin()[i]);
  }
}

const Value& Parameters::operator[](size_t i) const {
  static const Value none = None{};
  return given(i) ? *values_[i] : none;
}

void expect_no_arguments(const Arguments& arguments) {
  const Parameters none(arguments, {});
}

Builtin find_builtin(std::span<const NamedBuiltin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &NamedBuiltin::name);
  return found != table.end() ? found->function : nullptr;
}

Value apply(Builtin function, const Value& subject, const Arguments& arguments) {
  const String* string = subject.if_string();
  Budget::spend(1 + arguments.positional.size() + arguments.named.size() + (string ? string->size() / 4 : 0));
  return function(subject, arguments);
}

}  // namespace scoria::jinja
