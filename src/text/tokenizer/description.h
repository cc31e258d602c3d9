#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "text/tokenizer/added_tokens.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/decoder.h"
#include "text/tokenizer/normalizer.h"
#include "text/tokenizer/pre_tokenizer.h"

namespace scoria::tokenization {

// The tokens that the post-processor puts around a text.
struct Frame {
  std::vector<int32_t> before;
  std::vector<int32_t> after;
};

// What a tokenizer.json says, apart from its vocabulary and merges.
struct Description {
  BpeOptions model;
  std::vector<AddedToken> added_tokens;  // without ids
  std::vector<NormalizerStep> normalizer;
  std::vector<PreTokenizerStep> pre_tokenizer;
  Frame frame;
  DecoderRules decoder;
};

Description read_description(std::string_view json);

}  // namespace scoria::tokenization
