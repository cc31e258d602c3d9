#include "backend/vulkan/pass_writer.h"

#include <algorithm>
#include <cstring>

namespace scoria::vulkan {

template <typename Record>
Record& PassWriter::record(Section section, int index) {
  return reinterpret_cast<Record*>(data_ + offsets_[section] + kCountBytes)[index];
}

template <typename Record>
void PassWriter::append(Section section, const Record& value) {
  record<Record>(section, counts_[section]++) = value;
}

void PassWriter::begin(std::byte* data, Family family, double work_budget) {
  data_ = data;
  family_ = family;
  work_budget_ = work_budget;
  for (int section = 0; section < kSectionCount; ++section) offsets_[section] = limits_.offset(section);
  counts_ = {};
  work_ = 0;
  keys_read_ = 0;
  last_segment_ = edits_segment_ = nullptr;
}

bool PassWriter::try_add(const Segment& segment, int index, const OutputPlace* place) {
  const int position = segment.start + index;
  const bool continues = last_segment_ == &segment;
  const double work = model_.per_row + model_.per_key * position + (place != nullptr ? model_.per_output : 0);

  std::array<int, kSectionCount> needed{};
  if (family_ == Family::decode) {
    needed[kSplits] = position / kSplitKeys + 1;
  } else {
    needed[kTiles] = 1;
    needed[kPageTable] = continues ? 1 : position / kPageTokens + 1;
  }
  if (place != nullptr) {
    needed[kOutputs] = 1;
    needed[kEdits] = edits_segment_ == &segment ? 0 : static_cast<int>(segment.sampling.edits.size());
  }
  if (counts_[kRows] > 0) {
    const int granule = row_granule(family_);
    const bool out_of_time = counts_[kRows] % granule == 0 && work_ + granule * work > work_budget_;
    if (counts_[kRows] == limits_.rows(family_) || out_of_time) return false;
    for (int section = 0; section < kSectionCount; ++section) {
      if (counts_[section] + needed[section] > limits_.records[section]) return false;
    }
  }

  const auto first_split = static_cast<uint32_t>(counts_[kSplits]);
  if (family_ == Family::decode) {
    add_splits(segment, position);
  } else {
    add_to_tile(segment, position, continues);
  }
  if (place != nullptr) add_output(segment, index, *place);
  const int32_t token = segment.tokens[index];
  append(kRows, RowRecord{.page = page_address(segment, position / kPageTokens),
                          .token = token == kLastSampled ? -1 - segment.slot : token,
                          .position = static_cast<uint32_t>(position),
                          .first_split = first_split});
  work_ += work;
  last_segment_ = &segment;
  return true;
}

Address PassWriter::page_address(const Segment& segment, int page) const {
  return pages_.region(segment.pages[page]).address;
}

void PassWriter::add_splits(const Segment& segment, int position) {
  SplitRecord split{.row = static_cast<uint32_t>(counts_[kRows]),
                    .position = static_cast<uint32_t>(position)};
  for (int page = 0; page <= position / kPageTokens; ++split.index) {
    for (Address& address : split.pages)
      address = page_address(segment, std::min(page++, position / kPageTokens));
    append(kSplits, split);
  }
  keys_read_ += position + 1;
}

void PassWriter::add_to_tile(const Segment& segment, int position, bool continues) {
  TileRecord* tile = continues ? &record<TileRecord>(kTiles, counts_[kTiles] - 1) : nullptr;
  const uint32_t first_page = continues ? tile->first_page : counts_[kPageTable];
  for (int page = counts_[kPageTable] - first_page; page <= position / kPageTokens; ++page) {
    append(kPageTable, page_address(segment, page));
  }
  if (continues && tile->rows < limits_.tile_rows) {
    ++tile->rows;
    ++keys_read_;
    return;
  }
  append(kTiles, TileRecord{.first_row = static_cast<uint32_t>(counts_[kRows]),
                            .rows = 1,
                            .start = static_cast<uint32_t>(position),
                            .first_page = first_page});
  keys_read_ += position + 1;
}

void PassWriter::add_output(const Segment& segment, int index, const OutputPlace& place) {
  const Sampling& sampling = segment.sampling;
  if (edits_segment_ != &segment) {
    for (const LogitEdit& edit : sampling.edits) append(kEdits, edit);
    edits_segment_ = &segment;
  }
  const bool penalizes =
      sampling.repetition_penalty != 1 || sampling.presence_penalty != 0 || sampling.frequency_penalty != 0;
  const auto edit_count = static_cast<uint32_t>(sampling.edits.size());
  append(
      kOutputs,
      OutputRecord{.token = place.token,
                   .kept_logits = place.kept_logits,
                   .noise_key = noise_key(sampling.seed, segment.start + index),
                   .row = static_cast<uint32_t>(counts_[kRows]),
                   .uncounted_slot = penalizes && segment.tokens[index] == kLastSampled ? segment.slot : -1,
                   .feeds_slot = index + 1 == segment.tokens.size() ? segment.slot : -1,
                   .temperature = sampling.temperature,
                   .top_k = static_cast<uint32_t>(sampling.top_k < vocabulary_ ? sampling.top_k : 0),
                   .top_p = sampling.top_p,
                   .min_p = sampling.min_p,
                   .repetition_penalty = sampling.repetition_penalty,
                   .presence_penalty = sampling.presence_penalty,
                   .frequency_penalty = sampling.frequency_penalty,
                   .first_edit = counts_[kEdits] - edit_count,
                   .edit_count = edit_count});
}

void PassWriter::finish() {
  for (int section = 0; section < kSectionCount; ++section) {
    const SectionRange range{
        .offset = static_cast<uint32_t>(offsets_[section]),
        .used_bytes = static_cast<uint32_t>(kCountBytes + counts_[section] * kRecordBytes[section])};
    std::memcpy(data_ + section * sizeof range, &range, sizeof range);
    std::memcpy(data_ + range.offset, &counts_[section], sizeof(int));
  }
}

}  // namespace scoria::vulkan
