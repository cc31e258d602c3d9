#pragma once

#include <string>
#include <string_view>

namespace scoria {

// A tensor's or module's name without the wrappers that differ between the forms of one model:
// "model.norm", "model.language_model.norm" and "language_model.model.norm" are all "norm".
inline std::string bare_name(std::string_view name) {
  while (name.starts_with("model.") || name.starts_with("language_model.")) {
    name.remove_prefix(name.find('.') + 1);
  }
  return std::string(name);
}

}  // namespace scoria
