#pragma once

#include <cstddef>
#include <string>
#include <vector>

namespace scoria {

// Bytes begin .. end - 1 of a text.
struct TextRange {
  size_t begin;
  size_t end;

  bool operator==(const TextRange&) const = default;
};

// A rendered prompt that remembers which parts came from messages and not from the template. The tokenizer
// reads no marker in those parts, so a message cannot end its own turn or open another.
struct MarkedText {
  std::string text;
  std::vector<TextRange> literal;  // sorted and disjoint
};

}  // namespace scoria
