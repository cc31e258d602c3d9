// Evaluates a graph for one segment. Sequences never meet, so a step is its segments in turn.
#pragma once

#include <array>
#include <map>
#include <vector>

#include "backend/reference/operations.h"

namespace scoria::reference {

// [state][token of the page]
using Page = std::vector<std::array<KvEntry, kPageTokens>>;

// All that outlasts a step, by number.
struct Memory {
  std::map<int32_t, Page> pages;
  std::map<int32_t, Page> window_pages;
  std::map<int32_t, std::vector<Row>> states;
};

std::vector<Row> zero_state(const graph::Graph& graph);

// Fills the segment's features, and returns its logits.
std::vector<Row> run_segment(const graph::Graph& graph, const Segment& segment, int32_t last_sampled,
                             Memory& memory);

}  // namespace scoria::reference
