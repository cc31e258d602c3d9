// What the host does with a step's outputs: stop strings and log-probabilities.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "engine/logprobs.h"
#include "engine/stop_strings.h"

namespace scoria::engine {
namespace {

// The text before the match that ends first, and that match.
std::pair<std::string, std::optional<std::string>> cut_slowly(const std::string& text,
                                                              const std::vector<std::string>& stops) {
  for (size_t end = 1; end <= text.size(); ++end) {
    for (size_t start = 0; start < end; ++start) {
      const std::string part = text.substr(start, end - start);
      if (std::ranges::count(stops, part) > 0) return {text.substr(0, start), part};
    }
  }
  return {text, std::nullopt};
}

TEST(StopStrings, AgreeWithASlowSearchHoweverTheTextIsCut) {
  std::mt19937 random(1);
  const auto word = [&](size_t length) {
    std::string letters(length, 'a');
    for (char& letter : letters) letter = "aaabc"[random() % 5];
    return letters;
  };
  int matches = 0;
  for (int round = 0; round < 3000; ++round) {
    std::vector<std::string> stops(random() % 4);
    for (std::string& stop : stops) stop = word(random() % 8);
    const std::string text = word(random() % 24);
    const auto [expected, match] = cut_slowly(text, stops);

    StopStrings filter(stops);
    std::string sent;
    for (size_t at = 0, size = 0; at < text.size(); at += size) {
      size = random() % 5;
      filter.feed(text.substr(at, size), sent);
    }
    filter.flush(sent);
    ASSERT_EQ(sent, expected);
    ASSERT_EQ(filter.match(), match);
    matches += match ? 1 : 0;
  }
  EXPECT_GT(matches, 1000);
}

TEST(StopStrings, HoldBackOnlyWhatCouldBeginAMatch) {
  StopStrings filter(std::vector<std::string>{"éab", "\xA9"});
  std::string sent;
  filter.feed("one éa", sent);
  EXPECT_EQ(sent, "one ");
  filter.feed("é", sent);
  EXPECT_EQ(sent, "one éa");
  EXPECT_FALSE(filter.match());
}

TEST(LogSoftmax, AgreesWithDoublePrecision) {
  std::mt19937 random(2);
  for (const int size : {1, 15, 16, 17, 1024, 1025, 151'936}) {
    for (const float spread : {0.0F, 0.5F, 4.0F, 100.0F}) {
      std::vector<float> logits(size);
      for (float& logit : logits) logit = spread * std::normal_distribution<float>()(random) - 30;
      const double largest = std::ranges::max(logits);
      double total = 0;
      for (const float logit : logits) total += std::exp(logit - largest);

      const LogSoftmax logprobs(logits);
      for (const int token : {0, size / 2, size - 1, logprobs.top(1)[0].token}) {
        const double expected = logits[token] - largest - std::log(total);
        EXPECT_NEAR(logprobs(token), expected, 1e-6 + 2e-7 * std::abs(expected)) << size << " " << spread;
      }
    }
  }
}

TEST(LogSoftmax, ListsTheLikeliestFirstAndBreaksTiesByToken) {
  std::mt19937 random(3);
  std::vector<float> logits(300);
  for (float& logit : logits) logit = static_cast<float>(random() % 40);
  std::vector<Token> order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater{}, [&](Token token) { return logits[token]; });

  const LogSoftmax logprobs(logits);
  for (const int count : {0, 1, 20, 300, 1000}) {
    const std::vector<TokenLogprob> top = logprobs.top(count);
    ASSERT_EQ(top.size(), std::min(count, 300));
    for (size_t i = 0; i < top.size(); ++i) EXPECT_EQ(top[i], (TokenLogprob{order[i], logprobs(order[i])}));
  }
}

}  // namespace
}  // namespace scoria::engine
