// Products with weights of the form scale * code + bias, for unsigned integer codes.
//
// Activations become step * integer. A span of columns then adds scale * step * (an exact integer sum), and a
// group adds bias * (the sum of its rounded activations).
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/integer_product.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/product_schedule-inl.h"

HWY_BEFORE_NAMESPACE();
namespace scoria::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<uint8_t> kU8;
constexpr hn::ScalableTag<int8_t> kI8;
constexpr hn::ScalableTag<int16_t> kI16;
using Halves = hn::Vec<hn::ScalableTag<int16_t>>;

constexpr bool kUnsignedDot = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL;
constexpr bool kSignedDot = HWY_TARGET == HWY_NEON_BF16;
constexpr int kTileRows = kHas32Registers ? 6 : 4;
constexpr int kQuads = kBlockColumns / 4;

// Without a dot product instruction, byte products are summed in 16 bits, which 8-bit codes overflow. They
// are multiplied as 16-bit numbers instead, and then 16-bit activations cost nothing more.
template <typename Codes>
using ActivationFor =
    std::conditional_t<Codes::kLargest == 255 && !kUnsignedDot && !kSignedDot, int16_t, int8_t>;

template <typename Activation>
struct Record {
  // 16-bit values are in the order 0, 2, 1, 3 within each four, in which a mask and a shift yield the codes.
  Activation values[kBlockColumns];
  float step;       // in the first block of a span
  float group_sum;  // in the first block of a group
};

// The blocks that share a step.
template <typename Activation>
constexpr int span_blocks(int group_blocks) {
  return sizeof(Activation) == 2 ? group_blocks : 1;
}

// Returns the sum of the rounded activations.
template <typename Activation>
HWY_INLINE float quantize_span(const float* in, int blocks, Record<Activation>* records) {
  constexpr float kLimit = hwy::LimitsMax<Activation>();
  // Compared as integers, NaN is the largest magnitude. It reaches the results through the step.
  Ints largest = hn::Zero(kI32);
  for (int i = 0; i < blocks * kBlockColumns; i += kWidth) {
    largest = hn::Max(largest, hn::BitCast(kI32, hn::Abs(hn::LoadU(kF32, in + i))));
  }
  const auto magnitude = hwy::BitCastScalar<float>(hn::ReduceMax(kI32, largest));
  const Floats inverse = hn::Set(kF32, magnitude > 1e-30F ? kLimit / magnitude : 0);
  Ints sum = hn::Zero(kI32);
  for (int block = 0; block < blocks; ++block) {
    SCORIA_UNROLL for (int i = 0; i < kBlockColumns; i += kWidth) {
      Ints rounded = hn::NearestInt(hn::Mul(hn::LoadU(kF32, in + block * kBlockColumns + i), inverse));
      sum = hn::Add(sum, rounded);
      if constexpr (sizeof(Activation) == 2) rounded = hn::Per4LaneBlockShuffle<3, 1, 2, 0>(rounded);
      hn::StoreU(hn::DemoteTo(kNarrow<Activation>, rounded), kNarrow<Activation>,
                 records[block * kTileRows].values + i);
    }
  }
  records->step = magnitude * (1 / kLimit);
  return records->step * static_cast<float>(hn::ReduceSum(kI32, sum));
}

template <typename Activation>
void prepare(const float* row, const PackedMatrix& weight, std::byte* out) {
  const int group_blocks = weight.format.group_size / kBlockColumns;
  const int span = span_blocks<Activation>(group_blocks);
  auto* records = as<Record<Activation>>(out);
  for (int first = 0; first < weight.columns / kBlockColumns; first += group_blocks) {
    float sum = 0;
    for (int block = first; block < first + group_blocks; block += span) {
      sum += quantize_span(row + block * kBlockColumns, span, records + block * kTileRows);
    }
    records[first * kTileRows].group_sum = sum;
  }
}

HWY_INLINE Words load_plane(const std::byte* lanes, int plane) {
  return hn::LoadU(kU32, as<uint32_t>(lanes + plane * kPlaneBytes));
}

// Bits Shift .. Shift + Width - 1 of four codes, in their places. packed_matrix.cpp has the inverse.
template <int Shift, int Width>
HWY_INLINE Words code_part(const std::byte* lanes, int quad) {
  const Words plane = load_plane(lanes, Shift + quad * Width / 8);
  if constexpr (Width == 8) return plane;
  const int bit = quad * Width % 8;
  const Words moved =
      bit > Shift ? hn::ShiftRightSame(plane, bit - Shift) : hn::ShiftLeftSame(plane, Shift - bit);
  return hn::And(moved, hn::Set(kU32, (((1U << Width) - 1) << Shift) * 0x01010101U));
}

