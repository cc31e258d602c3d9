// Products with bf16 weights in 16-bit fixed point, which x86 multiplies up to twice as fast as f32.
//
// Within a span of columns, each weight row and each input row becomes step * integer. The span then adds
// both steps * (an exact integer sum). That sum fits 32 bits because no weight reaches 2^13 and the
// magnitudes of an input row's integers add up to about 2^18 at most.
#include <cstdlib>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/fixed_point_product.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/product_schedule-inl.h"

HWY_BEFORE_NAMESPACE();
namespace scoria::cpu::HWY_NAMESPACE {
namespace {

constexpr int kSpanBlocks = kSpanColumns / kBlockColumns;
constexpr int kBlockPairs = kBlockColumns / 2;
constexpr int kSpanBytes = kSpanBlocks * kBlockPairs * kPlaneBytes;  // in a strip
constexpr float kWeightLimit = 0x1p13F;
constexpr float kInputSumLimit = 0x1p31F / kWeightLimit;

constexpr int kTileRows = kHas32Registers ? 12 : 4;
constexpr int kPassVectors = 2;

struct Record {
  int16_t values[kBlockColumns];
  float step;  // in the first block of a span
};

HWY_INLINE void round_span(const float* in, int blocks, Record* records) {
  Floats largest = hn::Zero(kF32);
  Floats sum = hn::Zero(kF32);
  for (int i = 0; i < blocks * kBlockColumns; i += kWidth) {
    const Floats magnitude = hn::Abs(hn::LoadU(kF32, in + i));
    largest = hn::Max(largest, magnitude);
    sum = hn::MulAdd(magnitude, hn::Set(kF32, 1 / kInputSumLimit), sum);
  }
  // A NaN stays in the sum, and std::max returns its first argument then.
  const float step =
      std::max(hn::ReduceSum(kF32, sum), hn::ReduceMax(kF32, largest) * (1.0F / hwy::LimitsMax<int16_t>()));
  const Floats inverse = hn::Set(kF32, step > 1e-35F ? 1 / step : 0);
  for (int block = 0; block < blocks; ++block) {
    SCORIA_UNROLL for (int i = 0; i < kBlockColumns; i += kWidth) {
      const Ints rounded = hn::NearestInt(hn::Mul(hn::LoadU(kF32, in + block * kBlockColumns + i), inverse));
      hn::StoreU(hn::DemoteTo(kNarrow<int16_t>, rounded), kNarrow<int16_t>,
                 records[block * kTileRows].values + i);
    }
  }
  records->step = step;
}

void prepare(const float* row, const PackedMatrix& weight, std::byte* out) {
  auto* records = as<Record>(out);
  int first = 0;
  for (; first + kSpanColumns <= weight.columns; first += kSpanColumns, records += kSpanBlocks * kTileRows) {
    round_span(row + first, kSpanBlocks, records);
  }
  if (const int rest = weight.columns - first; rest > 0) {
    float padded[kSpanColumns] = {};
    std::memcpy(padded, row + first, rest * sizeof(float));
    round_span(padded, ceil_div(rest, kBlockColumns), records);
  }
}

// A Span is a place in a panel. Its Pass yields kPassVectors vectors of weight rows from `lane` on:
// codes(i, pair) has two columns in each row's word.
struct StoredSpan {
  class Pass {
   public:
    HWY_INLINE Pass(StoredSpan span, int lane) : values_(span.values.from_row(lane)) {
      hwy::Prefetch(span.exponents + 2 * kCacheLine);
      SCORIA_UNROLL for (int i = 0; i < kPassVectors; ++i) {
        const auto exponents = hn::LoadU(kNarrow<uint8_t>, span.exponents + lane + i * kWidth);
        const Floats power = hn::BitCast(kF32, hn::ShiftLeft<23>(hn::PromoteTo(kU32, exponents)));
        shifters_[i] = hn::Mul(power, hn::Set(kF32, 0x1.8p24F / kWeightLimit));
      }
    }

