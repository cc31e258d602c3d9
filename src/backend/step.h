// One step of a model: a flat, ragged batch of rows from any number of sequences.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "backend/sampling.h"
#include "graph/graph.h"

namespace scoria {

// Tokens in a KV page. A page holds them for every full layer, and a window page for every windowed one.
inline constexpr int kPageTokens = 32;

inline constexpr int32_t kNoPage = -1;
inline constexpr int32_t kNoState = -1;

// The first window page that the row at `position` reads.
constexpr int first_window_page(int position, int window) {
  return position < window ? 0 : (position - window + 1) / kPageTokens;
}

// As a segment's first token: the token last sampled for its slot, which the host may not have read yet.
// After a row that was not finite, it is token 0.
inline constexpr int32_t kLastSampled = -1;

// As any token: the row stands for part of an image. See graph::Embed.
inline constexpr int32_t kGivenRow = -2;

// The role, never the number of rows, chooses a row's arithmetic. A back end may round the two differently.
enum class Role : uint8_t { prompt, generated };

// Which keys the rows of a segment see. Only prompt rows may see ahead.
enum class Sight : uint8_t {
  causal,
  ahead_in_windows,  // in windowed states, each also sees the later rows of the segment
  whole,             // each sees what the first row sees, and all of the segment
};

using Position = std::array<int32_t, graph::kPositionAxes>;

// For graph::Softmax and graph::Draw.
struct Denoising {
  float temperature = 1;
  float draw_temperature = 0;
  uint64_t seed = 0;
};

// Consecutive tokens of one sequence. The step writes their keys and values into the sequence's pages; the
// caller commits as many as it likes by starting the sequence's next segment after them.
struct Segment {
  int slot;  // names the sequence among those running; below Capacity::sequences
  Role role;
  int start;  // position of the first token
  std::span<const int32_t> tokens;
  std::span<const int32_t> pages;  // page i holds positions from i * kPageTokens; covers the last token

  int outputs = 0;           // the last `outputs` rows get logits and a sampled token
  bool keep_logits = false;  // return those logits too, as they were before any edit
  Sampling sampling;

  // Empty unless the graph has windows. Indexed as `pages` is. Entries before first_window_page(start, the
  // longest window) are not read, and may be kNoPage.
  std::span<const int32_t> window_pages;

  // If the graph has recurrent layers. A state holds what they all carry. The step starts from
  // `state_before`, which is kNoState at position 0, and leaves the result in `state_after`. Where the two
  // differ the first stays as it was: that is how a snapshot is taken, and how it is resumed. Prompt rows
  // then start on a page boundary, so that a back end may run them in chunks.
  int32_t state_before = kNoState;
  int32_t state_after = kNoState;

  // How many of the last tokens are guesses, in a generated segment with more outputs than that.
  // `state_after` is the state before them, and each counts toward the penalties of its own and later rows.
  int drafts = 0;

  Sight sight = Sight::causal;
  // Rotations take row i to be at start + i + position_shift on every axis, or at positions[i] if there are
  // any. They lie in 0 .. Capacity::context.
  int position_shift = 0;
  std::span<const Position> positions;
  // [rows, input_width]; may be empty if no row reads it.
  std::span<const float> inputs;
  // [rows, feature_width], filled by the end of the step's wait(); empty if they are not wanted.
  std::span<float> features;
  Denoising denoising;
};

// Segments have distinct slots, and none reads a page or a state that another writes.
using Step = std::span<const Segment>;

// The limits that a program is compiled for.
struct Capacity {
  int rows = 1;       // in one step
  int sequences = 1;  // slots
  int outputs = 1;    // in one step
  int context = 1;    // tokens of one sequence
  // Memory for each of these is taken when it is first used.
  int pages = 1;
  int window_pages = 0;
  int states = 0;

  int drafts = 0;      // in one segment
  int draft_rows = 0;  // generated rows in one step, beyond one for each slot, that should still be quick
};

// Parts of a program's memory, by number.
struct Holdings {
  std::span<const int32_t> pages;
  std::span<const int32_t> window_pages;
  std::span<const int32_t> states;
};

// The token of a row whose logits held a NaN or an infinity.
inline constexpr int32_t kNotFinite = -1;

struct Output {
  int32_t token;
  std::span<const float> logits;  // empty unless kept
};

// Guards kernels, which have no bounds checks of their own, against a caller that breaks the rules above.
class StepChecker {
 public:
  StepChecker(const graph::Graph& graph, const Capacity& capacity);

  // Aborts on a bad step.
  void check(Step step) const;
  void check(const Holdings& holdings) const;

 private:
  void check_tokens_and_inputs(const Segment& segment) const;
  void check_positions(const Segment& segment) const;

  Capacity capacity_;
  int window_;
  bool is_recurrent_;
  int64_t embedding_rows_;
  int vocabulary_;
  int input_width_;
  int feature_width_;
  bool every_row_reads_inputs_ = false;
  bool rewrites_a_state_ = false;
};

}  // namespace scoria
