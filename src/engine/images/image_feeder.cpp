#include "engine/images/image_feeder.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "crypto/bytes.h"

namespace scoria::engine {
namespace {

int end_of(const Segment& segment) {
  return segment.start + static_cast<int>(segment.tokens.size());
}

}  // namespace

void ImageFeeder::Encoded::clear() {
  crypto::wipe(std::as_writable_bytes(std::span(rows)));
  *this = {};
}

ImageFeeder::ImageFeeder(std::unique_ptr<vision::Encoder> encoder, int width, const Capacity& capacity)
    : encoder_(std::move(encoder)), width_(width), step_rows_(capacity.rows), encoded_(capacity.sequences) {}

Step ImageFeeder::complete(Step step, const Scheduler& scheduler) {
  Staging* staging = nullptr;
  size_t rows = 0;
  for (size_t i = 0; i < step.size(); ++i) {
    const Sequence& sequence = scheduler.sequence_of_segment(i);
    if (images_within(sequence.images, step[i].start, end_of(step[i])).empty()) continue;
    if (staging == nullptr) {
      staging = &stagings_[steps_++ % stagings_.size()];
      staging->tokens.resize(step_rows_);
      staging->inputs.resize(step_rows_ * width_);
      staging->positions.resize(step_rows_);
      segments_.assign(step.begin(), step.end());
      is_clean_ = false;
    }
    feed(sequence, segments_[i], *staging, rows);
    rows += step[i].tokens.size();
  }
  return staging != nullptr ? segments_ : step;
}

void ImageFeeder::feed(const Sequence& sequence, Segment& segment, Staging& staging, size_t first_row) {
  const size_t count = segment.tokens.size();
  const std::span tokens = std::span(staging.tokens).subspan(first_row, count);
  const std::span inputs = std::span(staging.inputs).subspan(first_row * width_, count * width_);
  std::ranges::copy(segment.tokens, tokens.begin());
  segment.tokens = tokens;
  segment.inputs = inputs;

  const Images images = images_within(sequence.images, segment.start, end_of(segment));
  for (const PromptImage& image : images) {
    const int start = std::max(image.start, segment.start);
    const int end = std::min(image.end(), end_of(segment));
    std::fill_n(&tokens[start - segment.start], end - start, kGivenRow);
    std::copy_n(&rows_of(sequence, image)[(start - image.start) * width_], (end - start) * width_,
                &inputs[(start - segment.start) * width_]);
    if (end == image.end()) encoded_[sequence.slot].clear();
  }

  if (std::ranges::none_of(images, &PromptImage::has_grid_positions)) return;
  const std::span positions = std::span(staging.positions).subspan(first_row, count);
  for (int row = 0; row < count; ++row) positions[row] = position_of(sequence.images, segment.start + row);
  segment.positions = positions;
}

std::span<const float> ImageFeeder::rows_of(const Sequence& sequence, const PromptImage& image) {
  Encoded& encoded = encoded_[sequence.slot];
  if (encoded.sequence != sequence.id || encoded.start != image.start) {
    encoded.clear();
    const PictureSource& picture = sequence.pictures[&image - sequence.images.data()];
    encoded = {.sequence = sequence.id, .start = image.start, .rows = encoder_->encode(*picture())};
    invariant(encoded.rows.size() == image.tokens() * width_, "the tower gives a row for each token");
  }
  return encoded.rows;
}

void ImageFeeder::forget(SequenceId id) {
  for (Encoded& encoded : encoded_) {
    if (encoded.sequence == id) encoded.clear();
  }
}

void ImageFeeder::wipe_scratch() {
  if (std::exchange(is_clean_, true)) return;
  encoder_->wipe();
  for (Staging& staging : stagings_) {
    std::ranges::fill(staging.tokens, 0);
    std::ranges::fill(staging.inputs, 0);
    std::ranges::fill(staging.positions, Position{});
  }
}

void ImageFeeder::read_back(const Program::MemoryReader& reader) {
  encoder_->read_back(reader);
  for (const Encoded& encoded : encoded_) reader(std::as_bytes(std::span(encoded.rows)));
  for (const Staging& staging : stagings_) {
    reader(std::as_bytes(std::span(staging.tokens)));
    reader(std::as_bytes(std::span(staging.inputs)));
    reader(std::as_bytes(std::span(staging.positions)));
  }
}

}  // namespace scoria::engine
