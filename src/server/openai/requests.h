// Reads the bodies of OpenAI's completion routes. Unknown fields are ignored; known ones that cannot be
// honoured are refused.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "scoria/request.h"
#include "server/json/field.h"

namespace scoria::server::openai {

struct CompletionRequest {
  std::optional<std::string> model;
  std::vector<Prompt> prompts;
  Request settings;  // for each prompt
  int samples = 1;   // likewise
  bool echo = false;
  bool stream = false;
  bool stream_usage = false;
};

CompletionRequest read_chat_request(const Field& body);
CompletionRequest read_text_request(const Field& body);

// From `messages` and the fields that bear on the template.
ChatPrompt read_chat_prompt(const Field& body);

}  // namespace scoria::server::openai
