// Seeded mutation fuzzing. The quick tests run a few rounds; `./dev test --slow` runs many, with sanitizers.
#pragma once

#include <random>
#include <span>
#include <string>

#include "base/system.h"

namespace scoria::testing {

inline int fuzz_rounds(int quick_rounds) {
  return quick_rounds * std::stoi(environment_variable("SCORIA_FUZZ_SCALE").value_or("1"));
}

// One of `samples` after a few random byte changes, cuts, repeats and splices.
inline std::string mutate(std::span<const std::string> samples, std::mt19937& random) {
  std::string text = samples[random() % samples.size()];
  for (unsigned edits = 1 + random() % 4; edits > 0 && !text.empty(); --edits) {
    const size_t at = random() % text.size();
    const size_t length = 1 + random() % 16;
    const std::string& donor = samples[random() % samples.size()];
    switch (random() % 5) {
      case 0: text[at] = static_cast<char>(random()); break;
      case 1: text[at] = static_cast<char>('0' + random() % 10); break;
      case 2: text.erase(at, length); break;
      case 3: text.insert(at, text.substr(at, length)); break;
      default: text.insert(at, donor.substr(random() % (donor.size() + 1), length));
    }
  }
  return text;
}

}  // namespace scoria::testing
