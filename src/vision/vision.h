// How a model sees: from an image file to rows that stand in its prompt.
#pragma once

#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "backend/backend.h"
#include "base/folder.h"
#include "checkpoint/config.h"
#include "checkpoint/weights.h"
#include "image/picture.h"

namespace scoria::vision {

// An image's tokens, row by row.
struct Grid {
  int rows = 0;
  int columns = 0;

  int tokens() const { return rows * columns; }
};

// What the language model expects of a prompt with images.
struct Conventions {
  // The template writes this once for each image. It becomes one for each of the image's tokens, between
  // `begin_token` and `end_token` where the template does not write those.
  int32_t image_token = 0;
  std::optional<int32_t> begin_token;
  std::optional<int32_t> end_token;
  Sight sight = Sight::causal;  // any other asks that an image's rows be one segment, by themselves
  // An image at position p gives its tokens (p, p + row, p + column). Text resumes at
  // p + max(rows, columns).
  bool has_grid_positions = false;
  int max_tokens = 0;  // of one image
};

// A vision tower on a device. One thread at a time may use it.
class Encoder {
 public:
  virtual ~Encoder() = default;

  // [tokens, the language model's width]. They depend on nothing but the picture, which `prepare` made.
  virtual std::vector<float> encode(const image::Picture& picture) = 0;

  // Zeroes all that `encode` leaves behind.
  virtual void wipe() = 0;
  virtual void read_back(const Program::MemoryReader& reader) = 0;
};

// Immutable, and safe to use from several threads.
class Vision {
 public:
  virtual ~Vision() = default;

  virtual const Conventions& conventions() const = 0;

  // Both throw `invalid_argument` for a file that is broken or over a limit. `grid` reads only its header,
  // and `prepare` decodes and resizes it.
  virtual Grid grid(std::string_view file) const = 0;
  virtual image::Picture prepare(std::string_view file) const = 0;

  // An encoder's weights, and as its scratch all else that it takes.
  virtual MemoryEstimate estimate(const Backend& backend) const = 0;
  virtual std::unique_ptr<Encoder> compile(Backend& backend) const = 0;
};

// Null if the checkpoint has no tower. `config` is the whole of config.json.
std::shared_ptr<const Vision> load_vision(const Config& config, const Folder& folder, Weights& weights,
                                          std::optional<int> max_tokens);

}  // namespace scoria::vision
