// The model families. Each is one file that defines one of the functions below.
#pragma once

#include "checkpoint/config.h"
#include "checkpoint/weights.h"
#include "graph/graph.h"

namespace scoria::models {

struct Architecture {
  graph::Graph graph;
  int context_length;
};

// `config` holds the language model's settings. A family refuses those that it does not run.
using Family = Architecture(const Config& config, Weights& weights);

Family llama;
Family qwen2;
Family qwen3;

// The family of the config's model_type.
Family& find_family(const Config& config);

}  // namespace scoria::models
