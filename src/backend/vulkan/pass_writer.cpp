#include "backend/vulkan/pass_writer.h"

#include <algorithm>
#include <cstring>

#include "backend/drafts.h"
#include "base/integers.h"

namespace scoria::vulkan {

using graph::KvKind;

OutputRecord sampler_record(const Sampling& sampling, int position, int vocabulary) {
  return {.noise_key = noise_key(sampling.seed, position),
          .uncounted_slot = -1,
          .feeds_slot = -1,
          .temperature = sampling.temperature,
          .top_k = static_cast<uint32_t>(sampling.top_k < vocabulary ? sampling.top_k : 0),
          .top_p = sampling.top_p,
          .min_p = sampling.min_p,
          .repetition_penalty = sampling.repetition_penalty,
          .presence_penalty = sampling.presence_penalty,
          .frequency_penalty = sampling.frequency_penalty};
}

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
  keys_read_ = {};
  last_segment_ = edits_segment_ = nullptr;
}

int PassWriter::oldest_key(KvKind kind, int position) const {
  return kind == KvKind::full ? 0 : std::max(position + 1 - limits_.window, 0);
}

double PassWriter::work_of(int position, bool has_output) const {
  double work = model_.per_row + (has_output ? model_.per_output : 0);
  for (const KvKind kind : kKvKinds) work += model_.per_key[kind] * (position - oldest_key(kind, position));
  return work;
}

// A chunk is never cut, so its first row asks for the room of all its rows. Nor are the drafts of a run cut
// from the row before them.
bool PassWriter::has_room(const Segment& segment, int index) const {
  const int position = segment.start + index;
  const auto length = static_cast<int>(segment.tokens.size());
  const bool in_chunks = family_ == Family::prefill && limits_.records[kChunks] > 0;
  const bool in_tail = index + 1 >= firm_rows(segment);
  const bool has_runs = limits_.records[kRuns] > 0;
  if (counts_[kRows] == 0 || (in_chunks && position % kPageTokens != 0)) return true;
  if (has_runs && index >= firm_rows(segment)) return true;
  const int rows = in_chunks || (has_runs && in_tail) ? std::min(length - index, kPageTokens) : 1;
  const bool continues = last_segment_ == &segment;

  std::array<int, kSectionCount> needed{};
  needed[kRuns] = has_runs && !continues ? 1 : 0;
  needed[kChunks] = in_chunks ? 1 : 0;
  needed[kOutputs] = std::clamp(index + rows - (length - segment.outputs), 0, rows);
  const auto edits = static_cast<int>(segment.sampling.edits.size());
  if (needed[kOutputs] > 0 && edits_segment_ != &segment) needed[kEdits] = edits;
  if (segment.drafts > 0 && in_tail && has_penalties(segment.sampling))
    needed[kEdits] = rows * (edits + segment.drafts);
  if (family_ == Family::prefill) needed[kTiles] = ceil_div(rows, limits_.tile_rows);
  for (const KvKind kind : kKvKinds) {
    if (!uses(kind)) continue;
    const auto spanned = [&](int newest, int unit) {
      return newest / unit - oldest_key(kind, newest) / unit + 1;
    };
    if (family_ == Family::decode) {
      for (int i = 0; i < rows; ++i) needed[kSplitSections[kind]] += spanned(position + i, kSplitKeys);
    } else {
      needed[kTableSections[kind]] = continues ? 1 : spanned(position, kPageTokens);
    }
  }
  for (int section = 0; section < kSectionCount; ++section) {
    if (counts_[section] + needed[section] > limits_.records[section]) return false;
  }
  const int granule = row_granule(family_);
  const bool out_of_time = counts_[kRows] >= granule &&
                           counts_[kRows] % granule < (in_chunks ? kPageTokens : 1) &&
                           work_ + granule * work_of(position, needed[kOutputs] > 0) > work_budget_;
  return counts_[kRows] + rows <= limits_.rows(family_) && !out_of_time;
}

bool PassWriter::try_add(const Segment& segment, int index, const OutputPlace* place) {
  if (!has_room(segment, index)) return false;
  const int position = segment.start + index;
  const bool continues = last_segment_ == &segment;
  const int32_t token = segment.tokens[index];
  RowRecord row{.token = token == kLastSampled ? -1 - segment.slot : token,
                .position = static_cast<uint32_t>(position)};
  for (const KvKind kind : kKvKinds) {
    if (!uses(kind)) continue;
    row.pages[kind] = memory_.page_address(segment, kind, position / kPageTokens);
    if (family_ == Family::decode) row.first_splits[kind] = add_splits(segment, kind, position);
  }
  if (family_ == Family::prefill) add_to_tile(segment, position, continues);
  if (limits_.records[kRuns] > 0) {
    add_to_run(segment, index, continues);
    row.run = counts_[kRuns] - 1;
  }
  if (place != nullptr) add_output(segment, index, *place);
  append(kRows, row);
  work_ += work_of(position, place != nullptr);
  last_segment_ = &segment;
  return true;
}

