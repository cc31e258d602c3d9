#include "backend/cpu/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "backend/drafts.h"
#include "base/error.h"

namespace scoria::cpu {
namespace {

constexpr float kKeepAll = std::numeric_limits<float>::lowest();

float just_above(float logit) {
  return std::nextafter(logit, INFINITY);
}

std::span<const float> apply_edits(std::span<const float> logits, const Sampling& sampling,
                                   std::optional<int32_t> uncounted, float* edited) {
  if (sampling.edits.empty() && !(uncounted && has_penalties(sampling))) return logits;
  std::ranges::copy(logits, edited);
  LogitEdit newest{.token = uncounted.value_or(-1)};
  for (const LogitEdit& edit : sampling.edits) {
    edited[edit.token] = edited_logit(logits[edit.token], edit, sampling);
    if (edit.token == newest.token) newest = edit;
  }
  if (uncounted) {
    newest.seen = 1;
    newest.generated += 1;
    edited[newest.token] = edited_logit(logits[newest.token], newest, sampling);
  }
  return {edited, logits.size()};
}

// Collects the logits that beat the k-th largest so far, which soon become rare. Reorders `candidates`, which
// has room for all logits.
float kth_largest(const SamplingKernels& kernels, std::span<const float> logits, int k, float* candidates) {
  const int64_t limit = 2 * int64_t{k} + 64;
  float floor = kKeepAll;
  int count = 0;
  const auto keep_largest = [&] {
    std::nth_element(candidates, candidates + k - 1, candidates + count, std::greater{});
    count = k;
    return candidates[k - 1];
  };
  for (int i = 0; (i = kernels.find(logits, i, floor)) < logits.size(); ++i) {
    candidates[count++] = logits[i];
    if (count == limit) floor = just_above(keep_largest());
  }
  return count < k ? kKeepAll : keep_largest();  // a mask may leave fewer
}

float min_p_floor(const Softmax& softmax, float min_p) {
  const double exact = softmax.largest + softmax.temperature * std::log(double{min_p});
  const auto rounded = static_cast<float>(std::clamp<double>(exact, kKeepAll, softmax.largest));
  return std::min(rounded < exact ? just_above(rounded) : rounded, softmax.largest);
}

}  // namespace

int32_t sample(const SamplingKernels& kernels, std::span<const float> logits, const Sampling& sampling,
               int position, std::optional<int32_t> uncounted, std::span<const uint32_t> mask,
               float* scratch) {
  logits = apply_edits(logits, sampling, uncounted, scratch);
  float largest = kernels.largest(logits);
  if (std::isnan(largest)) return kNotFinite;
  if (!mask.empty()) {
    largest = kernels.restrict_to(logits, mask.data(), scratch);
    invariant(std::isfinite(largest), "a mask allows a token");
    logits = {scratch, logits.size()};
  }
  const Softmax softmax{logits, largest, sampling.temperature};
  if (sampling.temperature == 0) return kernels.find(logits, 0, softmax.largest);

  float floor = kKeepAll;
  if (sampling.top_k > 0 && sampling.top_k < logits.size()) {
    floor = kth_largest(kernels, logits, sampling.top_k, scratch + logits.size());
  }
  const double nucleus = sampling.top_p < 1 ? sampling.top_p * kernels.mass(softmax, floor) : 0;
  if (sampling.min_p > 0) floor = std::max(floor, min_p_floor(softmax, sampling.min_p));

  // The edge of the nucleus is never needed. A winner inside it would also win among the nucleus alone, and
  // one outside rules out all logits up to its own, which halves the remaining mass on average.
  while (true) {
    const int32_t token = kernels.draw(softmax, floor, noise_key(sampling.seed, position));
    if (sampling.top_p >= 1 || logits[token] == softmax.largest) return token;
    floor = just_above(std::max(logits[token], floor));
    if (floor > softmax.largest || kernels.mass(softmax, floor) < nucleus) return token;
  }
}

void draw(const SamplingKernels& kernels, std::span<const float> probabilities, const Denoising& denoising,
          int position, float* scratch, float* out) {
  const float largest = kernels.largest(probabilities);
  double entropy = NAN;
  int32_t likeliest = 0;
  int32_t token = 0;
  if (!std::isnan(largest)) {
    entropy = kernels.entropy(probabilities, scratch);
    token = likeliest = kernels.find(probabilities, 0, largest);
    if (denoising.draw_temperature > 0) {
      token = kernels.draw({{scratch, probabilities.size()}, scratch[token], denoising.draw_temperature},
                           kKeepAll, noise_key(denoising.seed, position));
    }
  }
  out[0] = static_cast<float>(entropy);
  out[1] = static_cast<float>(token);
  out[2] = probabilities[token];
  out[3] = static_cast<float>(likeliest);
}

}  // namespace scoria::cpu
