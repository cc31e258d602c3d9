// Runs one request for a person to read, and reports on it.
#pragma once

#include <atomic>
#include <optional>
#include <string>

#include "apps/json_output.h"
#include "scoria/engine.h"

namespace scoria::cli {

struct ReplyOptions {
  bool print_text = true;                   // as it arrives, after any reasoning, and then a newline
  const std::atomic<bool>* stop = nullptr;  // cancels the request once it is true
};

// Throws the error of a request that fails.
Reply stream_reply(Engine& engine, Request request, const ReplyOptions& options);

// Says on standard error which limit cut the reply short, if one did.
void explain_length(const Engine& engine, const Outcome& outcome);

// Tokens a second, or nothing if there was nothing to time.
std::optional<double> prompt_rate(const Outcome& outcome);
std::optional<double> generation_rate(const Outcome& outcome);

// "Prompt: 37 tokens, 950.2 tokens/s; reply: 12 tokens, 61.0 tokens/s"
std::string describe(const Outcome& outcome);

JsonValue reply_json(const Engine& engine, const Reply& reply);

}  // namespace scoria::cli
