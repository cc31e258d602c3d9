// Causal convolution and the gated delta rule.

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/recurrent.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace scoria::cpu::HWY_NAMESPACE {
namespace {

// Whole vectors are the rule, and cheaper.
HWY_INLINE Floats load_up_to(const float* in, int count) {
  return count >= kWidth ? hn::LoadU(kF32, in) : hn::LoadN(kF32, in, count);
}

void convolve(std::span<const float* const> taps, const float* weights, int stride, bool silu, int count,
              float* out) {
  for (int i = 0; i < count; i += kWidth) {
    Floats sum = hn::Zero(kF32);
    for (size_t tap = 0; tap < taps.size(); ++tap) {
      sum =
          hn::MulAdd(load_up_to(taps[tap] + i, count - i), hn::LoadU(kF32, weights + tap * stride + i), sum);
    }
    hn::Store(silu ? times_sigmoid(sum, sum) : sum, kF32, out + i);
  }
}

float sum_of_squares(const float* in, int count) {
  Floats squares = hn::Zero(kF32);
  for (int i = 0; i < count; i += kWidth) {
    const Floats x = load_up_to(in + i, count - i);
    squares = hn::MulAdd(x, x, squares);
  }
  return hn::ReduceSum(kF32, squares);
}

// The rule for kLanes values of a head, one to a lane, so that no sum crosses lanes.
class DeltaBlock {
 public:
  DeltaBlock(float* state, int key_size, int first_value)
      : state_(state), key_size_(key_size), first_value_(first_value) {}

  // `ahead` is a block to fetch meanwhile.
  HWY_INLINE void recall(const float* key, const float* ahead) {
    SCORIA_UNROLL for (Floats& sum : recalled_) sum = hn::Zero(kF32);
    for (int k = 0; k < key_size_; ++k) {
      prefetch_range(reinterpret_cast<const std::byte*>(ahead + k * kLanes), kLanes * sizeof(float));
      SCORIA_UNROLL for (int i = 0; i < kVectors; ++i) {
        recalled_[i] =
            hn::MulAdd(hn::Load(kF32, state_ + k * kLanes + i * kWidth), hn::Set(kF32, key[k]), recalled_[i]);
      }
    }
  }

  // One pass decays and updates the state, reads the output, and recalls for the next token as recall()
  // would.
  HWY_INLINE void advance(const DeltaToken token, const float* next_key) {
    const Floats kept = hn::Set(kF32, token.kept);
    Floats changes[kVectors];
    Floats outputs[kVectors];
    SCORIA_UNROLL for (int i = 0; i < kVectors; ++i) {
      const Floats values = hn::LoadU(kF32, token.values + first_value_ + i * kWidth);
      const Floats missing =
          hn::NegMulAdd(recalled_[i], hn::Set(kF32, token.kept * token.key_factor), values);
      changes[i] = hn::Mul(missing, hn::Set(kF32, token.strength * token.key_factor));
      outputs[i] = recalled_[i] = hn::Zero(kF32);
    }
    for (int k = 0; k < key_size_; ++k) {
      const Floats key = hn::Set(kF32, token.key[k]);
      const Floats query = hn::Set(kF32, token.query[k]);
      const Floats next = hn::Set(kF32, next_key[k]);
      SCORIA_UNROLL for (int i = 0; i < kVectors; ++i) {
        float* const at = state_ + k * kLanes + i * kWidth;
        const Floats updated = hn::MulAdd(changes[i], key, hn::Mul(hn::Load(kF32, at), kept));
        hn::Store(updated, kF32, at);
        outputs[i] = hn::MulAdd(updated, query, outputs[i]);
        recalled_[i] = hn::MulAdd(updated, next, recalled_[i]);
      }
    }
    SCORIA_UNROLL for (int i = 0; i < kVectors; ++i) {
      hn::Store(hn::Mul(outputs[i], hn::Set(kF32, token.query_factor)), kF32,
                token.out + first_value_ + i * kWidth);
    }
  }

 private:
  Floats recalled_[kVectors];  // the state times the coming token's key, before the key is scaled
  float* state_;
  int key_size_;
  int first_value_;
};

void delta_rule(std::span<const DeltaToken> tokens, int key_size, int value_size, float* state) {
  for (int first = 0; first < value_size; first += kLanes, state += key_size * kLanes) {
    DeltaBlock block(state, key_size, first);
    block.recall(tokens[0].key, first + kLanes < value_size ? state + key_size * kLanes : state);
    for (size_t t = 0; t < tokens.size(); ++t)
      block.advance(tokens[t], tokens[HWY_MIN(t + 1, tokens.size() - 1)].key);
  }
}

}  // namespace

RecurrentKernels recurrent_kernels() {
  return {convolve, sum_of_squares, delta_rule};
}

}  // namespace scoria::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
