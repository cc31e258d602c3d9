// Where a prompt's images stand, and what follows from that for slices, caches and positions.
#pragma once

#include <array>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "backend/step.h"
#include "image/picture.h"

namespace scoria::engine {

struct PromptImage {
  int start = 0;  // its first row in the prompt
  int rows = 0;   // of its grid
  int columns = 0;
  Sight sight = Sight::causal;
  bool has_grid_positions = false;
  std::array<std::byte, 32> digest{};  // of the picture that the tower is given
  int shift = 0;                       // from row to position, at its start; add_image() sets it

  int tokens() const { return rows * columns; }
  int end() const { return start + tokens(); }
  // Its rows see ahead, so they are one segment, by themselves.
  bool is_unbroken() const { return sight != Sight::causal; }

  bool operator==(const PromptImage&) const = default;
};

// In the order of the prompt.
using Images = std::span<const PromptImage>;

// Gives an image's picture, which it may have to decode.
using PictureSource = std::function<std::shared_ptr<const image::Picture>()>;

void add_image(PromptImage image, std::vector<PromptImage>& images);

// Those that have any of the rows from `start` and before `end`.
Images images_within(Images images, int start, int end);

// The unbroken one that has this row, or null.
const PromptImage* unbroken_image_at(Images images, int row);
// The first row of one, from `start` and before `end`, or else `end`.
int next_unbroken_row(Images images, int start, int end);

// The last page boundary at or before `row` that a sequence can go on from: one inside no unbroken image.
int resumable_row(Images images, int row);

// The first row at which the prompts have different images, or else `end`.
int first_different_image(Images left, Images right, int end);

// From row to position, for a row of text.
int position_shift(Images images, int row);
Position position_of(Images images, int row);

}  // namespace scoria::engine