bool PassWriter::try_add(const OutputRecord& output) {
  if (counts_[kOutputs] == limits_.records[kOutputs]) return false;
  append(kOutputs, output);
  return true;
}

// Returns the row's entry for `first_splits`.
uint32_t PassWriter::add_splits(const Segment& segment, KvKind kind, int position) {
  const int oldest = oldest_key(kind, position);
  SplitRecord split{.row = static_cast<uint32_t>(counts_[kRows]),
                    .position = static_cast<uint32_t>(position),
                    .index = static_cast<uint32_t>(oldest / kSplitKeys)};
  const uint32_t first = counts_[kSplitSections[kind]] - split.index;
  for (int page = oldest / kSplitKeys * (kSplitKeys / kPageTokens); page <= position / kPageTokens;
       ++split.index) {
    for (Address& address : split.pages) {
      address = memory_.page_address(segment, kind,
                                     std::clamp(page++, oldest / kPageTokens, position / kPageTokens));
    }
    append(kSplitSections[kind], split);
  }
  keys_read_[kind] += position + 1 - oldest;
  return first;
}

void PassWriter::add_to_tile(const Segment& segment, int position, bool continues) {
  TileRecord* last = continues ? &record<TileRecord>(kTiles, counts_[kTiles] - 1) : nullptr;
  const bool extends = continues && last->rows < limits_.tile_rows;
  TileRecord tile{.first_row = static_cast<uint32_t>(counts_[kRows]),
                  .rows = 1,
                  .start = static_cast<uint32_t>(position)};
  for (const KvKind kind : kKvKinds) {
    if (!uses(kind)) continue;
    const Section table = kTableSections[kind];
    const int oldest = oldest_key(kind, position);
    tile.first_pages[kind] = continues ? last->first_pages[kind] : counts_[table] - oldest / kPageTokens;
    for (auto page = static_cast<int>(counts_[table] - tile.first_pages[kind]);
         page <= position / kPageTokens; ++page) {
      append(table, memory_.page_address(segment, kind, page));
    }
    keys_read_[kind] += extends ? 1 : position + 1 - oldest;
  }
  if (extends) {
    ++last->rows;
  } else {
    append(kTiles, tile);
  }
}

void PassWriter::add_to_run(const Segment& segment, int index, bool continues) {
  const auto row = static_cast<uint32_t>(counts_[kRows]);
  if (!continues) {
    append(kRuns, RunRecord{.state_before = memory_.state_address(index == 0 ? segment.state_before
                                                                             : segment.state_after),
                            .state_after = memory_.state_address(segment.state_after),
                            .first_row = row,
                            .first_chunk = static_cast<uint32_t>(counts_[kChunks])});
  }
  auto& run = record<RunRecord>(kRuns, counts_[kRuns] - 1);
  ++run.rows;
  if (index < firm_rows(segment)) ++run.firm_rows;
  if (family_ == Family::decode || limits_.records[kChunks] == 0) return;
  if ((segment.start + index) % kPageTokens == 0) append(kChunks, ChunkRecord{.first_row = row});
  ++record<ChunkRecord>(kChunks, counts_[kChunks] - 1).rows;
}

void PassWriter::add_output(const Segment& segment, int index, const OutputPlace& place) {
  const Sampling sampling = after_drafts(segment.sampling, drafts_through(segment, index), draft_edits_);
  const bool penalizes = has_penalties(sampling);
  if (edits_segment_ != &segment || (penalizes && index >= firm_rows(segment))) {
    for (const LogitEdit& edit : sampling.edits) append(kEdits, edit);
    edits_segment_ = &segment;
    // No wipe reaches this copy.
    std::ranges::fill(draft_edits_, LogitEdit{});
    draft_edits_.clear();
  }
  OutputRecord output = sampler_record(sampling, segment.start + index, vocabulary_);
  output.token = place.token;
  output.kept_logits = place.kept_logits;
  output.held_logits = place.held_logits;
  output.row = counts_[kRows];
  output.edit_count = sampling.edits.size();
  output.first_edit = counts_[kEdits] - output.edit_count;
  if (penalizes && segment.tokens[index] == kLastSampled) output.uncounted_slot = segment.slot;
  if (place.held_logits != 0) {
    output.temperature = 0;  // the cheapest way to a token that nobody reads
  } else if (index + 1 == segment.tokens.size()) {
    output.feeds_slot = segment.slot;
  }
  append(kOutputs, output);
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
