// The model families. Each is one file that defines one of the functions below.
#pragma once

#include "nn/decoder.h"

namespace scoria::models {

using nn::Architecture;

// `config` holds the language model's settings. A family refuses those that it does not run.
using Family = Architecture(const Config& config, Weights& weights);

Family llama;
Family qwen2;
Family qwen3;
Family qwen3_moe;
Family qwen3_5;
Family gemma4;
Family gpt_oss;
Family lfm2;
Family lfm2_moe;

// The family of the config's model_type.
Family& find_family(const Config& config);

}  // namespace scoria::models
