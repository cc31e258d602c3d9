// A pass is one replay of a graph: rows of one role, cut from a step. Graphs are fixed, so all that varies is
// in these records. The host and the kernels share this header, and its pointers are the device's.
#pragma once

#include <cstddef>
#include <cstdint>

namespace scoria::cuda {

inline constexpr int kWarp = 32;
inline constexpr int kPageKeys = 32;
inline constexpr int kSplitPages = 4;  // decode attention cuts the keys at fixed positions
inline constexpr int kSplitKeys = kSplitPages * kPageKeys;
inline constexpr int kTileRows = 128;  // of prefill attention
inline constexpr int kKvKinds = 2;     // full, then windowed

// The consecutive rows of one sequence.
struct RunRecord {
  const float* state_before;  // null at the start of a sequence
  float* state_after;
  const float* inputs;  // of its first row, in host memory; these two may be null
  float* features;
  int first_row;
  int rows;
  int firm_rows;             // that `state_after` follows; the others are drafts
  int start;                 // the position of its first row
  int first_page[kKvKinds];  // where its page 0 is, or would be, in Pass::pages
  bool sees_whole;
  bool sees_ahead_in_windows;
  float softmax_temperature;
  float draw_temperature;
  uint64_t draw_seed;
};

inline constexpr int kGivenToken = -1;

// For the token last sampled for `slot`. It is its own inverse.
constexpr int fed_token(int slot) {
  return -2 - slot;
}

struct RowRecord {
  std::byte* pages[kKvKinds];  // that hold its key
  int token;
  int run;
  int position;
  int rotary_positions[3];
  int first_split[kKvKinds];  // where its split 0 is, or would be, in Pass::splits
};

// kSplitKeys keys of one generated row. A page that the row cannot see is replaced by one that it can.
struct SplitRecord {
  const std::byte* pages[kSplitPages];
  int row;
  int position;  // the row's
  int index;
};

// Up to kTileRows prompt rows of one run.
struct TileRecord {
  int run;
  int first_row;
};

struct EditRecord {
  int token;
  float bias;
  int seen;
  int generated;
};

struct OutputRecord {
  int32_t* token;        // in host memory, like the next two
  float* kept_logits;    // may be null
  const uint32_t* mask;  // if set, the row is sampled from `held_logits`
  float* held_logits;    // if set without a mask, the edited logits wait here for one
  uint64_t noise_key;
  int row;
  int uncounted_slot;  // whose last token counts on top of the edits, or -1
  int feeds_slot;      // or -1
  float temperature;
  int top_k;
  float top_p;
  float min_p;
  float repetition_penalty;
  float presence_penalty;
  float frequency_penalty;
  int first_edit;
  int edit_count;
};

struct PassCounts {
  int rows;
  int runs;
  int outputs;
  int tiles;
  int pages;
  int edits;
  int splits[kKvKinds];
};

struct Pass {
  PassCounts* counts;
  RunRecord* runs;
  RowRecord* rows;
  OutputRecord* outputs;
  TileRecord* tiles;
  std::byte** pages;
  EditRecord* edits;
  SplitRecord* splits[kKvKinds];
};

struct KeyRange {
  int first;
  int last;
};

// The keys that the row at `position` sees. `window` is 0 for a full state.
constexpr KeyRange causal_keys(int position, int window) {
  return {window == 0 || position < window ? 0 : position - window + 1, position};
}

constexpr KeyRange visible_keys(const RunRecord& run, int position, int window) {
  const bool sees_ahead = run.sees_whole || (run.sees_ahead_in_windows && window > 0);
  return {causal_keys(run.sees_whole ? run.start : position, window).first,
          sees_ahead ? run.start + run.rows - 1 : position};
}

}  // namespace scoria::cuda