    HWY_INLINE Floats step(int i) const { return hn::Mul(shifters_[i], hn::Set(kF32, 1 / 0x1.8p23F)); }

    HWY_INLINE Halves codes(int i, int64_t pair) const {
      const auto rounded = [&](Words weight) HWY_ATTR {
        return hn::BitCast(kU32, hn::Add(hn::BitCast(kF32, weight), shifters_[i]));
      };
      const Words two = values_.load<uint32_t>(i, pair * kPlaneBytes);
      const Words even = rounded(hn::ShiftLeft<16>(two));
      const Words odd = rounded(hn::And(two, hn::Set(kU32, 0xFFFF0000)));
      return hn::OddEven(hn::BitCast(kI16, hn::ShiftLeft<16>(odd)), hn::BitCast(kI16, even));
    }

    HWY_INLINE void prefetch(int64_t pair) const {
      (values_ + pair * kPlaneBytes).prefetch(kPassVectors * kWidth / kStripRows, 1);
    }

   private:
    StripedPanel values_;
    // The last bit of a shifter is worth one step. Adding a weight to it leaves the code in the low 16 bits.
    Floats shifters_[kPassVectors];
  };

  static StoredSpan at(const PackedMatrix& weight, StripedPanel values) {
    const auto [panel, offset] = std::div(values.first - weight.data, weight.strip_bytes());
    return {values, as<uint8_t>(weight.exponents(panel)) + offset / kSpanBytes * kLanes};
  }

  HWY_INLINE StoredSpan next() const { return {values + kSpanBytes, exponents + kLanes}; }

  StripedPanel values;
  const uint8_t* exponents;
};

// A plane of steps, then a plane for each pair.
struct ExpandedSpan {
  static constexpr int kBytes = kStrips * (kPlaneBytes + kSpanBytes);

  class Pass {
   public:
    HWY_INLINE Pass(ExpandedSpan span, int lane) : planes_(DensePanel{span.data}.from_row(lane)) {}

    HWY_INLINE Floats step(int i) const { return planes_.load<float>(i, 0); }
    HWY_INLINE Halves codes(int i, int64_t pair) const {
      return hn::BitCast(kI16, planes_.load<uint32_t>(i, (1 + pair) * kPlaneBytes));
    }
    HWY_INLINE void prefetch(int64_t /*pair*/) const {}

   private:
    DensePanel planes_;
  };

  HWY_INLINE ExpandedSpan next() const { return {data + kBytes}; }

