// A pass is one submission: rows of one family, cut from a step. This is what its kernels read about it.
// Recordings are fixed, so everything that varies lives here. The shaders declare the same records.
#pragma once

#include <array>
#include <cstdint>

#include "backend/step.h"
#include "base/integers.h"

namespace scoria::vulkan {

// Which kernels run a row. Without cooperative matrices there is no prefill family. Prompts then use the
// decode family, but for segments that must lie in one pass: the uncut family has the same products, and
// attends by tiles.
enum class Family : uint8_t { decode, prefill, uncut };

inline constexpr std::array kFamilies = {Family::decode, Family::prefill, Family::uncut};

// Fewer rows than this take hardly less time, so a pass is never cut finer for the sake of time.
constexpr int row_granule(Family family) {
  return family == Family::prefill ? 64 : 8;
}

inline constexpr int kSplitKeys = 128;

// Something that full and windowed KV states each have one of.
template <typename T>
struct ByKind {
  std::array<T, 2> both{};

  T& operator[](graph::KvKind kind) { return both[static_cast<int>(kind)]; }
  const T& operator[](graph::KvKind kind) const { return both[static_cast<int>(kind)]; }
};

inline constexpr std::array kKvKinds = {graph::KvKind::full, graph::KvKind::windowed};

struct alignas(16) RowRecord {
  ByKind<uint64_t> pages;
  int32_t token;  // below zero: the token last sampled for slot -1 - token
  uint32_t position;
  ByKind<uint32_t> first_splits;  // less the index of that split, modulo 2^32
  uint32_t run;
  Position rotary;
  uint64_t inputs;
  uint64_t features;
  uint64_t noise_key;
  float temperature;
  float draw_temperature;
};

// Floats that a feature takes in a row of the host's. Whole cache lines cross the bus fastest.
constexpr int exported_width(int width) {
  return round_up(width, graph::kColumnAlignment);
}

// The consecutive rows of one sequence, for recurrent layers.
struct alignas(16) RunRecord {
  uint64_t state_before;
  uint64_t state_after;
  uint32_t first_row;
  uint32_t rows;
  uint32_t first_chunk;
  uint32_t firm_rows;  // that `state_after` follows; the others are drafts
};

// The rows of a run that lie in one page.
struct ChunkRecord {
  uint32_t first_row;
  uint32_t rows;
};

struct alignas(16) OutputRecord {
  uint64_t token;
  uint64_t kept_logits;
  uint64_t held_logits;
  uint64_t mask;
  uint64_t noise_key;
  uint32_t row;
  int32_t uncounted_slot;
  int32_t feeds_slot;
  float temperature;
  uint32_t top_k;
  float top_p;
  float min_p;
  float repetition_penalty;
  float presence_penalty;
  float frequency_penalty;
  uint32_t first_edit;
  uint32_t edit_count;
};

// kSplitKeys keys of one decode row.
struct alignas(16) SplitRecord {
  std::array<uint64_t, kSplitKeys / kPageTokens> pages;
  uint32_t row;
  uint32_t position;
  uint32_t index;
  Position rotary;
  uint32_t earlier_rows;  // of its segment in this pass
};

// Consecutive rows of one sequence, outside the decode family.
struct alignas(16) TileRecord {
  uint32_t first_row;
  uint32_t rows;
  uint32_t start;
  ByKind<uint32_t> first_pages;  // where its page 0 is, or would be, in each table, modulo 2^32
  ByKind<uint32_t> horizons;     // VisibleKeys::least_end
  uint32_t anchor;               // VisibleKeys::last_anchor
};

static_assert(sizeof(RowRecord) == 80 && sizeof(RunRecord) == 32 && sizeof(OutputRecord) == 96 &&
              sizeof(SplitRecord) == 64 && sizeof(TileRecord) == 32 && sizeof(LogitEdit) == 16);

// The data begins with a SectionRange for each section. A section is its number of records, in 16 bytes, and
// then the records.
enum Section : uint8_t {
  kRows,
  kRuns,
  kChunks,
  kOutputs,
  kSplits,
  kWindowSplits,
  kTiles,
  kPageTable,
  kWindowPageTable,
  kEdits,
  kSectionCount,
};

inline constexpr ByKind<Section> kSplitSections = {{kSplits, kWindowSplits}};
inline constexpr ByKind<Section> kTableSections = {{kPageTable, kWindowPageTable}};

inline constexpr std::array<int, kSectionCount> kRecordBytes = {
    sizeof(RowRecord),   sizeof(RunRecord),  sizeof(ChunkRecord), sizeof(OutputRecord), sizeof(SplitRecord),
    sizeof(SplitRecord), sizeof(TileRecord), sizeof(uint64_t),    sizeof(uint64_t),     sizeof(LogitEdit)};
inline constexpr int kCountBytes = 16;

struct SectionRange {
  uint32_t offset;
  uint32_t used_bytes;
};

// The most that one pass may hold. A section that the graph has no use for holds no records.
struct PassLimits {
  std::array<int, kSectionCount> records{};
  // Each is 0 without its family. No program has both of the last two.
  int decode_rows = 0;
  int prefill_rows = 0;
  int uncut_rows = 0;
  int tile_rows = 0;
  int window = 0;  // the longest
  bool attends = false;
  bool rewrites_a_state = false;  // layers take turns in one, so no later pass could read it

  int rows(Family family) const {
    return std::array{decode_rows, prefill_rows, uncut_rows}[static_cast<int>(family)];
  }

  // The family that attends by tiles, which alone can see ahead.
  Family tiled_family() const { return prefill_rows > 0 ? Family::prefill : Family::uncut; }

  // Whether each layer must write all of the segment's keys before any of its rows attends.
  bool must_not_cut(const Segment& segment) const {
    return rewrites_a_state || (attends && segment.sight == Sight::whole) ||
           (attends && window > 0 && segment.sight == Sight::ahead_in_windows);
  }

  // Of a section's count; of the end for kSectionCount.
  int64_t offset(int section) const {
    int64_t at = kSectionCount * sizeof(SectionRange);
    for (int s = 0; s < section; ++s)
      at += kCountBytes + (int64_t{records[s]} * kRecordBytes[s] + 15) / 16 * 16;
    return at;
  }
};

}  // namespace scoria::vulkan
