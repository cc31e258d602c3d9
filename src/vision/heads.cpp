#include "vision/heads.h"

#include <cmath>

#include "base/integers.h"
#include "nn/layers.h"

namespace scoria::vision {

HeadLayout::HeadLayout(int stored_size, Pairing pairing, double theta) : stored_size_(stored_size) {
  const bool is_across = pairing == Pairing::across_halves;
  const int quarter = stored_size / 4;
  const int pairs = round_up(2 * quarter, 4);
  picks_.assign(round_up(2 * pairs, 32), kZero);
  auto frequencies = std::make_shared<std::vector<float>>(pairs);
  auto axes = std::make_shared<std::vector<uint8_t>>(pairs);
  for (int pair = 0; pair < 2 * quarter; ++pair) {
    const bool is_early = pair < quarter;
    picks_[pair] = is_across || is_early ? pair : pair + quarter;
    picks_[pairs + pair] = picks_[pair] + (is_across ? 2 * quarter : quarter);
    (*frequencies)[pair] =
        static_cast<float>(std::pow(theta, -static_cast<double>(pair % quarter) / quarter));
    (*axes)[pair] = is_early == is_across ? kRowAxis : kColumnAxis;
  }
  rotation_ = {.frequencies = std::move(frequencies), .axes = std::move(axes)};
}

Picks HeadLayout::picks(int count, int first) const {
  Picks all;
  for (int head = first; head < first + count; ++head) {
    for (const int from : picks_) all.push_back(from == kZero ? kZero : head * stored_size_ + from);
  }
  return all;
}

// The zeros shrink the mean square by `share`.
graph::Norm HeadLayout::norm(const graph::Norm& stored) const {
  const float share = static_cast<float>(stored_size_) / static_cast<float>(size());
  return {.weight = nn::rescaled(pick_values(*stored.weight, picks_), std::sqrt(share)),
          .epsilon = stored.epsilon * share};
}

}  // namespace scoria::vision