  const std::byte* data;
};

template <int Rows, typename Pass>
HWY_INLINE void add_span(const Pass& span, int blocks, const Record* records, float* sums) {
  constexpr int kLinePairs = kCacheLine / kPlaneBytes;
  Ints dots[Rows][kPassVectors];
  SCORIA_UNROLL for (auto& row : dots) {
    SCORIA_UNROLL for (Ints& dot : row) dot = hn::Zero(kI32);
  }
  int64_t block = 0;
  do {
    for (int64_t line = 0; line < kBlockPairs; line += kLinePairs) {
      span.prefetch(block * kBlockPairs + line);
      SCORIA_UNROLL for (int64_t pair = line; pair < line + kLinePairs; ++pair) {
        Halves codes[kPassVectors];
        SCORIA_UNROLL for (int i = 0; i < kPassVectors; ++i) codes[i] =
            span.codes(i, block * kBlockPairs + pair);
        SCORIA_UNROLL for (int r = 0; r < Rows; ++r) {
          const Halves x = hn::BitCast(kI16, broadcast_word(records[block * kTileRows + r].values, pair));
          SCORIA_UNROLL for (int i = 0; i < kPassVectors; ++i) {
            Ints unused = hn::Zero(kI32);  // x86 adds both products to the first sum
            dots[r][i] = hn::ReorderWidenMulAccumulate(kI32, codes[i], x, dots[r][i], unused);
            settle(dots[r][i]);
          }
        }
      }
    }
  } while (++block < blocks);
  asm volatile("" : "+r"(sums));  // or GCC copies the sums to registers that it does not have

  SCORIA_UNROLL for (int i = 0; i < kPassVectors; ++i) {
    const Floats step = span.step(i);
    SCORIA_UNROLL for (int r = 0; r < Rows; ++r) {
      float* sum = sums + r * kLanes + i * kWidth;
      const Floats unit = hn::Mul(step, hn::Set(kF32, records[r].step));
      hn::Store(hn::MulAdd(hn::ConvertTo(kF32, dots[r][i]), unit, hn::Load(kF32, sum)), kF32, sum);
    }
  }
}

HWY_INLINE int blocks_of_span(int columns_left) {
  return columns_left > kBlockColumns ? kSpanBlocks : 1;
}

// Adds to `sums`, which is [Rows][kLanes].
template <typename Span, int Rows>
HWY_NOINLINE void add_spans(Span span, int columns, const std::byte* inputs, float* sums) {
  const auto* records = as<Record>(inputs);
  for (; columns > 0; columns -= kSpanColumns, records += kSpanBlocks * kTileRows) {
    const int blocks = blocks_of_span(columns);
    for (int lane = 0; lane < kLanes; lane += kPassVectors * kWidth) {
      add_span<Rows>(typename Span::Pass(span, lane), blocks, records, sums + lane);
    }
    span = span.next();
  }
}

struct FixedPointFamily {
  static constexpr Tiling kTiling{kTileRows, sizeof(Record)};
  static constexpr int kStreamedRows = 12;
  static constexpr int kChunkColumns = 256;
  static_assert(kChunkColumns / kSpanColumns * ExpandedSpan::kBytes <= kExpansionBytes);

  template <int Rows>
  static void stream(const PackedMatrix& weight, StripedPanel panel, const std::byte* inputs, float* sums) {
    clear<Rows>(sums);
    add_spans<StoredSpan, Rows>(StoredSpan::at(weight, panel), weight.columns, inputs, sums);
  }

  static void expand(const PackedMatrix& weight, StripedPanel chunk, int columns, std::byte* expansion) {
    StoredSpan in = StoredSpan::at(weight, chunk);
    for (; columns > 0; columns -= kSpanColumns, in = in.next(), expansion += ExpandedSpan::kBytes) {
      const int blocks = blocks_of_span(columns);
      for (int lane = 0; lane < kLanes; lane += kPassVectors * kWidth) {
        const StoredSpan::Pass span(in, lane);
        SCORIA_UNROLL for (int i = 0; i < kPassVectors; ++i) {
          auto* out = as<uint32_t>(expansion) + lane + i * kWidth;
          hn::Store(hn::BitCast(kU32, span.step(i)), kU32, out);
          for (int pair = 0; pair < blocks * kBlockPairs; ++pair) {
            hn::Store(hn::BitCast(kU32, span.codes(i, pair)), kU32, out + (1 + pair) * kLanes);
          }
        }
      }
    }
  }

  template <int Rows>
  static void resume(const PackedMatrix& /*weight*/, const std::byte* expansion, int columns,
                     const std::byte* inputs, float* sums, bool started) {
    if (!started) clear<Rows>(sums);
    add_spans<ExpandedSpan, Rows>({expansion}, columns, inputs, sums);
  }
};

}  // namespace

std::optional<ProductKernels> fixed_point_product() {
  // AVX-512 without VNNI needs a port for the additions, and Arm has no product of pairs.
  if constexpr (HWY_TARGET == HWY_AVX3_DL || HWY_TARGET == HWY_AVX2) {
    return ProductKernels{FixedPointFamily::kTiling, FixedPointFamily::kStreamedRows, prepare,
                          multiply<FixedPointFamily>};
  }
  return std::nullopt;
}

}  // namespace scoria::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
