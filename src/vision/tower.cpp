#include "vision/tower.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "image/decode.h"
#include "image/header.h"
#include "image/resize.h"
#include "vision/encoder.h"

namespace scoria::vision {

Grid Tower::grid(std::string_view file) const {
  return fit(image::read_header(file).upright_size());
}

image::Picture Tower::prepare(std::string_view file) const {
  const Grid tokens = grid(file);
  const int side = parts_.token_side();
  return image::resize(image::decode(file), {.width = tokens.columns * side, .height = tokens.rows * side});
}

MemoryEstimate Tower::estimate(const Backend& backend) const {
  return estimate_encoder(parts_, backend);
}

std::unique_ptr<Encoder> Tower::compile(Backend& backend) const {
  return compile_encoder(shared_from_this(), backend);
}

int token_budget(std::optional<int> asked, int64_t max_pixels, int64_t token_pixels) {
  constexpr int kMostUnasked = 2048;  // attention among patches grows with the square of it
  constexpr int kMost = 16384;
  if (!asked) return static_cast<int>(std::clamp<int64_t>(max_pixels / token_pixels, 1, kMostUnasked));
  if (*asked < 1 || *asked > kMost) {
    fail(ErrorKind::invalid_argument, "the limit on an image's tokens is {}; expected 1 to {}", *asked,
         kMost);
  }
  return *asked;
}

int32_t read_token(const Config& config, std::string_view key, int32_t usual) {
  return config.find_integer(key, 0, std::numeric_limits<int>::max()).value_or(usual);
}

void require_gelu(const Config& config, std::string_view key) {
  if (config.find_text(key).value_or("gelu_pytorch_tanh") != "gelu_pytorch_tanh")
    config.refuse(ErrorKind::unsupported, key, "gelu_pytorch_tanh");
}

}  // namespace scoria::vision
