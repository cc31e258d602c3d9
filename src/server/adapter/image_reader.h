#pragma once

#include <chrono>
#include <string>
#include <string_view>

#include "server/serving/image_sources.h"

namespace scoria::server {

// Gets the images of one request, within the limits on all of them together.
class ImageReader {
 public:
  explicit ImageReader(const ImageSources& sources)
      : sources_(sources), deadline_(std::chrono::steady_clock::now() + sources.timeout) {}

  // The file at a URL. Throws `invalid_argument`, with a message that is about "it".
  std::string read(std::string_view url);

 private:
  std::string read_local(std::string_view url) const;
  std::string download(std::string url) const;
  void check_size(int64_t bytes) const;

  const ImageSources& sources_;
  std::chrono::steady_clock::time_point deadline_;
  int64_t linked_bytes_ = 0;  // so far
};

}  // namespace scoria::server
