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

void PassWriter::begin(std::byte* data, Family family, const Pace& pace) {
  data_ = data;
  family_ = family;
  pace_ = &pace;
  for (int section = 0; section < kSectionCount; ++section) offsets_[section] = limits_.offset(section);
  counts_ = {};
  work_ = {};
  keys_read_ = {};
  last_segment_ = edits_segment_ = nullptr;
}

Work PassWriter::work_of(const Segment& segment, int position, bool has_output) const {
  Work work{.products = model_.per_row + (has_output ? model_.per_output : 0)};
  for (const KvKind kind : kKvKinds) {
    const VisibleKeys keys = visible_keys(segment, kind);
    work.attention += model_.per_key[kind] * (keys.end(position) - keys.begin(position));
  }
  return work;
}

// How many rows from this one on must share a pass, or 0 if an earlier row has asked for its room. A chunk is
// never cut, nor are the drafts of a run from the row before them.
int PassWriter::rows_tied_to(const Segment& segment, int index) const {
  const auto length = static_cast<int>(segment.tokens.size());
  const bool has_runs = limits_.records[kRuns] > 0;
  if (limits_.must_not_cut(segment)) return index == 0 ? length : 0;
  if (in_chunks() && (segment.start + index) % kPageTokens != 0) return 0;
  if (has_runs && index >= firm_rows(segment)) return 0;
  return in_chunks() || (has_runs && index + 1 == firm_rows(segment)) ? std::min(length - index, kPageTokens)
                                                                      : 1;
}

bool PassWriter::has_room(const Segment& segment, int index, int rows) const {
  const int position = segment.start + index;
  const auto length = static_cast<int>(segment.tokens.size());
  const bool continues = last_segment_ == &segment;

  std::array<int64_t, kSectionCount> needed{};
  needed[kRuns] = limits_.records[kRuns] > 0 && !continues ? 1 : 0;
  needed[kChunks] = in_chunks() ? ceil_div(rows, kPageTokens) : 0;
  needed[kOutputs] = std::clamp(index + rows - (length - segment.outputs), 0, rows);
  const int64_t edits = std::ssize(segment.sampling.edits);
  if (needed[kOutputs] > 0 && edits_segment_ != &segment) needed[kEdits] = edits;
  if (segment.drafts > 0 && index + rows >= firm_rows(segment) && has_penalties(segment.sampling))
    needed[kEdits] = rows * (edits + segment.drafts);
  if (family_ != Family::decode) needed[kTiles] = ceil_div(rows, limits_.tile_rows);
  for (const KvKind kind : kKvKinds) {
    if (!uses(kind)) continue;
    const VisibleKeys keys = visible_keys(segment, kind);
    if (family_ == Family::decode) {
      for (int newest = position; newest < position + rows; ++newest)
        needed[kSplitSections[kind]] += newest / kSplitKeys - keys.begin(newest) / kSplitKeys + 1;
    } else {
      needed[kTableSections[kind]] =
          continues ? 1 : (position + rows - 1) / kPageTokens - keys.begin(position) / kPageTokens + 1;
    }
  }
  for (int section = 0; section < kSectionCount; ++section) {
    if (counts_[section] + needed[section] > limits_.records[section]) return false;
  }
  return counts_[kRows] + rows <= limits_.rows(family_);
}

bool PassWriter::has_time(const Segment& segment, int index, bool has_output) const {
  const bool uncut = limits_.must_not_cut(segment);
  const int granule = row_granule(family_);
  if (!uncut && (counts_[kRows] < granule || counts_[kRows] % granule >= (in_chunks() ? kPageTokens : 1)))
    return true;
  const int rows = uncut ? static_cast<int>(segment.tokens.size()) : granule;
  return pace_->submissions(work_.plus(work_of(segment, segment.start + index, has_output), rows)) <= 1;
}

