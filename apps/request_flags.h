// The flags that shape a request. Their names and defaults are mlx-lm's.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "apps/flags.h"
#include "scoria/request.h"

namespace scoria::cli {

// Sets `sampling` to greedy decoding, whatever the checkpoint recommends, for the flags to change.
void define_sampling_flags(Flags& flags, SamplingOptions& sampling);

void define_diffusion_flags(Flags& flags, DiffusionOptions& diffusion);

struct RequestFlags {
  int max_tokens = 0;  // -1 is no limit
  std::optional<std::string> system_prompt;
  std::string template_variables;
  ReasoningOptions reasoning;
  SamplingOptions sampling;
  std::vector<std::string> stop;
  std::vector<Image> images;
  DiffusionOptions diffusion;
  bool verbose = true;

  void define(Flags& flags, int default_max_tokens);

  // Puts the system prompt before `messages`, and the images in the first of them.
  ChatPrompt chat_prompt(std::vector<Message> messages) const;
  Request request(Prompt prompt) const;
};

}  // namespace scoria::cli
