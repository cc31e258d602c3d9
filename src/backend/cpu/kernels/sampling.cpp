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

constexpr size_t kRun = 64 * kWidth;  // short enough that sums in f32 lose little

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

void softmax(std::span<const float> logits, float temperature, float* out) {
  const size_t count = logits.size();
  Floats maxima = hn::Set(kF32, -INFINITY);
  for (size_t i = 0; i < count; i += kWidth) maxima = hn::Max(maxima, load_logits(logits, i));
  const Floats largest = hn::MaxOfLanes(kF32, maxima);
  const Floats slope = hn::Set(kF32, kLog2E / temperature);
  double total = 0;
  for (size_t first = 0; first < count; first += kRun) {
    Floats sums = hn::Zero(kF32);
    for (size_t i = first; i < HWY_MIN(first + kRun, count); i += kWidth) {
      const Floats weights = exp2(hn::Mul(hn::Sub(load_logits(logits, i), largest), slope));
      hn::Store(weights, kF32, out + i);
      sums = hn::Add(sums, weights);
    }
    total += hn::ReduceSum(kF32, sums);
  }
  const Floats factor = hn::Set(kF32, static_cast<float>(1 / total));
  for (size_t i = 0; i < count; i += kWidth)
    hn::Store(hn::Mul(hn::Load(kF32, out + i), factor), kF32, out + i);
}

// The natural logarithm of a normal, positive x = m 2^e, with m near 1: e ln 2 + 2 atanh((m - 1) / (m + 1)).
HWY_INLINE Floats logarithm(Floats x) {
  constexpr int32_t kRootOfHalf = 0x3F3504F3;
  const Ints exponent = hn::ShiftRight<23>(hn::Sub(hn::BitCast(kI32, x), hn::Set(kI32, kRootOfHalf)));
  const Floats m = hn::BitCast(kF32, hn::Sub(hn::BitCast(kI32, x), hn::ShiftLeft<23>(exponent)));
  const Floats ratio = hn::Div(hn::Sub(m, hn::Set(kF32, 1)), hn::Add(m, hn::Set(kF32, 1)));
  const Floats square = hn::Mul(ratio, ratio);
  Floats series = hn::Set(kF32, 2.0F / 9);
  SCORIA_UNROLL for (int power = 7; power > 0; power -= 2) {
    series = hn::MulAdd(series, square, hn::Set(kF32, 2.0F / power));
  }
  return hn::MulAdd(hn::ConvertTo(kF32, exponent), hn::Set(kF32, 0.693147181F), hn::Mul(series, ratio));
}

double entropy(std::span<const float> probabilities, float* logarithms) {
  const Floats smallest = hn::Set(kF32, std::numeric_limits<float>::min());
  double total = 0;
  for (size_t first = 0; first < probabilities.size(); first += kRun) {
    Floats sums = hn::Zero(kF32);
    for (size_t i = first; i < HWY_MIN(first + kRun, probabilities.size()); i += kWidth) {
      const Floats p = load_logits(probabilities, i);
      const auto counts = hn::Ge(p, smallest);
      const Floats log = logarithm(p);
      hn::Store(hn::IfThenElse(counts, log, hn::Set(kF32, -INFINITY)), kF32, logarithms + i);
      sums = hn::Add(sums, hn::IfThenElseZero(counts, hn::Mul(p, log)));
    }
    total -= hn::ReduceSum(kF32, sums);
  }
  return total;
}

}  // namespace

SamplingKernels sampling_kernels() {
  return {largest, restrict_to, find, mass, draw, softmax, entropy};
}

}  // namespace scoria::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
