#pragma once

#include <string>
#include <string_view>

namespace scoria::server {

// `prefix` and 96 random bits. Clients need a call's id to be unique in its conversation, not only its reply.
std::string fresh_id(std::string_view prefix);

}  // namespace scoria::server
