#include "engine/logit_edits.h"

#include "backend/drafts.h"

namespace scoria::engine {

LogitEdits::LogitEdits(const Sampling& sampling, const std::map<int32_t, float>& bias,
                       std::span<const int32_t> prompt)
    : has_penalties_(has_penalties(sampling)) {
  std::map<int32_t, LogitEdit> by_token;
  for (const auto& [token, amount] : bias) by_token[token].bias = amount;
  if (sampling.repetition_penalty != 1) {
    for (const int32_t token : prompt) by_token[token].seen = 1;
  }
  for (auto& [token, edit] : by_token) {
    edit.token = token;
    edits_.push_back(edit);
  }
}

void LogitEdits::count_generated(int32_t token) {
  if (has_penalties_) scoria::count_generated(token, edits_);
}

}  // namespace scoria::engine
