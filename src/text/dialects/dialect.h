// How a model writes its reasoning and its tool calls. docs/tools.md shows each form.
#pragma once

#include <cstdint>

namespace scoria::dialects {

enum class CallSyntax : uint8_t {
  none,
  tagged_json,     // Qwen2.5, Qwen3
  xml_parameters,  // Qwen3.5, Qwen3-Coder
  gemma,
  harmony,    // GPT-OSS
  pythonic,   // LFM2
  bare_json,  // Llama 3
};

enum class ReasoningSyntax : uint8_t { none, think_tags, gemma, harmony };

// Where a prompt leaves the model.
enum class ReplyStart : uint8_t {
  turn,       // reasoning may still open
  reasoning,  // it is open
  answer,     // it is over, or was switched off
};

// The default is a raw continuation, in which nothing is told apart.
struct ReplyFormat {
  CallSyntax calls = CallSyntax::none;
  ReasoningSyntax reasoning = ReasoningSyntax::none;
  ReplyStart start = ReplyStart::answer;
};

}  // namespace scoria::dialects
