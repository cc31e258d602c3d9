#include "backend/reference/sampler.h"

#include <algorithm>
#include <map>
#include <vector>

#include "backend/step.h"

namespace scoria::reference {
namespace {

std::vector<float> edited_logits(std::span<const float> logits, const Sampling& sampling,
                                 std::optional<int32_t> uncounted) {
  std::map<int32_t, LogitEdit> edits;
  for (const LogitEdit& edit : sampling.edits) edits[edit.token] = edit;
  if (uncounted) {
    edits[*uncounted].seen = 1;
    edits[*uncounted].generated += 1;
  }
  std::vector<float> edited(logits.begin(), logits.end());
  for (const auto& [token, edit] : edits) edited[token] = edited_logit(edited[token], edit, sampling);
  return edited;
}

// The smallest logit that passes all three filters.
float lowest_kept(std::vector<float> logits, const Sampling& sampling) {
  std::ranges::sort(logits, std::greater{});
  const auto weight = [&](float logit) {
    return std::exp((double{logit} - logits[0]) / sampling.temperature);
  };
  size_t kept = logits.size();
  if (sampling.top_k > 0 && sampling.top_k < kept) {
    for (kept = sampling.top_k; kept < logits.size() && logits[kept] == logits[kept - 1];) ++kept;
  }
  if (sampling.top_p < 1) {
    double total = 0;
    for (size_t i = 0; i < kept; ++i) total += weight(logits[i]);
    size_t count = 1;
    for (double mass = 1; count < kept && mass < sampling.top_p * total;) mass += weight(logits[count++]);
    kept = count;
  }
  while (kept > 1 && weight(logits[kept - 1]) < sampling.min_p) --kept;
  return logits[kept - 1];
}

}  // namespace

int32_t sample(std::span<const float> logits, const Sampling& sampling, int position,
               std::optional<int32_t> uncounted, std::span<const uint32_t> mask) {
  std::vector<float> edited = edited_logits(logits, sampling, uncounted);
  if (!std::ranges::all_of(edited, [](float logit) { return std::isfinite(logit); })) return kNotFinite;
  for (size_t token = 0; token < edited.size() && !mask.empty(); ++token) {
    if ((mask[token / 32] >> (token % 32) & 1) == 0) edited[token] = -INFINITY;
  }
  const auto largest = std::ranges::max_element(edited);
  if (sampling.temperature == 0) return static_cast<int32_t>(largest - edited.begin());

  const float lowest = lowest_kept(edited, sampling);
  const uint64_t key = noise_key(sampling.seed, position);
  int32_t best = 0;
  float best_score = -INFINITY;
  for (int32_t token = 0; token < edited.size(); ++token) {
    if (edited[token] < lowest) continue;
    const float score =
        (edited[token] - *largest) / sampling.temperature + gumbel_noise(noise_bits(key, token));
    if (score > best_score) {
      best = token;
      best_score = score;
    }
  }
  return best;
}

}  // namespace scoria::reference
