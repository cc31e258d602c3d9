// A small vocabulary of awkward tokens, and a stand-in for a model that writes with it.
#pragma once

#include <random>
#include <span>
#include <string>
#include <vector>

#include "text/grammar/matcher.h"

namespace scoria::testing {

// Every byte, pieces of JSON and of calls that are cut anywhere, and the markers of all dialects.
std::string awkward_tokenizer_json();
// Its last two markers, "<|call|>" and "<|eos|>", end a reply.
grammar::TokenIndex awkward_index();

inline bool allows(std::span<const uint32_t> mask, int32_t token) {
  return mask.empty() || (mask[token / 32] >> (token % 32) & 1) != 0;
}

struct SampledReply {
  std::string text;  // with markers, but without the end token
  bool has_ended = false;
};

// Draws random logits under the masks. Tokens that close something are favoured, so that replies are about as
// long as a model's. With `checks_masks`, throws std::logic_error unless each mask equals what trying every
// token gives.
SampledReply sample_reply(const grammar::Grammar& grammar, const grammar::TokenIndex& index,
                          std::mt19937& random, int max_tokens, bool checks_masks);

}  // namespace scoria::testing