// Codes read a block, for one vector of rows: quad(lanes, q) has columns 4q .. 4q + 3 in each row's bytes.
template <int Bits>
struct AffineCodes {
  static constexpr int kPlanes = Bits;
  static constexpr int kLargest = (1 << Bits) - 1;

  static HWY_INLINE Words quad(const std::byte* lanes, int quad) {
    constexpr int kLow = low_part_bits(Bits);
    if constexpr (kLow == Bits) {
      return code_part<0, Bits>(lanes, quad);
    } else {
      return hn::Or(code_part<0, kLow>(lanes, quad), code_part<kLow, Bits - kLow>(lanes, quad));
    }
  }

  // Half of a quad, as 16-bit numbers.
  static HWY_INLINE Words pair(const std::byte* lanes, int pair) {
    const Words four = quad(lanes, pair / 2);
    const hn::ScalableTag<uint16_t> u16;
    return pair % 2 == 0 ? hn::And(four, hn::Set(kU32, 0x00FF00FF))
                         : hn::BitCast(kU32, hn::ShiftRight<8>(hn::BitCast(u16, four)));
  }
};

// An E2M1 value is (code - kZero) / 2 for one of these codes.
struct Mxfp4Codes {
  static constexpr int kPlanes = 4;
  static constexpr int kZero = 12;
  static constexpr int kLargest = 2 * kZero;

  static HWY_INLINE Words quad(const std::byte* lanes, int quad) {
    const auto table =
        hn::Dup128VecFromValues(kU8, 12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0);
    return hn::BitCast(kU32, hn::TableLookupBytes(table, hn::BitCast(kU8, code_part<0, 4>(lanes, quad))));
  }
};

// A plane for each quad, or for each pair where activations have 16 bits.
template <int Largest>
struct ExpandedCodes {
  static constexpr int kLargest = Largest;
  static constexpr int kPlanes = kQuads * sizeof(ActivationFor<ExpandedCodes>);

  static HWY_INLINE Words quad(const std::byte* lanes, int quad) { return load_plane(lanes, quad); }
  static HWY_INLINE Words pair(const std::byte* lanes, int pair) { return load_plane(lanes, pair); }
};

// Formats that overflow 16 bits equally soon share a kernel.
template <typename Codes>
using Expanded = ExpandedCodes<Codes::kLargest <= 15   ? 15
                               : Codes::kLargest <= 31 ? 31
                                                       : Codes::kLargest>;

// The start of each group.
struct Header {
  enum Kind { f32, f16, bf16, e8m0 } kind;

  static Header of(const WeightFormat& format) {
    if (format.encoding == Encoding::mxfp4) return {e8m0};
    return {format.float_type == FloatType::f32 ? f32 : format.float_type == FloatType::f16 ? f16 : bf16};
  }

  int bytes() const { return kLanes * (kind == e8m0 ? 1 : kind == f32 ? 8 : 4); }

  // Scales come first, and biases kLanes later.
  HWY_INLINE Floats load(const std::byte* group, int index) const {
    if (kind == f32) return hn::LoadU(kF32, as<float>(group) + index);
    if (kind == bf16) {
      return hn::PromoteTo(kF32, hn::LoadU(kNarrow<hwy::bfloat16_t>, as<hwy::bfloat16_t>(group) + index));
    }
    if (kind == f16) return load_f16(group + 2 * index);
    const float factor = index < kLanes ? 0.5F : -0.5F * Mxfp4Codes::kZero;
    return hn::Mul(load_e8m0(group + index % kLanes), hn::Set(kF32, factor));
  }
};

HWY_INLINE Words broadcast_word(const void* values, int index) {
  uint32_t word = 0;
  std::memcpy(&word, static_cast<const char*>(values) + 4 * index, 4);
  return hn::Set(kU32, word);
}

// Integer addition is associative, and GCC would use that to compute all products first and spill them.
template <typename Vector>
HWY_INLINE void settle([[maybe_unused]] Vector& sum) {
#if HWY_ARCH_X86
  asm("" : "+v"(sum.raw));
#endif
}

// Two vectors of weight rows are in flight.
template <int Rows>
using Dots = Ints[Rows][2];

template <typename Codes, int Rows>
HWY_INLINE void add_block(const std::byte* lanes, const Record<int16_t>* records, Dots<Rows>& dots) {
  SCORIA_UNROLL for (int pair = 0; pair < 2 * kQuads; ++pair) {
    const Words codes[2] = {Codes::pair(lanes, pair), Codes::pair(lanes + 4 * kWidth, pair)};
    SCORIA_UNROLL for (int r = 0; r < Rows; ++r) {
      const Halves x = hn::BitCast(kI16, broadcast_word(records[r].values, pair));
      SCORIA_UNROLL for (int i = 0; i < 2; ++i) {
        dots[r][i] = hn::Add(dots[r][i], hn::WidenMulPairwiseAdd(kI32, hn::BitCast(kI16, codes[i]), x));
        settle(dots[r][i]);
      }
    }
  }
}

