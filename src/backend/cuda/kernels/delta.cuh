// What both forms of the gated delta rule read of a token.
#pragma once

#include "backend/cuda/kernels/base.cuh"

namespace scoria::cuda {

inline constexpr int kHeadLanes = 8;

// A query, a key or a row of the state, with zeros up to kKeySize. kHeadLanes neighbouring lanes hold it.
template <int kKeySize>
struct SharedHead {
  static constexpr int kQuads = kKeySize / 4 / kHeadLanes;

  Quad quads[kQuads];

  static DEVICE int column_of(int quad) {
    return 4 * (quad * kHeadLanes + static_cast<int>(threadIdx.x % kHeadLanes));
  }

  // `size` is a multiple of 4.
  DEVICE void read(const float* from, int size) {
    UNROLLED for (int i = 0; i < kQuads; ++i) {
      quads[i] = column_of(i) < size ? load<Quad>(from + column_of(i)) : Quad{};
    }
  }

  DEVICE void write(float* to, int size) const {
    UNROLLED for (int i = 0; i < kQuads; ++i) {
      if (column_of(i) < size) store(to + column_of(i), quads[i]);
    }
  }

  DEVICE float dot(const SharedHead& other) const {
    Quad sums{};
    UNROLLED for (int i = 0; i < 4 * kQuads; ++i) {
      sums[i % 4] = fmaf(quads[i / 4][i % 4], other.quads[i / 4][i % 4], sums[i % 4]);
    }
    return reduce_lanes<kHeadLanes>((sums[0] + sums[1]) + (sums[2] + sums[3]), Sum());
  }

  DEVICE SharedHead with_length(float length, float epsilon) const {
    const float factor = length * rsqrtf(dot(*this) + epsilon);
    SharedHead scaled;
    UNROLLED for (int i = 0; i < 4 * kQuads; ++i) scaled.quads[i / 4][i % 4] = quads[i / 4][i % 4] * factor;
    return scaled;
  }
};

// `head` counts value heads, here and below.
DEVICE int key_head_of(const DeltaArguments& a, int head) {
  return head / (a.value_heads / a.key_heads);
}

DEVICE const float* query_at(const DeltaArguments& a, int row, int head) {
  return a.input[row] + key_head_of(a, head) * a.key_size;
}

DEVICE const float* key_at(const DeltaArguments& a, int row, int head) {
  return query_at(a, row, head) + a.key_heads * a.key_size;
}

// Of all heads.
DEVICE const float* values_at(const DeltaArguments& a, int row) {
  return a.input[row] + 2 * a.key_heads * a.key_size;
}

// The logarithm of the share of the state that a token keeps.
DEVICE float log_kept(const DeltaArguments& a, int head, float decay) {
  const float time = decay + a.decay_biases[head];
  return a.decay_rates[head] * (clamped(time, 0.0F, INFINITY) + log1pf(expf(-fabsf(time))));
}

DEVICE float query_length(const DeltaArguments& a) {
  return rsqrtf(static_cast<float>(a.key_size));
}

}  // namespace scoria::cuda
