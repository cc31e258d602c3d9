// Describes how sequences are cut into steps, and runs such a description on a program.
#pragma once

#include <compare>
#include <map>
#include <optional>
#include <vector>

#include "backend/backend.h"

namespace scoria::testing {

struct Sequence {
  int slot;
  std::vector<int32_t> tokens;  // by position
  std::vector<int32_t> pages;
  Sampling sampling;

  // See with_memory_for().
  std::vector<int32_t> window_pages;  // each as it is while the sequence holds it
  int32_t state = kNoState;
  std::vector<float> inputs;  // [position][Script::input_width]

  std::vector<Position> positions;  // by position; may be empty
  int position_shift = 0;
  Denoising denoising;
};

// A segment of Script::sequences[sequence].
struct Piece {
  static constexpr int kEveryRow = -1;

  int sequence;
  Role role;
  int start;
  int count;
  int outputs = kEveryRow;

  // In place of the sequence's own state.
  std::optional<int32_t> state_before;
  std::optional<int32_t> state_after;

  Sight sight = Sight::causal;
};

struct Script {
  std::vector<Sequence> sequences;
  std::vector<std::vector<Piece>> steps;
  int window = 0;  // window pages that it has left behind are played as kNoPage
  int input_width = 0;
  int feature_width = 0;
};

struct RowId {
  int sequence;
  int position;
  auto operator<=>(const RowId&) const = default;
};

// A row with no output has one only if the graph has features.
struct RowResult {
  int32_t token;
  std::vector<float> logits;
  std::vector<float> features;
};

using Transcript = std::map<RowId, RowResult>;

// Seeded tokens below `vocabulary`. Slots and pages are given out in order.
std::vector<Sequence> make_sequences(const std::vector<int>& lengths, int vocabulary);

// Positions `begin` .. `end - 1` in pieces of at most `size` rows.
std::vector<Piece> cut(int sequence, Role role, int begin, int end, int size);

// The first `prompt_length` positions as prompt, and the rest up to `length` as generated rows.
std::vector<Piece> prompt_then_generate(int sequence, int prompt_length, int length, int prompt_size,
                                        int generated_size = 1);

// Prompt rows with no outputs.
Piece seeing(Sight sight, int sequence, int start, int count);

// Step i holds the i-th piece of each lane that has one.
std::vector<std::vector<Piece>> side_by_side(const std::vector<std::vector<Piece>>& lanes);

// The same pieces, each in a step of its own.
Script one_at_a_time(Script script);

// Gives out the states and window pages that the graph needs, and seeded inputs to sequences that lack them.
// A window page is used again, by any sequence, in the first step that no longer reads it.
Script with_memory_for(const graph::Graph& graph, Script script);

// The smallest capacity that fits the script.
Capacity capacity_for(const Script& script);

// Runs the steps one at a time. A row that is computed twice keeps its last result.
Transcript play(Program& program, const Script& script);
// Compiles the graph for the script, with_memory_for() it.
Transcript play(Backend& backend, const graph::Graph& graph, const Script& script);

}  // namespace scoria::testing
