// The reference sampler against the distributions that it must draw from.
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "backend/reference/sampler.h"

namespace scoria::testing {
namespace {

// Draws at many positions, and compares the counts with `weights` by a chi-squared test.
void expect_distribution(const std::vector<float>& logits, const Sampling& sampling,
                         const std::vector<double>& weights) {
  constexpr int kDraws = 40'000;
  std::vector<int> counts(logits.size());
  for (int position = 0; position < kDraws; ++position)
    ++counts[reference::sample(logits, sampling, position)];
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  double statistic = 0;
  for (size_t token = 0; token < counts.size(); ++token) {
    const double expected = kDraws * weights[token] / total;
    if (expected == 0) {
      EXPECT_EQ(counts[token], 0) << "token " << token;
    } else {
      statistic += std::pow(counts[token] - expected, 2) / expected;
    }
  }
  EXPECT_LT(statistic, 20.5);  // the 99.9th percentile at five degrees of freedom
}

std::vector<float> logits_of(std::vector<float> weights) {
  for (float& weight : weights) weight = std::log(weight);
  return weights;
}

TEST(ReferenceSampler, DrawsFromTheFilteredSoftmax) {
  const std::vector<float> logits = logits_of({2, 8, 1, 4, 4, 0.5F});
  expect_distribution(logits, {.temperature = 1, .seed = 1}, {2, 8, 1, 4, 4, 0.5});
  expect_distribution(logits, {.temperature = 0.5F, .seed = 2}, {4, 64, 1, 16, 16, 0.25});
  expect_distribution(logits, {.temperature = 1, .top_k = 2, .seed = 3}, {0, 8, 0, 4, 4, 0});
  expect_distribution(logits, {.temperature = 1, .top_p = 0.85F, .seed = 4}, {2, 8, 0, 4, 4, 0});
  expect_distribution(logits, {.temperature = 1, .min_p = 0.1F, .seed = 5}, {2, 8, 1, 4, 4, 0});
  expect_distribution(logits, {.temperature = 1, .top_k = 4, .top_p = 0.85F, .seed = 6}, {0, 8, 0, 4, 4, 0});
}

TEST(ReferenceSampler, AppliesEdits) {
  const LogitEdit edits[] = {{.token = 0, .bias = std::log(3.0F)},
                             {.token = 1, .seen = 1},
                             {.token = 2, .seen = 1},
                             {.token = 3, .generated = 2}};
  expect_distribution(logits_of({1, 9, 0.5F, 24, 1, 1}),
                      {.temperature = 1,
                       .repetition_penalty = 2,
                       .presence_penalty = std::log(3.0F),
                       .frequency_penalty = std::log(2.0F),
                       .edits = edits},
                      {3, 3, 0.25, 2, 1, 1});
}

TEST(ReferenceSampler, GreedyTakesTheLowestIdAmongEquals) {
  EXPECT_EQ(reference::sample(std::vector<float>{1, 5, 5, 2}, {}, 0), 1);
}

}  // namespace
}  // namespace scoria::testing
