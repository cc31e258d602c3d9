#include "apps/coherence.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "text/utf8.h"

namespace scoria::cli {
namespace {

constexpr size_t kLoopRepeats = 3;
constexpr size_t kShortestLoopTokens = 16;  // rules, ellipses and rows of zeros are shorter

// Rounding activations to 8 bits moves a likely token by hundredths of a nat, and by more where it changes a
// choice of experts. A wrong kernel picks tokens that the CPU rates many nats lower.
constexpr double kLargestErrorBound = 3;
constexpr double kMeanErrorBound = 0.3;

bool is_space(char c) {
  return c == ' ' || c == '\n' || c == '\r' || c == '\t';
}

}  // namespace

Fault find_bad_text(std::string_view text) {
  if (text.ends_with(kReplacementCharacter)) text.remove_suffix(kReplacementCharacter.size());
  if (std::ranges::all_of(text, is_space)) return "the reply is blank";
  if (!is_valid_utf8(text) || text.find(kReplacementCharacter) != std::string_view::npos) {
    return "the reply has bytes that form no character";
  }
  const auto is_control = [](unsigned char c) {
    return (c < 0x20 || c == 0x7F) && !is_space(static_cast<char>(c));
  };
  if (std::ranges::any_of(text, is_control)) return "the reply has control characters";
  return std::nullopt;
}

Fault find_loop(std::span<const Token> tokens) {
  for (size_t period = 1; period * kLoopRepeats <= tokens.size(); ++period) {
    size_t length = period;  // of the run with this period that ends at token i
    for (size_t i = period; i < tokens.size(); ++i) {
      length = tokens[i] == tokens[i - period] ? length + 1 : period;
      const bool dominates = i + 1 == tokens.size() || 2 * length > tokens.size();
      if (dominates && length >= std::max(kLoopRepeats * period, kShortestLoopTokens)) {
        return formatted("the reply loops with a period of {} token{}", period, period == 1 ? "" : "s");
      }
    }
  }
  return std::nullopt;
}

LogprobErrors compare_logprobs(std::span<const float> found, std::span<const float> expected) {
  invariant(found.size() == expected.size(), "both devices scored the same tokens");
  LogprobErrors errors;
  for (size_t i = 0; i < found.size(); ++i) {
    const double error = std::abs(double{found[i]} - expected[i]);
    errors.largest = std::max(errors.largest, error);
    errors.mean += error / static_cast<double>(found.size());
  }
  return errors;
}

Fault find_disagreement(const LogprobErrors& errors) {
  if (errors.largest <= kLargestErrorBound && errors.mean <= kMeanErrorBound) return std::nullopt;
  return formatted(
      "log-probabilities differ from the CPU's by up to {:.3g} and by {:.3g} on average; expected at most {} "
      "and {}",
      errors.largest, errors.mean, kLargestErrorBound, kMeanErrorBound);
}

}  // namespace scoria::cli
