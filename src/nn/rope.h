// Rotary position embeddings, from a config's settings.
#pragma once

#include "checkpoint/config.h"
#include "graph/graph.h"

namespace scoria::nn {

inline constexpr int kMaxContextLength = 1 << 24;  // an f32 holds every position up to here

struct Rope {
  graph::Rotation rotation;
  // YaRN lengthens both queries and keys, which is the same as scaling their products.
  float score_factor = 1;
  int stretched_context = 0;  // tokens, if the scaling itself promises a length
};

// Reads `rope_theta` with `rope_scaling`, or `rope_parameters`. The kinds are default, linear, llama3 and
// yarn, over whole heads.
Rope read_rope(const Config& config, int head_size, int context_length);

}  // namespace scoria::nn
