// The host memory through which one step's inputs reach the device, and its results come back.
#pragma once

#include <vector>

#include "backend/vulkan/waiting_masks.h"

namespace scoria::vulkan {

class StepBuffers {
 public:
  StepBuffers(const graph::Graph& graph, const Capacity& capacity, Memory& memory);

  // Of inputs and features.
  static int64_t bytes(const graph::Graph& graph, const Capacity& capacity);

  // Copies the step's inputs, gives each result a place, and notes the rows that wait for masks.
  void begin(Step step, WaitingMasks& masks, Memory& memory);

  // For row `index` of the segment, whose first is row `first_row` of the step.
  RowPlaces places(const Segment& segment, int first_row, int index) const;
  const OutputPlace& output_place(int output) const { return output_places_[output]; }

  // Once the device is done: hands out the features, and returns the outputs.
  std::span<const Output> finish();
  void forget_outputs();

 private:
  struct WantedFeatures {
    int first_row;
    std::span<float> rows;
  };

  bool reads_inputs(const Segment& segment, int index) const {
    return input_width_ > 0 && (every_row_reads_inputs_ || segment.tokens[index] == kGivenRow);
  }
  void provide(Step step, WaitingMasks& masks, Memory& memory);

  int vocabulary_;
  int input_width_;
  bool every_row_reads_inputs_;
  std::vector<int> feature_widths_;
  int64_t input_stride_;  // bytes
  int64_t feature_stride_;

  Region tokens_;
  Region inputs_;
  Region features_;
  std::vector<Region> kept_logits_;  // a row each
  std::vector<OutputPlace> output_places_;
  std::vector<Output> outputs_;
  std::vector<WantedFeatures> wanted_features_;
};

}  // namespace scoria::vulkan
