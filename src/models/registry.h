// The model families. Each is one file that defines one of the functions below.
#pragma once

#include "models/model.h"
#include "nn/decoder.h"

namespace scoria::models {

using nn::Architecture;

// `config` holds the language model's settings. A family refuses those that it does not run.
using TextFamily = Architecture(const Config& config, Weights& weights);

TextFamily llama;
TextFamily qwen2;
TextFamily qwen3;
TextFamily qwen3_moe;
TextFamily gpt_oss;
TextFamily lfm2;
TextFamily lfm2_moe;

// A checkpoint that holds a draft head and nothing else.
struct HeadCheckpoint {
  Config config;  // the whole of config.json
  std::unique_ptr<Weights> weights;
};

// Refuses a head whose config gives `key` another value than the model has.
void expect_drafted_size(const Config& head, std::string_view key, int size);

// What a load asks for beyond text. A family passes over what it cannot give.
struct Wanted {
  bool images = false;  // rows of the prompt may be given
  bool own_head = false;
  const HeadCheckpoint* head = nullptr;
};

struct Parts {
  Architecture architecture;
  std::optional<DraftHead> draft_head;
  std::optional<Diffusion> diffusion;
};

using Family = Parts(const Config& config, Weights& weights, const Wanted& wanted);

Family qwen3_5;
Family gemma4;
Family diffusion_gemma;

// The family of the config's model_type.
Family& find_family(const Config& config);

// If the config is of a draft head, the family that it guesses for, and otherwise null.
Family* find_drafted_family(const Config& config);

}  // namespace scoria::models
