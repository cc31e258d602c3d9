// The pinned memory through which one step's inputs go to the device and its results come back.
#pragma once

#include <vector>

#include "backend/backend.h"
#include "backend/cuda/kernels/pass.h"
#include "backend/cuda/stream.h"

namespace scoria::cuda {

// Where one segment's rows are read and written.
struct SegmentPlaces {
  const float* inputs = nullptr;
  float* features = nullptr;
  const OutputRecord* outputs = nullptr;  // with their settings and addresses, but no row and no edits
};

class StepExchange {
 public:
  StepExchange(const Device& device, const graph::Graph& graph, const Capacity& capacity, Memory& memory);

  // Copies the inputs in. Memory grows the first time that more of it is needed.
  void begin(Step step);
  const SegmentPlaces& places(size_t segment) const { return places_[segment]; }

  // A row with a mask does not hold up its pass. Its edited logits are set aside, and sampled by a pass of
  // their own once the host has asked for the masks. This asks, and returns the records for that pass.
  std::span<const OutputRecord> ask_for_masks();

  // To be marked after the step's last pass.
  const Event& done() const { return done_; }

  // Waits for the step, and hands its features over.
  std::span<const Output> collect();

  // Zeroes what is not in `memory`.
  void wipe();

 private:
  struct Berth {
    float* logits;
    uint32_t* mask;
  };
  struct Question {
    MaskSource* source;
    int position;
  };
  struct WantedFeatures {
    const float* from;
    std::span<float> to;
  };

  float* rows_of(Region& region, int width, int first_row);
  float* kept_logits(size_t index);
  void add_output(const Segment& segment, int index, size_t& kept);
  void hold_for_mask(const Segment& segment, int position, OutputRecord& record);

  Memory& memory_;
  const int vocabulary_;
  const int input_width_;
  const int feature_width_;
  const int most_rows_;
  Event done_;
  Region tokens_;
  Region inputs_;
  Region features_;
  std::vector<float*> kept_logits_;  // a row each
  std::vector<Berth> berths_;

  std::vector<SegmentPlaces> places_;
  std::vector<OutputRecord> records_;
  std::vector<Output> outputs_;
  std::vector<WantedFeatures> wanted_features_;
  std::vector<Question> questions_;
  std::vector<OutputRecord> masked_;
};

}  // namespace scoria::cuda
