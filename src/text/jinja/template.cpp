#include "text/jinja/template.h"

#include "text/jinja/evaluator.h"
#include "text/jinja/functions.h"
#include "text/jinja/parser.h"

namespace scoria::jinja {

Template::Template(std::string_view source) : program_(parse(source)) {}

MarkedText Template::render(const Variables& variables, std::chrono::system_clock::time_point now,
                            const Limits& limits) const {
  Budget budget(limits);  // first, so that it outlives every value that draws on it
  GlobalFunctions functions(now);
  std::vector<Value> globals;
  for (const std::string& name : program_.names) {
    const auto given = variables.find(name);
    globals.push_back(given != variables.end() ? given->second : functions.find(name));
  }
  return evaluate(program_, globals);
}

}  // namespace scoria::jinja
