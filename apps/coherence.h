// Whether a greedy reply looks like the work of a sound model. Each rule names the fault that it finds.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "scoria/request.h"

namespace scoria::cli {

using Fault = std::optional<std::string>;

// Blank text, control characters, or bytes that form no character. The last character may be cut short.
Fault find_bad_text(std::string_view text);

// A phrase said three times or more in a row, up to the end of the reply or over half of it.
Fault find_loop(std::span<const Token> tokens);

// Absolute differences between two devices' log-probabilities of the same tokens, in nats.
struct LogprobErrors {
  double largest = 0;
  double mean = 0;
};

LogprobErrors compare_logprobs(std::span<const float> found, std::span<const float> expected);

// More than rounding explains.
Fault find_disagreement(const LogprobErrors& errors);

}  // namespace scoria::cli
