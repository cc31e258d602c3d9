// Runs the vision tower for the images that a step reads, and gives the step their rows.
#pragma once

#include <array>
#include <memory>
#include <vector>

#include "engine/scheduler.h"
#include "vision/vision.h"

namespace scoria::engine {

// An image is encoded when the first step that needs it is planned, so one that is cached never is. Its rows
// are kept only until the last of them is planned: at most one image's for each slot.
class ImageFeeder {
 public:
  // `width` is that of the model's inputs.
  ImageFeeder(std::unique_ptr<vision::Encoder> encoder, int width, const Capacity& capacity);

  // The step that `scheduler` has just planned, ready to submit. It lasts until the next call, and its inputs
  // and positions until the step has retired.
  Step complete(Step step, const Scheduler& scheduler);

  // For a sequence that has ended, perhaps in the middle of an image.
  void forget(SequenceId id);

  // No step may be in flight. What a running sequence has yet to read stays.
  void wipe_scratch();
  void read_back(const Program::MemoryReader& reader);

 private:
  struct Encoded {
    SequenceId sequence = -1;
    int start = 0;  // the image's
    std::vector<float> rows;

    void clear();
  };

  // For one step in flight. Each has a place for every row of the step.
  struct Staging {
    std::vector<int32_t> tokens;
    std::vector<float> inputs;
    std::vector<Position> positions;
  };

  void feed(const Sequence& sequence, Segment& segment, Staging& staging, size_t first_row);
  std::span<const float> rows_of(const Sequence& sequence, const PromptImage& image);

  const std::unique_ptr<vision::Encoder> encoder_;
  const size_t width_;
  const size_t step_rows_;
  std::vector<Encoded> encoded_;  // by slot
  std::array<Staging, Program::kStepsInFlight> stagings_;
  int64_t steps_ = 0;     // that had images
  bool is_clean_ = true;  // nothing has been fed since the last wipe
  std::vector<Segment> segments_;
};

}  // namespace scoria::engine
