// Replies in each dialect, and the parts that they stand for.
#pragma once

#include <optional>
#include <span>

#include "text/dialects/replies.h"

namespace scoria::testing {

struct Example {
  std::string reply;
  std::optional<Parts> parts;  // unset if the reply comes back as text
  dialects::Ending ending = dialects::Ending::by_model;
};

struct Dialect {
  std::string name;
  dialects::ReplyFormat format;
  std::vector<Example> examples;  // the first is one plain call, and nothing else
};

// `run`, with a parameter of each type, and `files.read`.
std::span<const Tool> example_tools();
std::span<const Dialect> all_dialects();

}  // namespace scoria::testing
