// Passes over a row of logits.
#include <cmath>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/sampling.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace scoria::cpu::HWY_NAMESPACE {
namespace {

// Past the end of the row are logits below every floor.
HWY_INLINE Floats load_logits(std::span<const float> logits, size_t first) {
  if (first + kWidth <= logits.size()) [[likely]] {
    return hn::LoadU(kF32, logits.data() + first);
  }
  return hn::LoadNOr(hn::Set(kF32, -INFINITY), kF32, logits.data() + first, logits.size() - first);
}

float largest(std::span<const float> logits) {
  Floats maxima = hn::Set(kF32, -INFINITY);
  auto finite = hn::FirstN(kF32, kWidth);
  for (size_t i = 0; i < logits.size(); i += kWidth) {
    const Floats x = load_logits(logits, i);
    maxima = hn::Max(maxima, x);
    finite = hn::And(finite, i + kWidth <= logits.size()
                                 ? hn::IsFinite(x)
                                 : hn::Or(hn::IsFinite(x), hn::Not(hn::FirstN(kF32, logits.size() - i))));
  }
  return hn::AllTrue(kF32, finite) ? hn::ReduceMax(kF32, maxima) : NAN;
}

float restrict_to(std::span<const float> logits, const uint32_t* mask, float* out) {
  const Words lane_bits = hn::Shl(hn::Set(kU32, 1), hn::Iota(kU32, 0));
  const Floats ruled_out = hn::Set(kF32, -INFINITY);
  Floats maxima = ruled_out;
  for (size_t i = 0; i < logits.size(); i += kWidth) {
    const auto allowed = hn::RebindMask(kF32, hn::TestBit(hn::Set(kU32, mask[i / 32] >> i % 32), lane_bits));
    const Floats x = hn::IfThenElse(allowed, load_logits(logits, i), ruled_out);
    hn::StoreN(x, kF32, out + i, logits.size() - i);
    maxima = hn::Max(maxima, x);
  }
  return hn::ReduceMax(kF32, maxima);
}

int find(std::span<const float> logits, int begin, float floor) {
  for (size_t i = begin; i < logits.size(); i += kWidth) {
    const intptr_t lane = hn::FindFirstTrue(kF32, hn::Ge(load_logits(logits, i), hn::Set(kF32, floor)));
    if (lane >= 0) return static_cast<int>(i + lane);
  }
  return static_cast<int>(logits.size());
}

HWY_INLINE Floats log_weights(const Softmax& softmax, Floats logits) {
  return hn::Div(hn::Sub(logits, hn::Set(kF32, softmax.largest)), hn::Set(kF32, softmax.temperature));
}

double mass(const Softmax& softmax, float floor) {
  constexpr size_t kRun = 64 * kWidth;  // short enough that sums in f32 lose little
  double total = 0;
  for (size_t first = 0; first < softmax.logits.size(); first += kRun) {
    Floats sums = hn::Zero(kF32);
    for (size_t i = first; i < HWY_MIN(first + kRun, softmax.logits.size()); i += kWidth) {
      const Floats x = load_logits(softmax.logits, i);
      const Floats weights = exp2(hn::Mul(log_weights(softmax, x), hn::Set(kF32, kLog2E)));
      sums = hn::Add(sums, hn::IfThenElseZero(hn::Ge(x, hn::Set(kF32, floor)), weights));
    }
    total += hn::ReduceSum(kF32, sums);
  }
  return total;
}

// mix32 of base/random.h.
HWY_INLINE Words mix(Words x) {
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<16>(x)), hn::Set(kU32, 0x85EBCA6B));
  x = hn::Mul(hn::Xor(x, hn::ShiftRight<13>(x)), hn::Set(kU32, 0xC2B2AE35));
  return hn::Xor(x, hn::ShiftRight<16>(x));
}

// The noise of a uniform number u is at most -log(u). That bound rules out all but a few tokens, and only
// those pay for logarithms.
int32_t draw(const Softmax& softmax, float floor, uint64_t key) {
  constexpr float kRoundingMargin = 1e-3F;
  int32_t best = 0;
  float best_score = -INFINITY;
  for (size_t first = 0; first < softmax.logits.size(); first += kWidth) {
    const Floats x = load_logits(softmax.logits, first);
    const auto kept = hn::Ge(x, hn::Set(kF32, floor));
    if (hn::AllFalse(kF32, kept)) continue;
    const Words tokens = hn::Iota(kU32, first);
    const Words bits = mix(hn::Add(mix(hn::Xor(tokens, hn::Set(kU32, key))), hn::Set(kU32, key >> 32)));
    const Floats uniform =
        hn::Mul(hn::ConvertTo(kF32, hn::BitCast(kI32, hn::ShiftRight<1>(bits))), hn::Set(kF32, 0x1p-31F));
    const Floats lead = hn::Sub(log_weights(softmax, x), hn::Set(kF32, best_score - kRoundingMargin));
    const Floats bound = exp2(hn::Min(hn::Mul(lead, hn::Set(kF32, kLog2E)), hn::Set(kF32, 1)));
    if (hn::AllFalse(kF32, hn::And(kept, hn::Le(uniform, bound)))) continue;

    for (size_t token = first; token < HWY_MIN(first + kWidth, softmax.logits.size()); ++token) {
      const float logit = softmax.logits[token];
      if (logit < floor) continue;
      const float score =
          (logit - softmax.largest) / softmax.temperature + gumbel_noise(noise_bits(key, token));
      if (score > best_score) {
        best = static_cast<int32_t>(token);
        best_score = score;
      }
    }
  }
  return best;
}

}  // namespace

SamplingKernels sampling_kernels() {
  return {largest, restrict_to, find, mass, draw};
}

}  // namespace scoria::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
