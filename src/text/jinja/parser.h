#pragma once

#include <string_view>

#include "text/jinja/syntax.h"

namespace scoria::jinja {

// A mistake is an invalid_model Error that gives the line.
Program parse(std::string_view source);

}  // namespace scoria::jinja
