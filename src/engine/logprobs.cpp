#include "engine/logprobs.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>

namespace scoria::engine {
namespace {

// 128 bits, which every processor has, so there is one code path and one result.
using Floats = float __attribute__((vector_size(16)));
using Words = uint32_t __attribute__((vector_size(16)));

// Enough vectors to hide the latency of their arithmetic.
using Block = std::array<Floats, 4>;
constexpr size_t kBlockSize = sizeof(Block) / sizeof(float);

// Calls visit(block) over the whole row; the last block is padded with logits of no weight.
template <typename Visit>
void for_each_block(std::span<const float> logits, const Visit& visit) {
  Block block;
  for (; logits.size() >= kBlockSize; logits = logits.subspan(kBlockSize)) {
    std::memcpy(block.data(), logits.data(), sizeof(block));
    visit(block);
  }
  block.fill(Floats{} - std::numeric_limits<float>::infinity());
  std::memcpy(block.data(), logits.data(), logits.size_bytes());
  visit(block);
}

inline Floats larger(Floats a, Floats b) {
  return a > b ? a : b;
}

// For x <= 0, to about one part in 10^7. Stays at e^-80 below that, which no sum with a 1 in it can see.
inline Floats exponential(Floats x) {
  x = larger(x, Floats{} - 80.0F);
  // Adding 1.5 * 2^23 rounds to an integer n and leaves it in the low bits. Then x = n ln 2 + r.
  constexpr float kRounder = 0x1.8p23F;
  const Floats shifted = x * 1.44269504F + kRounder;
  const Floats n = shifted - kRounder;
  const Floats r = (x - n * 0.693359375F) + n * 2.12194440e-4F;
  const Floats series =
      1.0F +
      r * (1.0F + r * (1.0F / 2 + r * (1.0F / 6 + r * (1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720))))));
  return std::bit_cast<Floats>(std::bit_cast<Words>(series) + (std::bit_cast<Words>(shifted) << 23));
}

float largest_of(std::span<const float> logits) {
  Block largest;
  largest.fill(Floats{} + logits[0]);
  for_each_block(logits, [&](const Block& block) {
    largest = {larger(largest[0], block[0]), larger(largest[1], block[1]), larger(largest[2], block[2]),
               larger(largest[3], block[3])};
  });
  return std::ranges::max(std::bit_cast<std::array<float, kBlockSize>>(largest));
}

double total_weight(std::span<const float> logits, float largest) {
  // Short runs are summed in floats and the runs in a double, which keeps both speed and accuracy.
  constexpr size_t kRun = 64 * kBlockSize;
  double total = 0;
  for (size_t start = 0; start < logits.size(); start += kRun) {
    Floats sum{};
    for_each_block(logits.subspan(start, std::min(kRun, logits.size() - start)), [&](const Block& block) {
      sum += (exponential(block[0] - largest) + exponential(block[1] - largest)) +
             (exponential(block[2] - largest) + exponential(block[3] - largest));
    });
    total += (double{sum[0]} + sum[1]) + (double{sum[2]} + sum[3]);
  }
  return total;
}

}  // namespace

LogSoftmax::LogSoftmax(std::span<const float> logits)
    : logits_(logits),
      largest_(largest_of(logits)),
      log_total_(static_cast<float>(std::log(total_weight(logits, largest_)))) {}

std::vector<TokenLogprob> LogSoftmax::top(int count) const {
  if (count == 0) return {};
  const auto is_likelier = [&](const TokenLogprob& a, const TokenLogprob& b) {
    return logits_[a.token] != logits_[b.token] ? logits_[a.token] > logits_[b.token] : a.token < b.token;
  };
  // A heap with the least likely in front. Nearly every logit fails the one comparison with it.
  std::vector<TokenLogprob> best(std::min<size_t>(count, logits_.size()));
  Token token = 0;
  for (TokenLogprob& entry : best) entry.token = token++;
  std::ranges::make_heap(best, is_likelier);
  for (float threshold = logits_[best.front().token]; token < logits_.size(); ++token) {
    if (logits_[token] <= threshold) continue;
    std::ranges::pop_heap(best, is_likelier);
    best.back().token = token;
    std::ranges::push_heap(best, is_likelier);
    threshold = logits_[best.front().token];
  }
  std::ranges::sort_heap(best, is_likelier);
  for (TokenLogprob& entry : best) entry.logprob = (*this)(entry.token);
  return best;
}

}  // namespace scoria::engine
