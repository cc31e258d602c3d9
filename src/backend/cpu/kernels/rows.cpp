// Kernels that work along one row.
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/rows.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace scoria::cpu::HWY_NAMESPACE {
namespace {

// The normal distribution below x, to 2e-7, by formula 7.1.26 of Abramowitz and Stegun.
HWY_INLINE Floats normal_cdf(Floats x) {
  const Floats one = hn::Set(kF32, 1);
  const Floats t = hn::Div(one, hn::MulAdd(hn::Abs(x), hn::Set(kF32, 0.3275911F * 0.70710678F), one));
  Floats series = hn::Set(kF32, 1.061405429F / 2);
  series = hn::MulAdd(series, t, hn::Set(kF32, -1.453152027F / 2));
  series = hn::MulAdd(series, t, hn::Set(kF32, 1.421413741F / 2));
  series = hn::MulAdd(series, t, hn::Set(kF32, -0.284496736F / 2));
  series = hn::MulAdd(series, t, hn::Set(kF32, 0.254829592F / 2));
  const Floats tail = hn::Mul(hn::Mul(series, t), exp2(hn::Mul(hn::Mul(x, x), hn::Set(kF32, -kLog2E / 2))));
  return hn::IfThenElse(hn::Lt(x, hn::Zero(kF32)), tail, hn::Sub(one, tail));
}

// activation(gate) * x, as graph::Activation defines it.
HWY_INLINE Floats gate_by(graph::Activation activation, Floats gate, Floats x) {
  switch (activation) {
    case graph::Activation::silu: return hn::Mul(times_sigmoid(gate, gate), x);
    case graph::Activation::gelu: {
      constexpr float kSlope = 1.59576912F;  // 2 sqrt(2 / pi), since (1 + tanh(y)) / 2 is sigmoid(2 y)
      const Floats slope =
          hn::MulAdd(hn::Mul(gate, gate), hn::Set(kF32, kSlope * 0.044715F), hn::Set(kF32, kSlope));
      return hn::Mul(times_sigmoid(gate, hn::Mul(gate, slope)), x);
    }
    case graph::Activation::sigmoid: return times_sigmoid(x, gate);
    case graph::Activation::identity: break;
    case graph::Activation::clamped_swiglu: {
      const Floats low_gate = at_most(gate, 7);
      const Floats clamped = hn::CopySign(at_most(hn::Abs(x), 7), x);
      return hn::Mul(times_sigmoid(low_gate, hn::Mul(low_gate, hn::Set(kF32, 1.702F))),
                     hn::Add(clamped, hn::Set(kF32, 1)));
    }
    case graph::Activation::exact_gelu: return hn::Mul(hn::Mul(gate, normal_cdf(gate)), x);
  }
  return hn::Mul(gate, x);
}

void finish(const Epilogue& epilogue) {
  const Epilogue e = epilogue;  // a copy that the stores cannot alias
  for (int row = 0; row < e.rows; ++row) {
    for (int i = 0; i < kLanes; i += kWidth) {
      Floats x = hn::Load(kF32, e.sums + row * kLanes + i);
      if (e.bias != nullptr) x = hn::Add(x, hn::LoadU(kF32, e.bias + i));
      if (e.gate != nullptr) {
        Floats gate = hn::Load(kF32, e.gate + row * kLanes + i);
        if (e.gate_bias != nullptr) gate = hn::Add(gate, hn::LoadU(kF32, e.gate_bias + i));
        x = gate_by(e.activation, gate, x);
      }
      if (e.residual != nullptr) x = hn::Add(x, hn::Load(kF32, e.residual + row * e.residual_stride + i));
      hn::Store(x, kF32, e.out + row * e.out_stride + i);
    }
  }
}

void scale(const float* in, float factor, int count, float* out) {
  int i = 0;
  for (; i + kWidth <= count; i += kWidth)
    hn::StoreU(hn::Mul(hn::LoadU(kF32, in + i), hn::Set(kF32, factor)), kF32, out + i);
  for (; i < count; ++i) out[i] = in[i] * factor;
}

void normalize(const float* in, const float* weight, int count, float epsilon, float* out) {
  const int whole = count / kWidth * kWidth;
  const Floats rest = hn::LoadN(kF32, in + whole, count - whole);
  Floats squares = hn::Mul(rest, rest);
  for (int i = 0; i < whole; i += kWidth) {
    const Floats x = hn::LoadU(kF32, in + i);
    squares = hn::MulAdd(x, x, squares);
  }
  const Floats factor = hn::Set(kF32, 1 / std::sqrt(hn::ReduceSum(kF32, squares) / count + epsilon));
  for (int i = 0; i < whole; i += kWidth) {
    hn::StoreU(hn::Mul(hn::Mul(hn::LoadU(kF32, in + i), factor), hn::LoadU(kF32, weight + i)), kF32, out + i);
  }
  if (whole < count) {
    const Floats last = hn::Mul(hn::Mul(rest, factor), hn::LoadN(kF32, weight + whole, count - whole));
    hn::StoreN(last, kF32, out + whole, count - whole);
  }
}

// The mean is taken out before anything is squared, since it may dwarf the variance.
void layer_norm(const float* in, const float* weight, const float* bias, int count, float epsilon,
                float* out) {
  const auto load = [count](const float* row, int i) HWY_ATTR {
    return i + kWidth <= count ? hn::LoadU(kF32, row + i) : hn::LoadN(kF32, row + i, count - i);
  };
  Floats sums = hn::Zero(kF32);
  for (int i = 0; i < count; i += kWidth) sums = hn::Add(sums, load(in, i));
  const Floats mean = hn::Set(kF32, hn::ReduceSum(kF32, sums) / count);
  Floats squares = hn::Zero(kF32);
  for (int i = 0; i < count; i += kWidth) {
    const Floats x =
        hn::IfThenElseZero(hn::FirstN(kF32, HWY_MIN(count - i, kWidth)), hn::Sub(load(in, i), mean));
    squares = hn::MulAdd(x, x, squares);
  }
  const Floats factor = hn::Set(kF32, 1 / std::sqrt(hn::ReduceSum(kF32, squares) / count + epsilon));
  for (int i = 0; i < count; i += kWidth) {
    const Floats x = hn::Mul(hn::Sub(load(in, i), mean), factor);
    hn::Store(hn::MulAdd(x, load(weight, i), load(bias, i)), kF32, out + i);
  }
}

void rotate(float* head, const float* cosines, const float* sines, int pairs) {
  int i = 0;
  for (; i + kWidth <= pairs; i += kWidth) {
    const Floats x = hn::LoadU(kF32, head + i);
    const Floats y = hn::LoadU(kF32, head + pairs + i);
    const Floats cosine = hn::LoadU(kF32, cosines + i);
    const Floats sine = hn::LoadU(kF32, sines + i);
    hn::StoreU(hn::Sub(hn::Mul(x, cosine), hn::Mul(y, sine)), kF32, head + i);
    hn::StoreU(hn::Add(hn::Mul(y, cosine), hn::Mul(x, sine)), kF32, head + pairs + i);
  }
  for (; i < pairs; ++i) {
    const float x = head[i];
    const float y = head[pairs + i];
    head[i] = x * cosines[i] - y * sines[i];
    head[pairs + i] = y * cosines[i] + x * sines[i];
  }
}

void add(const float* left, const float* right, float scale, int count, float* out) {
  for (int i = 0; i < count; i += kWidth) {
    const Floats sum = hn::Add(hn::Load(kF32, left + i), hn::Load(kF32, right + i));
    hn::Store(hn::Mul(sum, hn::Set(kF32, scale)), kF32, out + i);
  }
}

void gate(const float* gates, bool broadcast, graph::Activation activation, const float* in, int count,
          float* out) {
  for (int i = 0; i < count; i += kWidth) {
    const Floats gate = broadcast ? hn::Set(kF32, gates[0]) : hn::Load(kF32, gates + i);
    hn::Store(gate_by(activation, gate, hn::Load(kF32, in + i)), kF32, out + i);
  }
}

void activate(const float* in, graph::Activation activation, int count, float* out) {
  for (int i = 0; i < count; i += kWidth)
    hn::Store(gate_by(activation, hn::Load(kF32, in + i), hn::Set(kF32, 1)), kF32, out + i);
}

void clamp(const float* in, float low, float high, int count, float* out) {
  for (int i = 0; i < count; i += kWidth) {
    const Floats x = at_most(hn::Load(kF32, in + i), high);
    hn::Store(hn::IfThenElse(hn::Lt(x, hn::Set(kF32, low)), hn::Set(kF32, low), x), kF32, out + i);
  }
}

void soft_cap(const float* in, float cap, int count, float* out) {
  const Floats one = hn::Set(kF32, 1);
  for (int i = 0; i < count; i += kWidth) {
    const Floats x = hn::Load(kF32, in + i);
    const Floats power = exp2(hn::Mul(hn::Abs(x), hn::Set(kF32, -2 * kLog2E / cap)));
    const Floats tanh = hn::Div(hn::Sub(one, power), hn::Add(one, power));
    hn::Store(hn::CopySign(hn::Mul(tanh, hn::Set(kF32, cap)), x), kF32, out + i);
  }
}

void weighted_sum(std::span<const float* const> terms, const float* weights, int count, float* out) {
  for (int i = 0; i < count; i += kWidth) {
    Floats sum = hn::Zero(kF32);
    for (size_t t = 0; t < terms.size(); ++t)
      sum = hn::MulAdd(hn::Load(kF32, terms[t] + i), hn::Set(kF32, weights[t]), sum);
    hn::Store(sum, kF32, out + i);
  }
}

uint32_t read_memory(const std::byte* memory, int64_t bytes) {
  const StripedPanel streams{memory, bytes / kStrips};
  Words mixed = hn::Zero(kU32);
  for (int64_t line = 0; line < streams.stride; line += kCacheLine) {
    (streams + line).prefetch(kStrips, kCacheLine);
    SCORIA_UNROLL for (int i = 0; i < kVectors; ++i) {
      mixed = hn::Xor3(mixed, streams.load<uint32_t>(i, line), streams.load<uint32_t>(i, line + kPlaneBytes));
    }
  }
  return hn::ReduceSum(kU32, mixed);
}

}  // namespace

RowKernels row_kernels() {
  return {finish, scale,    normalize, rotate,   layer_norm,   add,
          gate,   activate, clamp,     soft_cap, weighted_sum, read_memory};
}

}  // namespace scoria::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
