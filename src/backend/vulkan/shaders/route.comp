#version 460
// Chooses one row's experts. Each expert counts those that beat it, which gives its place without any sorting.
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

shared uint merits[EXPERTS];
shared float own_scores[EXPERTS];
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
  if (row >= In4(row_count).value) return;
  const uint thread = thread_index();
  if (thread == 0) not_finite = 0;
  barrier();
  for (uint expert = thread; expert < EXPERTS; expert += THREADS) {
    const float score = load_float(row_address(scores, scores_stride, row), expert);
    if (!is_finite(score)) atomicOr(not_finite, 1);
    precise float merit = choice_biases != 0 ? sigmoid(score) + float_or(choice_biases, expert, 0) : score;
    merits[expert] = rank_of(merit);
    own_scores[expert] = score;
  }
  barrier();
  for (uint expert = thread; expert < EXPERTS; expert += THREADS) {
    const uint merit = merits[expert];
    uint place = 0;
    UNROLLED for (uint other = 0; other < EXPERTS; ++other) {
      place += uint(merits[other] > merit || (merits[other] == merit && other < expert));
    }
    if (place < CHOSEN) chosen[place] = expert;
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
  weight *= float_or(expert_factors, expert, 1);
  const Address routes = row_address(result, result_stride, row);
  Out4(routes + thread * 4).value = floatBitsToUint(float(expert));
  Out4(routes + (CHOSEN + thread) * 4).value = not_finite != 0 ? 0x7FC00000u : floatBitsToUint(weight);
}
