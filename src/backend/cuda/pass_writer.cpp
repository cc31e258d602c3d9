#include "backend/cuda/pass_writer.h"

#include <algorithm>

#include "backend/drafts.h"
#include "backend/segment_rows.h"

namespace scoria::cuda {
namespace {

// Multiply-adds of attention in a pass of prompt rows: about 0.2 s at an H100's likely rate. Long prompts
// would otherwise make passes ever longer.
constexpr double kMostWork = 2e13;

int length_of(const Segment& segment) {
  return static_cast<int>(segment.tokens.size());
}

// Of the sampler's edits, for the segment's rows `first` .. `end` - 1.
int edits_needed(const Segment& segment, int first, int end) {
  if (end <= std::max(first, length_of(segment) - segment.outputs)) return 0;
  const auto edits = static_cast<int>(segment.sampling.edits.size());
  const bool has_own = has_penalties(segment.sampling) && end > firm_rows(segment);
  return has_own ? (segment.drafts + 1) * (edits + segment.drafts) : edits;
}

}  // namespace

void PassWriter::begin(const Pass& records) {
  pass_ = records;
  counts_ = {};
  work_ = 0;
  keys_read_ = {};
}

double PassWriter::work_of(int start, int rows) const {
  double work = 0;
  for (int kind = 0; kind < kKvKinds; ++kind) {
    const KeyRange keys = keys_of(kind, start + rows / 2);
    work += layout_.work_per_key[kind] * rows * (keys.last - keys.first);
  }
  return work;
}

// The rows of a step always fit. Those that see ahead are never cut from one another.
int PassWriter::fitting_prompt_rows(const Segment& segment, int first) const {
  const int start = segment.start + first;
  int rows = length_of(segment) - first;
  while (segment.sight == Sight::causal && rows > kTileRows && work_ + work_of(start, rows) > kMostWork) {
    rows = (rows - 1) / kTileRows * kTileRows;
  }
  int pages = 0;
  for (int kind = 0; kind < kKvKinds; ++kind) {
    if (uses(kind)) pages += (start + rows - 1) / kPageTokens - keys_of(kind, start).first / kPageTokens + 1;
  }
  const bool fits = work_ + work_of(start, rows) <= kMostWork &&
                    counts_.pages + pages <= layout_.limits.pages &&
                    counts_.edits + edits_needed(segment, first, first + rows) <= layout_.limits.edits;
  return fits || counts_.rows == 0 ? rows : 0;
}

// No state is kept between drafts, so they are never cut from the row before them.
int PassWriter::fitting_generated_rows(const Segment& segment, int first) const {
  std::array splits = std::to_array(counts_.splits);
  int end = first;
  while (end < length_of(segment)) {
    const int next = end + 1 == firm_rows(segment) ? length_of(segment) : end + 1;
    bool fits = counts_.rows + next - first <= layout_.decode_rows &&
                counts_.edits + edits_needed(segment, first, next) <= layout_.limits.edits;
    for (int kind = 0; kind < kKvKinds; ++kind) {
      for (int index = end; index < next && uses(kind); ++index) {
        const KeyRange keys = keys_of(kind, segment.start + index);
        splits[kind] += keys.last / kSplitKeys - keys.first / kSplitKeys + 1;
      }
      fits = fits && splits[kind] <= layout_.limits.splits[kind];
    }
    if (!fits) break;
    end = next;
  }
  return end - first;
}

int PassWriter::add(const Segment& segment, int first, const SegmentPlaces& places) {
  const int rows = segment.role == Role::prompt ? fitting_prompt_rows(segment, first)
                                                : fitting_generated_rows(segment, first);
  if (rows == 0) return 0;
  const auto row_of = [&](auto* all, size_t size) {
    return all == nullptr ? all : all + size / length_of(segment) * first;
  };
  RunRecord run{.state_before = memory_.state(first == 0 ? segment.state_before : segment.state_after),
                .state_after = memory_.state(segment.state_after),
                .inputs = row_of(places.inputs, segment.inputs.size()),
                .features = row_of(places.features, segment.features.size()),
                .first_row = counts_.rows,
                .rows = rows,
                .firm_rows = std::min(firm_rows(segment) - first, rows),
                .start = segment.start + first,
                .sees_whole = segment.sight == Sight::whole,
                .sees_ahead_in_windows = segment.sight == Sight::ahead_in_windows,
                .softmax_temperature = segment.denoising.temperature,
                .draw_temperature = segment.denoising.draw_temperature,
                .draw_seed = segment.denoising.seed};
  if (segment.role == Role::prompt) add_pages_and_tiles(segment, run);
  for (int index = first; index < first + rows; ++index) add_row(segment, index);
  add_outputs(segment, first, run, places);
  pass_.runs[counts_.runs++] = run;
  return rows;
}

void PassWriter::add(std::span<const OutputRecord> outputs) {
  std::ranges::copy(outputs, pass_.outputs);
  counts_.outputs = static_cast<int>(outputs.size());
}

void PassWriter::add_pages_and_tiles(const Segment& segment, RunRecord& run) {
  const int last = run.start + run.rows - 1;
  for (int kind = 0; kind < kKvKinds; ++kind) {
    if (!uses(kind)) continue;
    const int oldest = keys_of(kind, run.start).first;
    run.first_page[kind] = counts_.pages - oldest / kPageTokens;
    for (int page = oldest / kPageTokens; page <= last / kPageTokens; ++page)
      pass_.pages[counts_.pages++] = memory_.page(segment, kind, page);
    keys_read_[kind] += last + 1 - oldest;
  }
  for (int row = 0; row < run.rows; row += kTileRows)
    pass_.tiles[counts_.tiles++] = {counts_.runs, run.first_row + row};
  work_ += work_of(run.start, run.rows);
}

void PassWriter::add_row(const Segment& segment, int index) {
  const int32_t token = segment.tokens[index];
  RowRecord row{.token = token == kLastSampled ? fed_token(segment.slot)
                         : token == kGivenRow  ? kGivenToken
                                               : token,
                .run = counts_.runs,
                .position = segment.start + index};
  std::ranges::copy(rotary_position(segment, index), row.rotary_positions);
  for (int kind = 0; kind < kKvKinds; ++kind) {
    if (!uses(kind)) continue;
    row.pages[kind] = memory_.page(segment, kind, row.position / kPageTokens);
    if (segment.role == Role::generated) add_splits(segment, kind, row);
  }
  pass_.rows[counts_.rows++] = row;
}

void PassWriter::add_splits(const Segment& segment, int kind, RowRecord& row) {
  const KeyRange keys = keys_of(kind, row.position);
  row.first_split[kind] = counts_.splits[kind] - keys.first / kSplitKeys;
  for (int index = keys.first / kSplitKeys; index <= keys.last / kSplitKeys; ++index) {
    SplitRecord split{.row = counts_.rows, .position = row.position, .index = index};
    for (int i = 0; i < kSplitPages; ++i) {
      split.pages[i] = memory_.page(
          segment, kind,
          std::clamp(index * kSplitPages + i, keys.first / kPageTokens, keys.last / kPageTokens));
    }
    pass_.splits[kind][counts_.splits[kind]++] = split;
  }
  keys_read_[kind] += keys.last + 1 - keys.first;
}

void PassWriter::add_outputs(const Segment& segment, int first, const RunRecord& run,
                             const SegmentPlaces& places) {
  const int first_output = length_of(segment) - segment.outputs;
  const int begin = std::max(first, first_output);
  int edit_count = 0;
  for (int index = begin; index < first + run.rows; ++index) {
    if (index == begin || (index >= firm_rows(segment) && has_penalties(segment.sampling))) {
      const Sampling sampling = after_drafts(segment.sampling, drafts_through(segment, index), draft_edits_);
      for (const LogitEdit& edit : sampling.edits)
        pass_.edits[counts_.edits++] = {edit.token, edit.bias, edit.seen, edit.generated};
      edit_count = static_cast<int>(sampling.edits.size());
      std::ranges::fill(draft_edits_, LogitEdit{});  // no wipe reaches this copy
    }
    OutputRecord& output = pass_.outputs[counts_.outputs++] = places.outputs[index - first_output];
    output.row = run.first_row + index - first;
    output.first_edit = counts_.edits - edit_count;
    output.edit_count = edit_count;
  }
}

}  // namespace scoria::cuda
