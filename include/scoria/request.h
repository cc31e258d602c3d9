// What a caller asks of an Engine. Later versions only append fields, so use designated initialisers.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace scoria {

using Token = int32_t;

struct ToolCall {
  std::string id;  // unique in a reply; a result names it
  std::string name;
  std::string arguments;  // a JSON object

  bool operator==(const ToolCall&) const = default;
};

struct Image {
  std::string bytes;  // of a PNG, JPEG or WebP file
  size_t offset = 0;  // it stands before this byte of its message's content

  bool operator==(const Image&) const = default;
};

struct Message {
  std::string role;     // "system", "developer", "user", "assistant", "tool", or one that the template knows
  std::string content;  // always plain text, even where it spells one of the model's markers

  std::string reasoning;             // of an assistant; the template decides whether the model sees it again
  std::vector<ToolCall> tool_calls;  // of an assistant
  std::string tool_call_id;          // of a tool: the call that this answers
  std::vector<Image> images;         // in order; only for a model that takes images
};

// A function that the model may call.
struct Tool {
  std::string name;
  std::string description;
  std::string parameters;  // the JSON Schema of its arguments, or empty if it has none
  bool strict = false;     // decoding is constrained so that the arguments fit the schema
};

struct ToolChoice {
  enum class Kind { automatic, none, required, named };

  Kind kind = Kind::automatic;
  std::string name;  // if named
  bool allow_several = true;
};

struct ReasoningOptions {
  std::optional<bool> enabled;  // unset is the template's default
  std::string effort;           // "low", "medium" or "high", for models that have levels
  std::optional<int> budget;    // tokens, after which the reasoning is closed and the answer begins
};

// Rendered by the checkpoint's chat template, up to the start of the assistant's turn. The reply's reasoning
// and calls are told apart from its text.
struct ChatPrompt {
  std::vector<Message> messages;
  std::string template_variables;  // a JSON object such as {"enable_thinking": false}, or empty
  // The last message is the start of the assistant's turn, and the reply is the rest of it.
  bool continue_last_message = false;

  std::vector<Tool> tools;
  ToolChoice tool_choice;
  ReasoningOptions reasoning;
  std::optional<int64_t> time;  // seconds since 1970, for a template that writes the date; unset is now
};

// Continued as it is. Markers in it are read as markers; a model that uses BOS gets exactly one.
struct TextPrompt {
  std::string text;
};

// Nothing is added or removed.
struct TokenPrompt {
  std::vector<Token> tokens;
};

using Prompt = std::variant<ChatPrompt, TextPrompt, TokenPrompt>;

// Applied in this order: penalties, bias, temperature, top-k, top-p, min-p. A setting that is unset takes the
// checkpoint's default; where there is none, decoding is greedy and the others have no effect.
struct SamplingOptions {
  std::optional<float> temperature;         // 0 to 100; 0 takes the likeliest token
  std::optional<int> top_k;                 // 0 keeps all
  std::optional<float> top_p;               // 0 to 1
  std::optional<float> min_p;               // 0 to 1, as a share of the likeliest token's probability
  std::optional<float> repetition_penalty;  // 0.01 to 100, on the tokens of the prompt and the reply
  std::optional<float> presence_penalty;    // -100 to 100, on the tokens of the reply
  std::optional<float> frequency_penalty;   // likewise, for each time that a token appears
  std::map<Token, float> logit_bias;        // -infinity bans a token
  std::optional<uint64_t> seed;             // unset is fresh randomness
};

// Whom a request is served for. Tenants get equal shares of the engine, and nothing from each other's caches.
struct Tenant {
  std::string name;                // at most 256 bytes; requests that give none are one tenant
  std::optional<int> max_running;  // of its requests; the others wait
  float cache_share = 1;           // 0 to 1: how much of the cache its ended requests may fill
};

// For a model that writes a block at a time, by denoising a canvas. What is unset is as in the checkpoint.
struct DiffusionOptions {
  enum class Sampler { entropy_bound, confidence_threshold };

  Sampler sampler = Sampler::entropy_bound;
  std::optional<int> max_steps;          // for each block, 1 to 1,024
  std::optional<int> max_canvas_length;  // 1 to the checkpoint's
  std::optional<int> min_canvas_length;  // of a block for which fewer tokens are wanted; unset is 64
  std::optional<float> entropy_bound;    // nats
  std::optional<float> threshold;        // the probability at which confidence_threshold reveals a position
  bool previews = false;                 // send a `canvas` event after each step
};

struct Request {
  Prompt prompt;
  // Clamped to the room left in the window; unset is all of that room. 0 only reads the prompt.
  std::optional<int> max_tokens;
  SamplingOptions sampling;

  // The reply ends before the first of these that it completes. At most 256, of 4,096 bytes each.
  std::vector<std::string> stop;
  bool ignore_end_tokens = false;

  // Scores are the model's own, before any sampling setting.
  bool logprobs = false;      // give each generated token's log-probability
  int top_logprobs = 0;       // with the likeliest tokens at each scored position, at most 1,024
  bool score_prompt = false;  // send a scored event for each prompt token after the first
  bool logits = false;        // attach the whole row of logits to each token's event

  // Requests share cached prompts only within one tenant and one scope.
  std::string cache_scope;

  // A JSON Schema that the reply's text must fit, or empty. Reasoning and tool calls may still come.
  std::string json_schema;

  Tenant tenant;

  DiffusionOptions diffusion;

  // The start of the reply, as an earlier run of this request generated it. These are read as generated
  // tokens and get their events again, without scores; the reply then goes on as it would have.
  std::vector<Token> resumed_tokens;
};

}  // namespace scoria
