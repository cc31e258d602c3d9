#include "backend/vulkan/waiting_masks.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"
#include "base/integers.h"

namespace scoria::vulkan {

WaitingMasks::WaitingMasks(const Capacity& capacity, int vocabulary) : vocabulary_(vocabulary) {
  records_.reserve(capacity.outputs);
  questions_.reserve(capacity.outputs);
}

void WaitingMasks::provide(int rows, Memory& memory) {
  const int64_t mask_bytes = ceil_div(vocabulary_, 32) * int64_t{sizeof(uint32_t)};
  while (berths_.size() < rows) {
    const Region masks = memory.allocate(Place::host, Program::kStepsInFlight * mask_bytes);
    berths_.push_back(
        {.logits = memory.allocate(Place::device, round_up(vocabulary_, 4) * int64_t{sizeof(float)}),
         .masks = {masks.part(0, mask_bytes), masks.part(mask_bytes, mask_bytes)}});
  }
}

Address WaitingMasks::add(const Segment& segment, int index, Address token) {
  const Berth& berth = berths_[records_.size()];
  const int position = segment.start + index;
  OutputRecord& record = records_.emplace_back(sampler_record(segment.sampling, position, vocabulary_));
  record.token = token;
  record.held_logits = berth.logits.address;
  record.mask = berth.masks[side_].address;
  if (index + 1 == segment.tokens.size()) record.feeds_slot = segment.slot;
  questions_.push_back({segment.sampling.masks, position});
  return record.held_logits;
}

std::span<const OutputRecord> WaitingMasks::complete() {
  for (size_t i = 0; i < questions_.size(); ++i) {
    const std::span<const uint32_t> mask = questions_[i].source->mask(questions_[i].position);
    const Region& place = berths_[i].masks[side_];
    if (mask.empty()) {
      std::memset(place.mapped, 0xFF, place.bytes);
    } else {
      invariant(mask.size_bytes() >= place.bytes, "the mask covers the logits");
      std::memcpy(place.mapped, mask.data(), place.bytes);
    }
  }
  return records_;
}

void WaitingMasks::clear() {
  records_.clear();
  questions_.clear();
  side_ = (side_ + 1) % Program::kStepsInFlight;
}

}  // namespace scoria::vulkan
