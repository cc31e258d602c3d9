#include "engine/images/prompt_images.h"

#include <algorithm>

namespace scoria::engine {
namespace {

int shift_after(const PromptImage& image) {
  return image.shift + (image.has_grid_positions ? std::max(image.rows, image.columns) - image.tokens() : 0);
}

// The first that ends after `row`.
Images::iterator next_image(Images images, int row) {
  return std::ranges::upper_bound(images, row, {}, &PromptImage::end);
}

}  // namespace

void add_image(PromptImage image, std::vector<PromptImage>& images) {
  image.shift = images.empty() ? 0 : shift_after(images.back());
  images.push_back(image);
}

Images images_within(Images images, int start, int end) {
  const Images rest(next_image(images, start), images.end());
  return {rest.begin(), std::ranges::lower_bound(rest, end, {}, &PromptImage::start)};
}

const PromptImage* unbroken_image_at(Images images, int row) {
  const Images found = images_within(images, row, row + 1);
  return !found.empty() && found[0].is_unbroken() ? found.data() : nullptr;
}

int next_unbroken_row(Images images, int start, int end) {
  const Images found = images_within(images, start, end);
  const auto first = std::ranges::find_if(found, &PromptImage::is_unbroken);
  return first == found.end() ? end : std::max(first->start, start);
}

int resumable_row(Images images, int row) {
  while (true) {
    row -= row % kPageTokens;
    const PromptImage* image = unbroken_image_at(images, row);
    if (image == nullptr || image->start == row) return row;
    row = image->start;
  }
}

int first_different_image(Images left, Images right, int end) {
  const auto [in_left, in_right] = std::ranges::mismatch(left, right);
  if (in_left != left.end()) end = std::min(end, in_left->start);
  if (in_right != right.end()) end = std::min(end, in_right->start);
  return end;
}

int position_shift(Images images, int row) {
  const auto next = next_image(images, row);
  return next == images.begin() ? 0 : shift_after(next[-1]);
}

Position position_of(Images images, int row) {
  const Images found = images_within(images, row, row + 1);
  if (found.empty() || !found[0].has_grid_positions) {
    const int position = row + position_shift(images, row);
    return {position, position, position};
  }
  const PromptImage& image = found[0];
  const int first = image.start + image.shift;
  const int index = row - image.start;
  return {first, first + index / image.columns, first + index % image.columns};
}

}  // namespace scoria::engine