// A signed dot product sees 8-bit codes less this, which goes into the bias.
template <typename Codes>
constexpr uint32_t kCodeOffset = kSignedDot && Codes::kLargest > 127 ? 128 : 0;

template <typename Codes, int Rows>
HWY_INLINE void add_block(const std::byte* lanes, const Record<int8_t>* records, Dots<Rows>& dots) {
  // The quads whose pairs of products fit 16 bits.
  constexpr int kRun = Codes::kLargest <= 15 ? 8 : Codes::kLargest <= 31 ? 4 : 2;
  Halves narrow[Rows][2];
  SCORIA_UNROLL for (int quad = 0; quad < kQuads; ++quad) {
    const Words codes[2] = {Codes::quad(lanes, quad), Codes::quad(lanes + 4 * kWidth, quad)};
    SCORIA_UNROLL for (int r = 0; r < Rows; ++r) {
      const auto x = hn::BitCast(kI8, broadcast_word(records[r].values, quad));
      SCORIA_UNROLL for (int i = 0; i < 2; ++i) {
        if constexpr (kUnsignedDot) {
          dots[r][i] = hn::SumOfMulQuadAccumulate(kI32, hn::BitCast(kU8, codes[i]), x, dots[r][i]);
        } else if constexpr (kSignedDot) {
          const Words centred = hn::Xor(codes[i], hn::Set(kU32, kCodeOffset<Codes> * 0x01010101U));
          dots[r][i] = hn::SumOfMulQuadAccumulate(kI32, hn::BitCast(kI8, centred), x, dots[r][i]);
        } else {
          const Halves products = hn::SatWidenMulPairwiseAdd(kI16, hn::BitCast(kU8, codes[i]), x);
          narrow[r][i] = quad % kRun == 0 ? products : hn::Add(narrow[r][i], products);
          settle(narrow[r][i]);
          if (quad % kRun == kRun - 1) {
            dots[r][i] = hn::Add(dots[r][i], hn::WidenMulPairwiseAdd(kI32, narrow[r][i], hn::Set(kI16, 1)));
          }
        }
      }
    }
  }
}

struct GroupRun {
  const std::byte* groups;
  Header header;
  int group_blocks;
  int blocks;
};

// Adds to `sums`, which is [Rows][kLanes].
template <typename Codes, int Rows>
HWY_NOINLINE void add_groups(GroupRun run, const std::byte* inputs, float* HWY_RESTRICT sums) {
  using Activation = ActivationFor<Codes>;
  constexpr bool kStreaming = !std::is_same_v<Codes, ExpandedCodes<Codes::kLargest>>;
  constexpr int kBlockBytes = Codes::kPlanes * kPlaneBytes;
  const Header header = kStreaming ? run.header : Header{Header::f32};
  const int span = span_blocks<Activation>(run.group_blocks);
  const std::byte* group = run.groups;
  for (int first = 0; first < run.blocks; first += run.group_blocks) {
    const Record<Activation>* records = as<Record<Activation>>(inputs) + first * kTileRows;
    const std::byte* codes = group + header.bytes();
    if constexpr (kStreaming) {
      for (int i = 0; i < header.bytes(); i += kCacheLine) hwy::Prefetch(group + kPrefetchBytes + i);
    }
    for (int lane = 0; lane < kLanes; lane += 2 * kWidth) {
      for (int begin = 0; begin < run.group_blocks; begin += span) {
        Dots<Rows> dots;
        SCORIA_UNROLL for (int r = 0; r < Rows; ++r) dots[r][0] = dots[r][1] = hn::Zero(kI32);
        int block = begin;
        do {
          if constexpr (kStreaming) {
            // Each pass over the lanes asks for its share of a later group, in address order.
            constexpr int kShare = kBlockBytes / (kVectors / 2);
            const std::byte* ahead =
                codes + kPrefetchBytes + (lane / (2 * kWidth) * run.group_blocks + block) * kShare;
            SCORIA_UNROLL for (int i = 0; i < kShare; i += kCacheLine) hwy::Prefetch(ahead + i);
          }
          add_block<Codes, Rows>(codes + block * kBlockBytes + 4 * lane, records + block * kTileRows, dots);
        } while (++block < begin + span);

        SCORIA_UNROLL for (int i = 0; i < 2; ++i) {
          const Floats scale = header.load(group, lane + i * kWidth);
          Floats totals[Rows];
          SCORIA_UNROLL for (int r = 0; r < Rows; ++r) {
            totals[r] = hn::MulAdd(hn::ConvertTo(kF32, dots[r][i]),
                                   hn::Mul(scale, hn::Set(kF32, records[begin * kTileRows + r].step)),
                                   hn::Load(kF32, sums + r * kLanes + lane + i * kWidth));
          }
          if (begin == 0) {
            Floats bias = header.load(group, kLanes + lane + i * kWidth);
            if constexpr (kCodeOffset<Codes> != 0)
              bias = hn::MulAdd(scale, hn::Set(kF32, kCodeOffset<Codes>), bias);
            SCORIA_UNROLL for (int r = 0; r < Rows; ++r) {
              totals[r] = hn::MulAdd(bias, hn::Set(kF32, records[r].group_sum), totals[r]);
            }
          }
          SCORIA_UNROLL for (int r = 0; r < Rows; ++r) {
            hn::Store(totals[r], kF32, sums + r * kLanes + lane + i * kWidth);
          }
        }
      }
    }
    group = codes + run.group_blocks * kBlockBytes;
  }
}

