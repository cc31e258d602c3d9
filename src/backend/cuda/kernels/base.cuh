// What most kernels use. The compiler contracts nothing, so a fused multiply-add is always written out.
#pragma once

#include <cmath>

#include "backend/cuda/kernels/arguments.h"
#include "backend/cuda/kernels/hardware.cuh"

namespace scoria::cuda {

inline constexpr float kLog2E = 1.44269504F;

// What one access can move.
template <typename T, int kCount>
struct alignas(kCount * sizeof(T)) Vector {
  T items[kCount];

  DEVICE T& operator[](int index) { return items[index]; }
  DEVICE const T& operator[](int index) const { return items[index]; }
};

using Quad = Vector<float, 4>;
template <int kCount>
using Words = Vector<uint32_t, kCount>;

DEVICE int thread_index() {
  return static_cast<int>(threadIdx.x);
}

DEVICE int lane_index() {
  return thread_index() % kWarp;
}

DEVICE int warp_index() {
  return thread_index() / kWarp;
}

// Among all the threads along the grid's first axis.
DEVICE int global_index() {
  return static_cast<int>(blockIdx.x * blockDim.x + threadIdx.x);
}

// await_inputs(), and whether `index` is below a count of the pass, which is read during the wait.
DEVICE bool await_row(int index, const int& count) {
  const int limit = count;
  await_inputs();
  return index < limit;
}

// A step's weights push all constants out of L2. `numbers` may be null.
DEVICE void prefetch_constant(const float* numbers, int count) {
  if (numbers != nullptr && thread_index() == 0) prefetch_to_l2(numbers, (count + 3) / 4 * 16);
}

// An initializer would leave a loop, and a large array would then live in memory instead of registers.
DEVICE void clear(float& value) {
  value = 0;
}

template <typename T, int kCount>
DEVICE void clear(T (&items)[kCount]) {
  UNROLLED for (int i = 0; i < kCount; ++i) clear(items[i]);
}

DEVICE int clamped(int value, int low, int high) {
  return min(max(value, low), high);
}

// Unlike fminf and fmaxf, it keeps a NaN.
DEVICE float clamped(float value, float low, float high) {
  return value < low ? low : value > high ? high : value;
}

DEVICE bool is_finite(float value) {
  return fabsf(value) < INFINITY;
}

DEVICE uint16_t narrow_to_half(float value) {
  return static_cast<uint16_t>(pack_halves(value, 0));
}

// Two neighbouring tiles of sums of multiply_tiles(), as its left operand.
DEVICE void narrow_to_operand(const float (&first)[4], const float (&second)[4], uint32_t (&left)[4]) {
  UNROLLED for (int i = 0; i < 2; ++i) {
    left[i] = pack_halves(first[2 * i], first[2 * i + 1]);
    left[2 + i] = pack_halves(second[2 * i], second[2 * i + 1]);
  }
}

// A panel is rows of 64 f16 in shared memory. Their 16-byte pieces are shuffled, so that the same piece of
// eight rows lies in different banks.
inline constexpr int kPanelColumns = 64;
inline constexpr int kPanelRowBytes = 2 * kPanelColumns;

DEVICE int panel_offset(int row, int piece) {
  return row * kPanelRowBytes + 16 * (piece ^ row % 8);
}

// Columns `column` .. `column` + 3 of a row, with zeros from `width` on.
DEVICE Quad load_quad(const float* row, int column, int width) {
  Quad quad{};
  if (column < width) quad = load<Quad>(row + column);
  UNROLLED for (int i = 1; i < 4; ++i) quad[i] = column + i < width ? quad[i] : 0;
  return quad;
}

// Ordered as the floats are, with NaN lowest and both zeros alike.
DEVICE uint32_t rank_of(float value) {
  const uint32_t bits = __float_as_uint(value + 0.0F);
  return value != value ? 0 : bits >> 31 != 0 ? ~bits : bits | 0x80000000;
}

// The power of two that brings `largest` to 2^14 .. 2^15, and its inverse.
struct HalfScale {
  float up;
  float down;
};

DEVICE HalfScale half_scale_for(float largest) {
  const auto exponent =
      static_cast<uint32_t>(clamped(static_cast<int>(__float_as_uint(largest) >> 23), 40, 254));
  return {__uint_as_float((268 - exponent) << 23), __uint_as_float((exponent - 14) << 23)};
}

struct Sum {
  DEVICE float operator()(float left, float right) const { return left + right; }
};

struct Largest {
  DEVICE float operator()(float left, float right) const { return fmaxf(left, right); }
};

struct Candidate {
  float score;
  int index;
};

// The lowest index among equals.
struct Best {
  DEVICE Candidate operator()(Candidate left, Candidate right) const {
    return left.score > right.score || (left.score == right.score && left.index < right.index) ? left : right;
  }
};

inline constexpr int kNoIndex = INT32_MAX;

DEVICE Candidate shuffle_xor(Candidate candidate, int lanes) {
  return {shuffle_xor(candidate.score, lanes), shuffle_xor(candidate.index, lanes)};
}

// Over each kLanes neighbouring lanes, in a fixed tree. All of them get the result.
template <int kLanes = kWarp, typename T, typename Combine>
DEVICE T reduce_lanes(T value, Combine combine) {
  UNROLLED for (int lanes = 1; lanes < kLanes; lanes *= 2) value = combine(value, shuffle_xor(value, lanes));
  return value;
}

template <typename T, int kWarps>
struct WarpResults {
  T of[kWarps];
};

template <int kBlockThreads, typename T, typename Combine>
DEVICE T reduce_block(T value, Combine combine) {
  constexpr int kWarps = kBlockThreads / kWarp;
  auto& results = shared<WarpResults<T, kWarps>>();
  value = reduce_lanes(value, combine);
  sync_block();
  if (lane_index() == 0) results.of[warp_index()] = value;
  sync_block();
  return reduce_lanes<kWarps>(results.of[lane_index() % kWarps], combine);
}

DEVICE float inverse_root_mean(float squares, int count, float epsilon) {
  return rsqrtf(squares / static_cast<float>(count) + epsilon);
}

DEVICE float sigmoid(float x) {
  return __fdividef(1, 1 + fast_exp2(-kLog2E * x));
}

// gate_by() for all but the exact GELU, without a branch.
DEVICE float gate_by_sigmoid(float gate, float input, Activation activation) {
  const bool clamps = activation == Activation::clamped_swiglu;
  const float slope = activation == Activation::gelu ? fmaf(0.07135481F * gate, gate, 1.59576912F)
                      : clamps                       ? 1.702F
                                                     : 1;
  gate = clamps ? clamped(gate, -INFINITY, 7.0F) : gate;
  input = clamps ? clamped(input, -7.0F, 7.0F) + 1 : input;
  const float share = sigmoid(slope * gate);
  return (activation == Activation::sigmoid ? 1 : gate) * (activation == Activation::identity ? 1 : share) *
         input;
}

// activation(gate) * input, as graph::Activation defines them.
DEVICE float gate_by(float gate, float input, Activation activation) {
  return activation == Activation::exact_gelu ? 0.5F * gate * erfcf(-0.70710678F * gate) * input
                                              : gate_by_sigmoid(gate, input, activation);
}

// The rare long activation is kept apart, so that the others' four run side by side.
DEVICE Quad gate_quad(Quad gates, Quad inputs, Activation activation) {
  if (activation == Activation::exact_gelu) {
    UNROLLED for (int i = 0; i < 4; ++i) inputs[i] = gate_by(gates[i], inputs[i], Activation::exact_gelu);
  } else {
    UNROLLED for (int i = 0; i < 4; ++i) inputs[i] = gate_by_sigmoid(gates[i], inputs[i], activation);
  }
  return inputs;
}

}  // namespace scoria::cuda
