#version 460
// Chooses one row's experts. An expert is a finalist unless CHOSEN octets have a better one. Each finalist counts those
// that beat it, which gives its place without any sorting.
#include "base.glsl"
#include "activations.glsl"

layout(constant_id = 10) const uint EXPERTS = 1;
layout(constant_id = 11) const uint CHOSEN = 1;
layout(constant_id = 12) const bool SOFTMAX = true;  // or sigmoid
layout(constant_id = 13) const bool NORMALIZES = true;

layout(push_constant) uniform Arguments {
  Address row_count;
  Address scores;
  Address choice_biases;   // or 0
  Address expert_factors;  // or 0
  Address result;
  uint scores_stride;
  uint result_stride;
  float epsilon;
};

const uint OCTETS = (EXPERTS + 7) / 8;
const uint TURNS = (EXPERTS + THREADS - 1) / THREADS;

shared uint octet_bests[TURNS * THREADS / 8];
shared uvec2 finalists[EXPERTS];  // merits and their experts, in any order
shared uint finalist_count;
shared float own_scores[EXPERTS];
shared float factors[EXPERTS];
shared uint chosen[CHOSEN];
shared uint not_finite;

// With one expert or one choice, all threads load the same address.
float float_or(Address vector, uint index, float absent) {
  return uintBitsToFloat(load_word_if(vector != 0, vector + index * 4, row_count, floatBitsToUint(absent)));
}

// For a softmax, before the division by its total.
float weight_of(uint expert) {
  precise float weight = SOFTMAX ? exp2((own_scores[expert] - own_scores[chosen[0]]) * LOG2_E) : sigmoid(own_scores[expert]);
  return weight;
}

void main() {
  const uint row = gl_WorkGroupID.x;
  if (is_absent(row, row_count)) return;
  const uint thread = thread_index();
  if (thread == 0) not_finite = finalist_count = 0;
  uint merits[TURNS];
  bool are_finite = true;
  UNROLLED for (uint turn = 0; turn < TURNS; ++turn) {
    const uint expert = turn * THREADS + thread;
    const uint existing = min(expert, EXPERTS - 1);
    const float score = load_float(row_address(scores, scores_stride, row), existing);
    const float bias = float_or(choice_biases, existing, 0);
    const float factor = float_or(expert_factors, existing, 1);
    precise float merit = choice_biases != 0 ? sigmoid(score) + bias : score;
    are_finite = are_finite && is_finite(score);
    merits[turn] = rank_of(merit);
    uint best = merits[turn];
    UNROLLED for (uint lane = 1; lane < 8; lane *= 2) best = max(best, subgroupShuffleXor(best, lane));
    if (thread % 8 == 0) octet_bests[expert / 8] = best;
    if (expert >= EXPERTS) continue;
    own_scores[expert] = score;
    factors[expert] = factor;
  }
  barrier();
  if (!are_finite) atomicOr(not_finite, 1);
  UNROLLED for (uint turn = 0; turn < TURNS; ++turn) {
    const uint expert = turn * THREADS + thread;
    uint better = 0;
    UNROLLED for (uint octet = 0; octet < OCTETS; ++octet) better += uint(octet_bests[octet] > merits[turn]);
    if (expert < EXPERTS && better < CHOSEN) finalists[atomicAdd(finalist_count, 1)] = uvec2(merits[turn], expert);
  }
  barrier();
  const uint count = finalist_count;
  for (uint i = thread; i < count; i += THREADS) {
    const uvec2 own = finalists[i];
    uint place = 0;
    for (uint j = 0; j < count; ++j) {
      const uvec2 other = finalists[j];
      place += uint(other.x > own.x) | uint(other.x == own.x) & uint(other.y < own.y);
    }
    if (place < CHOSEN) chosen[place] = own.y;
  }
  barrier();
  if (thread >= CHOSEN) return;

  precise float all_weights = 1;
  if (SOFTMAX && (!NORMALIZES || epsilon != 0)) {
    all_weights = 0;
    for (uint expert = 0; expert < EXPERTS; ++expert) all_weights += weight_of(expert);
  }
  precise float divisor = all_weights;
  if (NORMALIZES) {
    divisor *= epsilon;
    UNROLLED for (uint i = 0; i < CHOSEN; ++i) divisor += weight_of(chosen[i]);
  }
  const uint expert = chosen[thread];
  precise float weight = weight_of(expert) / divisor;
  weight *= factors[expert];
  const Address routes = row_address(result, result_stride, row);
  Out4(routes + thread * 4).value = floatBitsToUint(float(expert));
  Out4(routes + (CHOSEN + thread) * 4).value = not_finite != 0 ? 0x7FC00000u : floatBitsToUint(weight);
}
