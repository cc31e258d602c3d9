#include "engine/speculation/clustered_head.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "backend/step.h"
#include "base/floats.h"

namespace scoria::engine {
namespace {

using Candidate = ClusteredHead::Candidate;

constexpr int64_t kRowsPerRead = 256;

std::vector<uint16_t> read_as_bf16(const Matrix& matrix) {
  std::vector<uint16_t> values(matrix.rows * matrix.columns);
  std::vector<float> floats(matrix.columns);
  MatrixRows window;
  for (int64_t row = 0; row < matrix.rows; ++row) {
    if (row % kRowsPerRead == 0) window.read(matrix, row, std::min(kRowsPerRead, matrix.rows - row));
    window.dequantize(row % kRowsPerRead, floats);
    std::ranges::transform(floats, &values[row * matrix.columns], float_to_bf16);
  }
  return values;
}

// Separate sums let the compiler use vectors.
float dot(const uint16_t* row, const float* input, int width) {
  constexpr int kLanes = 16;
  std::array<float, kLanes> sums{};
  int column = 0;
  for (; column + kLanes <= width; column += kLanes) {
    for (int lane = 0; lane < kLanes; ++lane)
      sums[lane] += bf16_to_float(row[column + lane]) * input[column + lane];
  }
  for (; column < width; ++column) sums[0] += bf16_to_float(row[column]) * input[column];
  return std::accumulate(sums.begin(), sums.end(), 0.0F);
}

bool is_better(const Candidate& left, const Candidate& right) {
  return left.logit > right.logit || (left.logit == right.logit && left.token < right.token);
}

// Those that pass top-k, top-p and min-p, the best first. Ties at an edge are cut, which can only spoil a
// guess.
std::span<Candidate> filtered(std::span<Candidate> candidates, const Sampling& sampling) {
  const size_t most =
      sampling.top_k > 0 ? std::min<size_t>(sampling.top_k, candidates.size()) : candidates.size();
  std::span<Candidate> kept = candidates.first(most);
  std::ranges::partial_sort(candidates, kept.end(), is_better);
  const auto weight = [&](const Candidate& candidate) {
    return std::exp((candidate.logit - kept[0].logit) / sampling.temperature);
  };
  double wanted = 0;
  for (const Candidate& candidate : kept) wanted += sampling.top_p * weight(candidate);
  size_t count = 1;
  for (double mass = 1; count < most && mass < wanted && weight(kept[count]) >= sampling.min_p;)
    mass += weight(kept[count++]);
  return kept.first(count);
}

}  // namespace

ClusteredHead::ClusteredHead(const TokenClusters& clusters)
    : tokens_(clusters.tokens),
      width_(static_cast<int>(clusters.table->columns)),
      chosen_(clusters.chosen),
      table_(read_as_bf16(*clusters.table)),
      ranking_(clusters.count),
      candidates_(tokens_.size() / clusters.count * chosen_) {}

int64_t ClusteredHead::bytes(const TokenClusters& clusters) {
  return clusters.table->rows * clusters.table->columns * int64_t{sizeof(uint16_t)};
}

std::span<Candidate> ClusteredHead::score(std::span<const float> features) {
  if (!std::ranges::all_of(features, [](float value) { return std::isfinite(value); })) return {};
  const std::span<const float> scores = features.subspan(width_);
  std::iota(ranking_.begin(), ranking_.end(), 0);
  std::ranges::nth_element(ranking_, ranking_.begin() + chosen_ - 1, std::greater{},
                           [&](int cluster) { return scores[cluster]; });
  const size_t cluster_size = tokens_.size() / ranking_.size();
  for (size_t i = 0; i < candidates_.size(); ++i) {
    const int32_t token = tokens_[ranking_[i / cluster_size] * cluster_size + i % cluster_size];
    candidates_[i] = {token, dot(&table_[int64_t{token} * width_], features.data(), width_)};
  }
  return candidates_;
}

void ClusteredHead::wipe() {
  std::ranges::fill(ranking_, 0);
  std::ranges::fill(candidates_, Candidate{});
}

int32_t sample_among(std::span<Candidate> candidates, const Sampling& sampling, int position) {
  for (auto& [token, logit] : candidates) {
    const auto edit = std::ranges::lower_bound(sampling.edits, token, {}, &LogitEdit::token);
    if (edit != sampling.edits.end() && edit->token == token) logit = edited_logit(logit, *edit, sampling);
    if (!std::isfinite(logit)) return kNotFinite;
  }
  if (candidates.empty()) return kNotFinite;
  if (sampling.temperature == 0) return std::ranges::min(candidates, is_better).token;

  const std::span<Candidate> kept = filtered(candidates, sampling);
  const float largest = kept[0].logit;
  const uint64_t key = noise_key(sampling.seed, position);
  for (auto& [token, logit] : kept)
    logit = (logit - largest) / sampling.temperature + gumbel_noise(noise_bits(key, token));
  return std::ranges::min(kept, is_better).token;
}

}  // namespace scoria::engine
