// What comes before and after the experts' products.
#include "backend/cuda/kernels/base.cuh"

namespace scoria::cuda {
namespace {

// One warp takes the best expert that is left, again and again. A lane has up to kHeld of them.
template <int kHeld>
DEVICE void route_among(const RouteArguments& a) {
  const int row = blockIdx.y;
  const int lane = lane_index();
  prefetch_constant(a.choice_biases, a.experts);
  prefetch_constant(a.expert_factors, a.experts);
  if (!await_row(row, *a.row_count)) return;
  const float* scores = a.scores[row];
  float merits[kHeld];
  float biases[kHeld];
  UNROLLED for (int i = 0; i < kHeld; ++i) {
    const int expert = min(i * kWarp + lane, a.experts - 1);
    merits[i] = scores[expert];
    biases[i] = a.choice_biases != nullptr ? a.choice_biases[expert] : 0;
  }
  uint32_t ranks[kHeld];  // 0 marks an expert that is taken or absent
  float largest = -INFINITY;
  float spoiler = 0;
  UNROLLED for (int i = 0; i < kHeld; ++i) {
    largest = fmaxf(largest, merits[i]);
    spoiler += 0 * merits[i];
    if (a.choice_biases != nullptr) merits[i] = sigmoid(merits[i]) + biases[i];
    ranks[i] = i * kWarp + lane < a.experts ? max(rank_of(merits[i]), rank_of(-INFINITY)) : 0;
  }
  largest = reduce_lanes(largest, Largest());
  const auto weight_of = [&](int expert) {
    return a.is_softmax ? fast_exp2((scores[expert] - largest) * kLog2E) : sigmoid(scores[expert]);
  };

  int own_choice = 0;
  ROLLED for (int place = 0; place < a.chosen; ++place) {
    uint32_t best_rank = 0;
    UNROLLED for (int i = 0; i < kHeld; ++i) best_rank = max(best_rank, ranks[i]);
    best_rank = largest_in_warp(best_rank);
    uint32_t earliest = 0;  // inverted
    UNROLLED for (int i = kHeld - 1; i >= 0; --i) earliest =
        ranks[i] == best_rank ? ~(i * kWarp + lane) : earliest;
    const auto best = static_cast<int>(~largest_in_warp(earliest));
    UNROLLED for (int i = 0; i < kHeld; ++i) ranks[i] = best == i * kWarp + lane ? 0 : ranks[i];
    if (place == lane) own_choice = best;
  }

  float divisor = 1;
  if (a.is_softmax && (!a.normalizes || a.epsilon != 0)) {
    divisor = 0;
    for (int expert = lane; expert < a.experts; expert += kWarp) divisor += weight_of(expert);
    divisor = reduce_lanes(divisor, Sum());
  }
  const float weight = lane < a.chosen ? weight_of(own_choice) : 0;
  if (a.normalizes) divisor = fmaf(divisor, a.epsilon, reduce_lanes(weight, Sum()));
  spoiler = reduce_lanes(spoiler, Sum());
  if (lane >= a.chosen) return;
  a.output[row][lane] = static_cast<float>(own_choice);
  a.output[row][a.chosen + lane] =
      weight / divisor * (a.expert_factors != nullptr ? a.expert_factors[own_choice] : 1) + spoiler;
}

DEVICE void route_row(const RouteArguments& a) {
  a.experts <= 8 * kWarp ? route_among<8>(a) : route_among<kMostExperts / kWarp>(a);
}

struct Tallies {
  uint32_t pairs[kMostExperts];
  uint32_t next_slot[kMostExperts];
};

// Atomics hand out an expert's slots in any order, but a pair's sums do not depend on its slot.
DEVICE void group_pairs(const GroupRoutesArguments& a) {
  static_assert(kWideThreads >= kMostExperts);
  Tallies& tallies = shared<Tallies>();
  const int thread = thread_index();
  tallies.pairs[thread] = 0;
  await_inputs();
  sync_block();
  const int pairs = *a.row_count * a.chosen;
  const auto expert_of = [&](int pair) {
    return static_cast<int>(a.routes[pair / a.chosen][pair % a.chosen]);
  };
  UNROLLED_4 for (int pair = thread; pair < pairs; pair += kWideThreads)
      add_atomically(tallies.pairs[expert_of(pair)], 1);
  sync_block();
  if (thread < a.experts) {
    int slot = 0;
    int tile = 0;
    for (int earlier = 0; earlier < thread; ++earlier) {
      slot += static_cast<int>(tallies.pairs[earlier]);
      tile += static_cast<int>(tallies.pairs[earlier] + kTileTokens - 1) / kTileTokens;
    }
    tallies.next_slot[thread] = slot;
    for (auto left = static_cast<int>(tallies.pairs[thread]); left > 0;
         left -= kTileTokens, slot += kTileTokens) {
      a.groups.tiles[tile++] = {thread, slot, min(left, kTileTokens)};
    }
    if (thread + 1 == a.experts) *a.groups.tile_count = tile;
  }
  sync_block();
  UNROLLED_4 for (int pair = thread; pair < pairs; pair += kWideThreads) {
    a.groups.slot_pairs[add_atomically(tallies.next_slot[expert_of(pair)], 1)] = pair;
  }
}

DEVICE void mix_parts(const MixExpertsArguments& a) {
  const int row = blockIdx.y;
  const int column = 4 * global_index();
  if (!await_row(row, *a.row_count) || column >= a.width) return;
  const Quad residual = a.residual.data != nullptr ? load<Quad>(a.residual[row] + column) : Quad{};
  Quad sum{};
  UNROLLED_4 for (int choice = 0; choice < a.chosen; ++choice) {
    const float weight = a.routes[row][a.chosen + choice];
    const Quad part = load<Quad>(a.parts[row * a.chosen + choice] + column);
    UNROLLED for (int i = 0; i < 4; ++i) sum[i] = fmaf(weight, part[i], sum[i]);
  }
  UNROLLED for (int i = 0; i < 4; ++i) sum[i] += residual[i];
  store(a.output[row] + column, sum);
}

}  // namespace

SCORIA_KERNEL(route, RouteArguments, kWarp, 1, route_row)
SCORIA_KERNEL(group_routes, GroupRoutesArguments, kWideThreads, 1, group_pairs)
SCORIA_KERNEL(mix_experts, MixExpertsArguments, kThreads, 4, mix_parts)

}  // namespace scoria::cuda
