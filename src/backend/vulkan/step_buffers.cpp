#include "backend/vulkan/step_buffers.h"

#include <algorithm>
#include <cstring>

#include "base/integers.h"

namespace scoria::vulkan {
namespace {

constexpr int64_t kFloatBytes = sizeof(float);

int64_t input_stride_of(const graph::Graph& graph) {
  return round_up(input_width(graph), graph::kColumnAlignment) * kFloatBytes;
}

int64_t feature_stride_of(const graph::Graph& graph) {
  int64_t floats = 0;
  for (const graph::Value feature : graph.features) floats += exported_width(graph[feature].width);
  return floats * kFloatBytes;
}

bool is_masked(const Segment& segment) {
  return segment.sampling.masks != nullptr && segment.outputs > 0;
}

}  // namespace

StepBuffers::StepBuffers(const graph::Graph& graph, const Capacity& capacity, Memory& memory)
    : vocabulary_(graph[graph.logits].width),
      input_width_(input_width(graph)),
      every_row_reads_inputs_(std::ranges::any_of(
          graph.operations,
          [](const graph::Operation& operation) { return std::holds_alternative<graph::Input>(operation); })),
      input_stride_(input_stride_of(graph)),
      feature_stride_(feature_stride_of(graph)),
      tokens_(memory.allocate(Place::host, capacity.outputs * int64_t{sizeof(int32_t)})) {
  for (const graph::Value feature : graph.features) feature_widths_.push_back(graph[feature].width);
  if (input_stride_ > 0) inputs_ = memory.allocate(Place::host, capacity.rows * input_stride_);
  if (feature_stride_ > 0) features_ = memory.allocate(Place::host, capacity.rows * feature_stride_);
  output_places_.reserve(capacity.outputs);
  outputs_.reserve(capacity.outputs);
  wanted_features_.reserve(capacity.sequences);
}

int64_t StepBuffers::bytes(const graph::Graph& graph, const Capacity& capacity) {
  return capacity.rows * (input_stride_of(graph) + feature_stride_of(graph));
}

// All that can run out of memory, done before anything is noted.
void StepBuffers::provide(Step step, WaitingMasks& masks, Memory& memory) {
  size_t kept = 0;
  int masked = 0;
  for (const Segment& segment : step) {
    kept += segment.keep_logits ? segment.outputs : 0;
    masked += is_masked(segment) ? segment.drafts + 1 : 0;
  }
  masks.provide(masked, memory);
  const int64_t row_bytes = round_up(vocabulary_, 4) * kFloatBytes;
  while (kept_logits_.size() < kept) {
    const int64_t rows = std::min<int64_t>(kept - kept_logits_.size(), 64);
    const Region block = memory.allocate(Place::host, rows * row_bytes);
    for (int64_t row = 0; row < rows; ++row) kept_logits_.push_back(block.part(row * row_bytes, row_bytes));
  }
}

void StepBuffers::begin(Step step, WaitingMasks& masks, Memory& memory) {
  provide(step, masks, memory);
  output_places_.clear();
  outputs_.clear();
  wanted_features_.clear();
  auto next_kept = kept_logits_.begin();
  int first_row = 0;
  for (const Segment& segment : step) {
    const auto count = static_cast<int>(segment.tokens.size());
    for (int i = 0; i < count && !segment.inputs.empty(); ++i) {
      if (!reads_inputs(segment, i)) continue;
      std::memcpy(inputs_.mapped + (first_row + i) * input_stride_,
                  &segment.inputs[int64_t{i} * input_width_], input_width_ * kFloatBytes);
    }
    if (!segment.features.empty()) wanted_features_.push_back({first_row, segment.features});
    for (int i = 0; i < segment.outputs; ++i) {
      const Region logits = segment.keep_logits ? *next_kept++ : Region{};
      OutputPlace place{tokens_.address + outputs_.size() * sizeof(int32_t), logits.address};
      if (is_masked(segment) && segment.outputs - i <= segment.drafts + 1)
        place.held_logits = masks.add(segment, count - segment.outputs + i, place.token);
      output_places_.push_back(place);
      outputs_.push_back({.logits = {reinterpret_cast<const float*>(logits.mapped),
                                     static_cast<size_t>(segment.keep_logits ? vocabulary_ : 0)}});
    }
    first_row += count;
  }
}

RowPlaces StepBuffers::places(const Segment& segment, int first_row, int index) const {
  const int row = first_row + index;
  return {.inputs = reads_inputs(segment, index) ? inputs_.address + row * input_stride_ : 0,
          .features = segment.features.empty() ? 0 : features_.address + row * feature_stride_,
          .has_output = index + segment.outputs >= std::ssize(segment.tokens)};
}

std::span<const Output> StepBuffers::finish() {
  for (const WantedFeatures& wanted : wanted_features_) {
    const std::byte* source = features_.mapped + wanted.first_row * feature_stride_;
    for (size_t done = 0; done < wanted.rows.size();) {
      for (const int width : feature_widths_) {
        std::memcpy(&wanted.rows[done], source, width * kFloatBytes);
        done += width;
        source += exported_width(width) * kFloatBytes;
      }
    }
  }
  for (size_t i = 0; i < outputs_.size(); ++i)
    std::memcpy(&outputs_[i].token, tokens_.mapped + i * sizeof(int32_t), sizeof(int32_t));
  return outputs_;
}

void StepBuffers::forget_outputs() {
  std::ranges::fill(outputs_, Output{});
}

}  // namespace scoria::vulkan
