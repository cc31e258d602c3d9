// The chat page, whose files are part of the program. docs/chat-page.md describes it.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "server/http/message.h"

namespace scoria::server::page {

// "/" and those of the files that it loads. They hold nothing secret, so they need no key.
std::span<const std::string> paths();

// `path` is one of those.
http::Response response_for(std::string_view path);

}  // namespace scoria::server::page
