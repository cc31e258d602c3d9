// Rewrites text before it is split.
#pragma once

#include <span>
#include <string>
#include <variant>

#include "text/tokenizer/normal_forms.h"
#include "text/tokenizer/passage.h"
#include "text/tokenizer/pattern.h"

namespace scoria::tokenization {

struct Replace {
  Pattern pattern;
  std::string content;
};

struct Prepend {
  std::string prefix;
};

struct Lowercase {};

struct Strip {
  bool left;
  bool right;
};

using NormalizerStep = std::variant<NormalForm, Replace, Prepend, Lowercase, Strip>;

struct Normalized {
  Passage passage;
  bool keeps_start = true;  // false if whitespace was stripped from the left
};

Normalized normalize(std::span<const NormalizerStep> steps, PassageView input);

}  // namespace scoria::tokenization
