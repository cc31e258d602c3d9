#pragma once

#include "base/json.h"
#include "text/jinja/value.h"

namespace scoria::jinja {

// All its strings, keys included, have the caller as their origin.
Value from_json(const OrderedJson& json);

}  // namespace scoria::jinja
