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

struct RequestFlags {
  int max_tokens = 0;  // -1 is no limit
  std::optional<std::string> system_prompt;
  std::string template_variables;
  ReasoningOptions reasoning;
  SamplingOptions sampling;
  std::vector<std::string> stop;
  bool verbose = true;

  void define(Flags& flags, int default_max_tokens);

  // Puts the system prompt before `messages`.
  ChatPrompt chat_prompt(std::vector<Message> messages) const;
  Request request(Prompt prompt) const;
};

}  // namespace scoria::cli
