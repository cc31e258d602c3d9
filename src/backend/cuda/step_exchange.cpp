#include "backend/cuda/step_exchange.h"

#include <algorithm>
#include <cstring>

#include "backend/cuda/layout.h"
#include "backend/drafts.h"
#include "backend/step_queue.h"
#include "base/error.h"
#include "base/integers.h"

namespace scoria::cuda {

StepExchange::StepExchange(const Device& device, const graph::Graph& graph, const Capacity& capacity,
                           Memory& memory)
    : memory_(memory),
      vocabulary_(graph[graph.logits].width),
      input_width_(input_width(graph)),
      feature_width_(feature_width(graph)),
      most_rows_(capacity.rows),
      done_(device),
      tokens_(memory.allocate(Place::host, int64_t{4} * capacity.outputs)) {
  places_.reserve(capacity.sequences);
  wanted_features_.reserve(capacity.sequences);
  records_.reserve(capacity.outputs);
  outputs_.reserve(capacity.outputs);
  questions_.reserve(capacity.outputs);
  masked_.reserve(capacity.outputs);
}

float* StepExchange::rows_of(Region& region, int width, int first_row) {
  if (region.data == nullptr) region = memory_.allocate(Place::host, int64_t{4} * most_rows_ * width);
  return region.as<float>() + int64_t{first_row} * width;
}

float* StepExchange::kept_logits(size_t index) {
  if (index == kept_logits_.size()) {
    const int64_t rows = std::clamp<int64_t>(std::ssize(kept_logits_), 1, 64);
    auto* block = memory_.allocate(Place::host, 4 * rows * row_stride(vocabulary_)).as<float>();
    for (int64_t row = 0; row < rows; ++row) kept_logits_.push_back(block + row * row_stride(vocabulary_));
  }
  return kept_logits_[index];
}

void StepExchange::begin(Step step) {
  places_.clear();
  records_.clear();
  outputs_.clear();
  wanted_features_.clear();
  questions_.clear();
  masked_.clear();
  int row = 0;
  size_t kept = 0;
  for (const Segment& segment : step) {
    SegmentPlaces& places = places_.emplace_back();
    if (!segment.inputs.empty()) {
      float* inputs = rows_of(inputs_, input_width_, row);
      std::ranges::copy(segment.inputs, inputs);
      places.inputs = inputs;
    }
    if (!segment.features.empty()) {
      places.features = rows_of(features_, feature_width_, row);
      wanted_features_.push_back({places.features, segment.features});
    }
    places.outputs = records_.data() + records_.size();
    const auto rows = static_cast<int>(segment.tokens.size());
    for (int index = rows - segment.outputs; index < rows; ++index) add_output(segment, index, kept);
    row += rows;
  }
}

void StepExchange::add_output(const Segment& segment, int index, size_t& kept) {
  const Sampling& sampling = segment.sampling;
  const int position = segment.start + index;
  OutputRecord record{.token = tokens_.as<int32_t>() + records_.size(),
                      .noise_key = noise_key(sampling.seed, position),
                      .uncounted_slot = -1,
                      .feeds_slot = index + 1 == segment.tokens.size() ? segment.slot : -1,
                      .temperature = sampling.temperature,
                      .top_k = sampling.top_k < vocabulary_ ? sampling.top_k : 0,
                      .top_p = sampling.top_p,
                      .min_p = sampling.min_p,
                      .repetition_penalty = sampling.repetition_penalty,
                      .presence_penalty = sampling.presence_penalty,
                      .frequency_penalty = sampling.frequency_penalty};
  if (sampling.masks != nullptr && index + 1 >= firm_rows(segment)) hold_for_mask(segment, position, record);
  if (has_penalties(sampling) && segment.tokens[index] == kLastSampled) record.uncounted_slot = segment.slot;
  if (segment.keep_logits) record.kept_logits = kept_logits(kept++);
  records_.push_back(record);
  outputs_.push_back(
      {.logits = {record.kept_logits, segment.keep_logits ? static_cast<size_t>(vocabulary_) : 0}});
}

void StepExchange::hold_for_mask(const Segment& segment, int position, OutputRecord& record) {
  if (masked_.size() == berths_.size()) {
    berths_.push_back({memory_.allocate(Place::device, int64_t{4} * row_stride(vocabulary_)).as<float>(),
                       memory_.allocate(Place::host, row_stride(vocabulary_) / 8).as<uint32_t>()});
  }
  const Berth& berth = berths_[masked_.size()];
  record.held_logits = berth.logits;
  masked_.emplace_back(record).mask = berth.mask;
  questions_.push_back({segment.sampling.masks, position});
  record.feeds_slot = -1;
  record.temperature = 0;  // the cheapest way to a token that nobody reads
}

std::span<const OutputRecord> StepExchange::ask_for_masks() {
  const size_t words = row_stride(vocabulary_) / 32;
  const size_t count = questions_.size();
  for (size_t i = 0; i < count; ++i) {
    const std::span<const uint32_t> mask = questions_[i].source->mask(questions_[i].position);
    invariant(mask.empty() || mask.size() >= words, "the mask covers the logits");
    if (mask.empty()) {
      std::fill_n(berths_[i].mask, words, ~0U);
    } else {
      std::copy_n(mask.begin(), words, berths_[i].mask);
    }
  }
  questions_.clear();
  return std::span(masked_).first(count);
}

std::span<const Output> StepExchange::collect() {
  done_.wait();
  for (size_t i = 0; i < outputs_.size(); ++i) outputs_[i].token = tokens_.as<int32_t>()[i];
  for (const WantedFeatures& wanted : wanted_features_)
    std::copy_n(wanted.from, wanted.to.size(), wanted.to.begin());
  return outputs_;
}

void StepExchange::wipe() {
  for (const std::span<std::byte> bytes : {storage_of(records_), storage_of(masked_), storage_of(outputs_)}) {
    std::ranges::fill(bytes, std::byte{0});
  }
}

}  // namespace scoria::cuda