template <int Rows>
HWY_INLINE void clear(float* sums) {
  SCORIA_UNROLL for (int i = 0; i < Rows * kVectors; ++i) hn::Store(hn::Zero(kF32), kF32, sums + i * kWidth);
}

template <typename Codes>
struct IntegerFamily {
  using Activation = ActivationFor<Codes>;
  static constexpr Tiling kTiling{kTileRows, sizeof(Record<Activation>)};
  static constexpr int kChunkColumns = 256;
  static_assert(kChunkColumns / kBlockColumns * (2 + Expanded<Codes>::kPlanes) * kPlaneBytes <=
                kExpansionBytes);

  static GroupRun run_of(const PackedMatrix& weight, const std::byte* groups, int columns) {
    return {groups, Header::of(weight.format), weight.format.group_size / kBlockColumns,
            columns / kBlockColumns};
  }

  template <int Rows>
  static void stream(const PackedMatrix& weight, const std::byte* panel, const std::byte* inputs,
                     float* sums) {
    clear<Rows>(sums);
    add_groups<Codes, Rows>(run_of(weight, panel, weight.columns), inputs, sums);
  }

  static void expand(const PackedMatrix& weight, const std::byte* in, int columns, std::byte* out) {
    const GroupRun run = run_of(weight, in, columns);
    for (int first = 0; first < run.blocks; first += run.group_blocks) {
      for (int i = 0; i < 2 * kLanes; i += kWidth)
        hn::Store(run.header.load(in, i), kF32, as<float>(out) + i);
      in += run.header.bytes();
      out += Header{Header::f32}.bytes();
      for (int block = 0; block < run.group_blocks; ++block) {
        for (int lane = 0; lane < kLanes; lane += kWidth) {
          SCORIA_UNROLL for (int plane = 0; plane < Expanded<Codes>::kPlanes; ++plane) {
            uint32_t* to = as<uint32_t>(out) + plane * kLanes + lane;
            if constexpr (sizeof(Activation) == 2) {
              hn::Store(Codes::pair(in + 4 * lane, plane), kU32, to);
            } else {
              hn::Store(Codes::quad(in + 4 * lane, plane), kU32, to);
            }
          }
        }
        in += Codes::kPlanes * kPlaneBytes;
        out += Expanded<Codes>::kPlanes * kPlaneBytes;
      }
    }
  }

  template <int Rows>
  static void resume(const PackedMatrix& weight, const std::byte* expansion, int columns,
                     const std::byte* inputs, float* sums, bool started) {
    if (!started) clear<Rows>(sums);
    add_groups<Expanded<Codes>, Rows>(run_of(weight, expansion, columns), inputs, sums);
  }
};

template <typename Codes>
constexpr ProductKernels kKernels{IntegerFamily<Codes>::kTiling, prepare<ActivationFor<Codes>>,
                                  multiply<IntegerFamily<Codes>>};

}  // namespace

ProductKernels integer_product(const WeightFormat& format) {
  if (format.encoding == Encoding::mxfp4) return kKernels<Mxfp4Codes>;
  switch (format.bits) {
    case 2: return kKernels<AffineCodes<2>>;
    case 3: return kKernels<AffineCodes<3>>;
    case 4: return kKernels<AffineCodes<4>>;
    case 5: return kKernels<AffineCodes<5>>;
    case 6: return kKernels<AffineCodes<6>>;
    default: return kKernels<AffineCodes<8>>;
  }
}

}  // namespace scoria::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
