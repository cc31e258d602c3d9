// Images in requests. A request is read before its model is at hand, so at first an Image holds only its URL.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/serving/call.h"

namespace scoria::server {

// The URL of an image part in any protocol's form, or empty if it has none. Nothing for other parts.
std::optional<std::string> read_image_url(const Field& part);

// Puts the files in place of the URLs, or placeholders where the model cannot see them, and tokenizes.
std::vector<Token> load_and_tokenize(const Call& call, const LeasePtr& lease, Prompt& prompt);

}  // namespace scoria::server
