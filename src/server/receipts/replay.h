// Holds a receipt to what a model really gives.
#pragma once

#include <optional>
#include <span>

#include "scoria/engine.h"
#include "server/receipts/receipt.h"

namespace scoria::server {

// One sequence of a request, as a server hands it to its engine.
struct TokenizedRequest {
  Request request;
  std::vector<Token> tokens;
};

struct Replayed {
  bool is_exact = false;  // every token was drawn again, and every log-probability has the same bits
  int64_t tokens = 0;
  // Otherwise, of the output that was furthest off: the mean absolute difference of its log-probabilities.
  double difference = 0;
  double tolerance = 0;
};

// Between devices: the mean absolute difference of log-probabilities.
double usual_tolerance(const std::string& weight_format);

// `sequences` are those of the signed request, and `engine` has hashed its model. An unset tolerance is
// chosen by the format of the weights. Throws Refuted.
Replayed replay(const Statement& statement, std::span<const TokenizedRequest> sequences, Engine& engine,
                std::optional<double> tolerance);

}  // namespace scoria::server
