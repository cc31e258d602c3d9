#pragma once

#include <string>
#include <string_view>

namespace scoria::server {

// `prefix` and 96 random bits.
std::string fresh_id(std::string_view prefix);

}  // namespace scoria::server