bool PassWriter::try_add(const Segment& segment, int index, const RowPlaces& places) {
  const int tied = counts_[kRows] == 0 ? 0 : rows_tied_to(segment, index);
  if (tied > 0 && !(has_room(segment, index, tied) && has_time(segment, index, places.has_output)))
    return false;
  const int position = segment.start + index;
  const bool continues = last_segment_ == &segment;
  if (!continues) segment_first_row_ = counts_[kRows];
  const int32_t token = segment.tokens[index] == kGivenRow ? 0 : segment.tokens[index];
  RowRecord row{.token = token == kLastSampled ? -1 - segment.slot : token,
                .position = static_cast<uint32_t>(position),
                .rotary = rotary_position(segment, index),
                .inputs = places.inputs,
                .features = places.features,
                .noise_key = noise_key(segment.denoising.seed, position),
                .temperature = segment.denoising.temperature,
                .draw_temperature = segment.denoising.draw_temperature};
  for (const KvKind kind : kKvKinds) {
    if (!uses(kind)) continue;
    row.pages[kind] = memory_.page_address(segment, kind, position / kPageTokens);
    if (family_ == Family::decode) row.first_splits[kind] = add_splits(segment, kind, row);
  }
  if (family_ != Family::decode) add_to_tile(segment, position, continues);
  if (limits_.records[kRuns] > 0) {
    add_to_run(segment, index, continues);
    row.run = counts_[kRuns] - 1;
  }
  append(kRows, row);
  work_ = work_.plus(work_of(segment, position, false));
  last_segment_ = &segment;
  return true;
}

bool PassWriter::try_add(const OutputRecord& output) {
  if (counts_[kOutputs] == limits_.records[kOutputs]) return false;
  append(kOutputs, output);
  return true;
}

// Returns the row's entry for `first_splits`.
uint32_t PassWriter::add_splits(const Segment& segment, KvKind kind, const RowRecord& row) {
  const auto position = static_cast<int>(row.position);
  const int oldest = visible_keys(segment, kind).begin(position);
  SplitRecord split{.row = static_cast<uint32_t>(counts_[kRows]),
                    .position = row.position,
                    .index = static_cast<uint32_t>(oldest / kSplitKeys),
                    .rotary = row.rotary,
                    .earlier_rows = static_cast<uint32_t>(counts_[kRows] - segment_first_row_)};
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
    const VisibleKeys keys = visible_keys(segment, kind);
    const int oldest = keys.begin(position);
    tile.horizons[kind] = keys.least_end;
    tile.anchor = keys.last_anchor;
    tile.first_pages[kind] = continues ? last->first_pages[kind] : counts_[table] - oldest / kPageTokens;
    for (auto page = static_cast<int>(counts_[table] - tile.first_pages[kind]);
         page * kPageTokens < keys.end(position); ++page) {
      append(table, memory_.page_address(segment, kind, page));
    }
    keys_read_[kind] += keys.end(position) - (extends ? keys.end(position - 1) : oldest);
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
  if (!in_chunks()) return;
  if ((segment.start + index) % kPageTokens == 0) append(kChunks, ChunkRecord{.first_row = row});
  ++record<ChunkRecord>(kChunks, counts_[kChunks] - 1).rows;
}

bool PassWriter::try_add_output(const Segment& segment, int index, int row, const OutputPlace& place) {
  if (counts_[kOutputs] == limits_.records[kOutputs]) return false;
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
  output.row = row;
  output.edit_count = sampling.edits.size();
  output.first_edit = counts_[kEdits] - output.edit_count;
  if (penalizes && segment.tokens[index] == kLastSampled) output.uncounted_slot = segment.slot;
  if (place.held_logits != 0) {
    output.temperature = 0;  // the cheapest way to a token that nobody reads
  } else if (index + 1 == segment.tokens.size()) {
    output.feeds_slot = segment.slot;
  }
  append(kOutputs, output);
  work_.products += model_.per_output;
  return true;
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
