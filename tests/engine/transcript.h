// All that a request gave, in a form that can be compared bit for bit.
#pragma once

#include <gtest/gtest.h>

#include <bit>
#include <utility>
#include <vector>

#include "engine/core.h"
#include "engine/tiny_model.h"

namespace scoria::testing {

struct Transcript {
  std::vector<Token> reply;
  std::vector<uint32_t> bits;  // of every token and score
  Usage usage;
};

inline Transcript read(EventStream stream) {
  Transcript transcript;
  for (const Event& event : all_events(stream)) {
    EXPECT_NE(event.kind, EventKind::failed) << event.error->what();
    transcript.usage = event.outcome.usage;
    if (event.is_last()) break;
    if (event.kind == EventKind::token) transcript.reply.push_back(event.token);
    std::vector<uint32_t>& bits = transcript.bits;
    bits.push_back(event.token);
    bits.insert(bits.end(), event.canvas.tokens.begin(), event.canvas.tokens.end());
    bits.insert(bits.end(), event.canvas.settled.begin(), event.canvas.settled.end());
    if (event.logprob) bits.push_back(std::bit_cast<uint32_t>(*event.logprob));
    for (const auto& [token, logprob] : event.top_logprobs) {
      bits.insert(bits.end(), {static_cast<uint32_t>(token), std::bit_cast<uint32_t>(logprob)});
    }
    for (const float logit : event.logits) bits.push_back(std::bit_cast<uint32_t>(logit));
  }
  return transcript;
}

// All are submitted between two steps.
inline std::vector<Transcript> together(Engine& engine, const std::vector<Request>& requests) {
  std::vector<EventStream> streams;
  engine::Core::of(engine).loop->run_between_steps([&] {
    for (const Request& request : requests) streams.push_back(engine.submit(request));
  });
  std::vector<Transcript> transcripts;
  transcripts.reserve(streams.size());
  for (EventStream& stream : streams) transcripts.push_back(read(std::move(stream)));
  return transcripts;
}

inline Request scored(std::vector<Token> prompt, int max_tokens) {
  return {.prompt = TokenPrompt{std::move(prompt)},
          .max_tokens = max_tokens,
          .sampling = {.temperature = 1, .seed = 1},
          .ignore_end_tokens = true,
          .logprobs = true,
          .logits = true};
}

}  // namespace scoria::testing
