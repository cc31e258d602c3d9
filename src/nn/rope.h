// Rotary position embeddings, from a config's settings.
#pragma once

#include "checkpoint/config.h"
#include "graph/graph.h"

namespace scoria::nn {

inline constexpr int kMaxContextLength = 1 << 24;  // an f32 holds every position up to here

struct Rope {
  graph::Rotation rotation;
  // YaRN lengthens what it rotates of both queries and keys, which is the same as scaling their products.
  float score_factor = 1;
  int stretched_context = 0;  // tokens, if the scaling itself promises a length
};

// A family's values for keys that its configs may leave out.
struct RopeDefaults {
  double theta = 10000;
  std::optional<double> rotated_share;  // of a head; only a family that sets it takes `partial_rotary_factor`
};

// Reads `rope_theta` with `rope_scaling`, or `rope_parameters`. The kinds are default, linear, llama3 and
// yarn.
Rope read_rope(const Config& config, int head_size, int context_length, const RopeDefaults& defaults);

// Gives pairs in turn to time, row and column, until the last two have their shares of `mrope_section`.
graph::Rotation with_interleaved_axes(const Config& config, graph::Rotation rotation);

// Reads the object of one layer type within `rope_parameters`. Its kind is default or proportional.
graph::Rotation read_layer_rotation(const Config& parameters, int head_size);

}  // namespace scoria::nn
