// What an Engine reports about a request.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "scoria/error.h"
#include "scoria/request.h"

namespace scoria {

// Each request ends with exactly one `finished` or `failed`. Skip kinds that you do not know.
enum class EventKind {
  prompt_token,  // with Request::score_prompt
  token,         // a generated token; an end token is one too, and has no text
  finished,
  failed,
  canvas,  // with DiffusionOptions::previews
};

enum class FinishReason {
  end_token,
  stop_string,
  length,  // max_tokens or the end of the window
  cancelled,
};

struct Usage {
  int prompt_tokens = 0;     // including the cached ones
  int cached_tokens = 0;     // prompt tokens that were not computed for this request
  int generated_tokens = 0;  // including an end token and the reasoning
  int reasoning_tokens = 0;  // including its markers

  int draft_tokens = 0;  // guesses that were checked
  int accepted_draft_tokens = 0;

  int image_tokens = 0;  // among the prompt's
  int denoising_steps = 0;
};

// Seconds since the request was submitted; 0 for what never happened.
struct Timings {
  double started = 0;  // it left the queue
  double first_token = 0;
  double finished = 0;
};

struct Outcome {
  FinishReason reason = FinishReason::length;
  std::string stop_string;  // the one that matched
  Usage usage;
  Timings timings;
};

struct TokenLogprob {
  Token token = 0;
  float logprob = 0;

  bool operator==(const TokenLogprob&) const = default;
};

// A block that is still being denoised.
struct Canvas {
  int step = 0;               // from 1
  std::vector<Token> tokens;  // the likeliest at each position
  std::vector<bool> settled;  // whether this step accepted the position
};

struct Event {
  EventKind kind = EventKind::token;

  // The next part of the reply, on an event of any kind, in whole UTF-8 characters. Text that may yet turn
  // out to begin a stop string or a longer character comes with a later event.
  std::string text;

  // Of `token` and `prompt_token` events.
  Token token = 0;
  int position = 0;  // the prompt starts at 0
  std::optional<float> logprob;
  std::vector<TokenLogprob> top_logprobs;  // likeliest first
  std::vector<float> logits;               // the row that predicted this token

  Outcome outcome;             // of `finished`; `failed` has its usage and timings
  std::optional<Error> error;  // of `failed`

  // Of a reply to a ChatPrompt, on an event of any kind. Reasoning comes before `text`, and calls after it.
  std::string reasoning;
  std::vector<ToolCall> tool_calls;  // each comes once, whole

  Canvas canvas;  // of `canvas`; it starts at `position`

  bool is_last() const { return kind == EventKind::finished || kind == EventKind::failed; }
};

// A request's events, gathered.
struct Reply {
  std::string text;
  std::vector<Token> tokens;
  Outcome outcome;
  std::string reasoning;
  std::vector<ToolCall> tool_calls;
};

}  // namespace scoria
