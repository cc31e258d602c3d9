#pragma once

#include <chrono>
#include <filesystem>
#include <string>
#include <vector>

namespace scoria::server {

// Where requests may point for their images. By default that is nowhere, and images must come inline.
struct ImageSources {
  std::filesystem::path folder;    // for file: URLs
  std::vector<std::string> hosts;  // for http: and https: URLs: HOST, or HOST:PORT, as the URL spells it
  std::chrono::milliseconds timeout = std::chrono::seconds(10);  // for all the URLs of one request
};

}  // namespace scoria::server
