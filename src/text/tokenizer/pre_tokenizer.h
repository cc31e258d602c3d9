// Splits normalized text into words, across which no token reaches.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "text/tokenizer/bpe.h"
#include "text/tokenizer/pattern.h"

namespace scoria::tokenization {

struct Split {
  // What becomes of a match.
  enum class Behavior { isolated, removed, merged_with_previous, merged_with_next, contiguous };

  Pattern pattern;
  Behavior behavior = Behavior::isolated;
  bool invert = false;  // the text between matches counts as the matches
};

// Writes spaces as `symbol`, and makes pieces begin with one.
struct MarkSpaces {
  enum class Prefix { always, first_piece, never };

  std::string symbol;
  Prefix prefix;
};

// Rewrites a piece in the byte-level alphabet.
struct SpellBytes {};

// The file's ByteLevel, Digits and Metaspace are sequences of these.
using PreTokenizerStep = std::variant<Split, MarkSpaces, SpellBytes>;

// Passes each piece down the steps as soon as it is found, so that no list of words is ever built.
class PreTokenizer {
 public:
  PreTokenizer(std::span<const PreTokenizerStep> steps, WordEncoder& words)
      : steps_(steps), words_(words), rewritten_(steps.size()) {}

  // `at_start` says whether `text` is the very beginning of the input.
  void feed(std::string_view text, bool at_start) { run(0, text, at_start); }

 private:
  void run(size_t step, std::string_view piece, bool at_start);
  void split(const Split& rule, size_t next_step, std::string_view piece, bool at_start);

  std::span<const PreTokenizerStep> steps_;
  WordEncoder& words_;
  std::vector<std::string> rewritten_;  // a buffer for each step
};

}  // namespace scoria::tokenization
