// Products with weights of the form scale * code + bias, for unsigned integer codes.
//
// Activations become step * integer. A span of columns then adds scale * step * (an exact integer sum), and a
// group adds bias * (the sum of its rounded activations).

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/integer_product.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/product_schedule-inl.h"

HWY_BEFORE_NAMESPACE();
namespace scoria::cpu::HWY_NAMESPACE {
namespace {

constexpr hn::ScalableTag<uint8_t> kU8;
constexpr hn::ScalableTag<int8_t> kI8;

constexpr bool kUnsignedDot = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3_DL;
constexpr bool kSignedDot = HWY_TARGET == HWY_NEON_BF16;
constexpr int kTileRows = kHas32Registers ? 6 : 4;

// Without a dot product instruction, byte products are summed in 16 bits, which 8-bit codes overflow. They
// are multiplied as 16-bit numbers instead, and then 16-bit activations cost nothing more.
template <typename Codes>
using ActivationFor =
    std::conditional_t<Codes::kLargest == 255 && !kUnsignedDot && !kSignedDot, int16_t, int8_t>;

template <typename Activation, int Columns>
struct Record {
  // 16-bit values are in the order 0, 2, 1, 3 within each four, in which a mask and a shift yield the codes.
  Activation values[Columns];
  float step;       // in the first block of a span
  float group_sum;  // in the first block of a group
};

template <typename Codes>
using RecordFor = Record<ActivationFor<Codes>, Codes::kColumns>;

// The blocks that share a step.
template <typename Activation>
constexpr int span_blocks(int group_blocks) {
  return sizeof(Activation) == 2 ? group_blocks : 1;
}

// Returns the sum of the rounded activations.
template <typename Activation, int Columns>
HWY_INLINE float quantize_span(const float* in, int blocks, Record<Activation, Columns>* records) {
  constexpr float kLimit = hwy::LimitsMax<Activation>();
  // Compared as integers, NaN is the largest magnitude. It reaches the results through the step.
  Ints largest = hn::Zero(kI32);
  for (int i = 0; i < blocks * Columns; i += kWidth) {
    largest = hn::Max(largest, hn::BitCast(kI32, hn::Abs(hn::LoadU(kF32, in + i))));
  }
  const auto magnitude = hwy::BitCastScalar<float>(hn::ReduceMax(kI32, largest));
  const Floats inverse = hn::Set(kF32, magnitude > 1e-30F ? kLimit / magnitude : 0);
  Ints sum = hn::Zero(kI32);
  for (int block = 0; block < blocks; ++block) {
    SCORIA_UNROLL for (int i = 0; i < Columns; i += kWidth) {
      Ints rounded = hn::NearestInt(hn::Mul(hn::LoadU(kF32, in + block * Columns + i), inverse));
      sum = hn::Add(sum, rounded);
      if constexpr (sizeof(Activation) == 2) rounded = hn::Per4LaneBlockShuffle<3, 1, 2, 0>(rounded);
      hn::StoreU(hn::DemoteTo(kNarrow<Activation>, rounded), kNarrow<Activation>,
                 records[block * kTileRows].values + i);
    }
  }
  records->step = magnitude * (1 / kLimit);
  return records->step * static_cast<float>(hn::ReduceSum(kI32, sum));
}

template <typename Activation, int Columns>
void prepare(const float* row, const PackedMatrix& weight, std::byte* out) {
  const int group_blocks = weight.format.group_size / Columns;
  const int span = span_blocks<Activation>(group_blocks);
  auto* records = as<Record<Activation, Columns>>(out);
  for (int first = 0; first < weight.columns / Columns; first += group_blocks) {
    float sum = 0;
    for (int block = first; block < first + group_blocks; block += span) {
      sum += quantize_span(row + block * Columns, span, records + block * kTileRows);
    }
    records[first * kTileRows].group_sum = sum;
  }
}

// Bits Shift .. Shift + Width - 1 of four codes, in their places. split_into_planes is the inverse.
template <int Shift, int Width>
HWY_INLINE Words code_part(StripedPanel block, int i, int quad) {
  constexpr CodePart kPart{Shift, Width};
  const Words plane = block.load<uint32_t>(i, kPart.word(quad) * kPlaneBytes);
  if constexpr (Width == 8) return plane;
  const int bit = kPart.bit(quad);
  const Words moved =
      bit > Shift ? hn::ShiftRightSame(plane, bit - Shift) : hn::ShiftLeftSame(plane, Shift - bit);
  return hn::And(moved, hn::Set(kU32, kPart.mask() << Shift));
}

// Codes decode a block for the i-th vector of rows: quad(block, i, q) has columns 4q .. 4q + 3 in each row's
// bytes.
template <int Bits>
struct AffineCodes {
  using Panel = StripedPanel;
  static constexpr int kColumns = kBlockColumns;
  static constexpr int kPlanes = Bits;
  static constexpr int kLargest = (1 << Bits) - 1;

  static HWY_INLINE Words quad(Panel block, int i, int quad) {
    constexpr int kLow = low_part_bits(Bits);
    if constexpr (kLow == Bits) {
      return code_part<0, Bits>(block, i, quad);
    } else {
      return hn::Or(code_part<0, kLow>(block, i, quad), code_part<kLow, Bits - kLow>(block, i, quad));
    }
  }

  // Half of a quad, as 16-bit numbers.
  static HWY_INLINE Words pair(Panel block, int i, int pair) {
    const Words four = quad(block, i, pair / 2);
    const hn::ScalableTag<uint16_t> u16;
    return pair % 2 == 0 ? hn::And(four, hn::Set(kU32, 0x00FF00FF))
                         : hn::BitCast(kU32, hn::ShiftRight<8>(hn::BitCast(u16, four)));
  }
};

// An E2M1 value is (code - kE2m1Zero) / 2 for one of these codes.
constexpr int kE2m1Zero = 12;

template <int Columns>
struct E2m1Codes {
  using Panel = StripedPanel;
  static constexpr int kColumns = Columns;
  static constexpr int kPlanes = Columns / 8;
  static constexpr int kLargest = 2 * kE2m1Zero;

  static HWY_INLINE Words quad(Panel block, int i, int quad) {
    const auto table =
        hn::Dup128VecFromValues(kU8, 12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0);
    return hn::BitCast(kU32, hn::TableLookupBytes(table, hn::BitCast(kU8, code_part<0, 4>(block, i, quad))));
  }
};

// A plane for each quad, or for each pair where activations have 16 bits.
template <int Largest, int Columns>
struct ExpandedCodes {
  using Panel = DensePanel;
  static constexpr int kLargest = Largest;
  static constexpr int kColumns = Columns;
  static constexpr int kPlanes = Columns / 4 * sizeof(ActivationFor<ExpandedCodes>);

  static HWY_INLINE Words quad(Panel block, int i, int quad) {
    return block.load<uint32_t>(i, quad * kPlaneBytes);
  }
  static HWY_INLINE Words pair(Panel block, int i, int pair) { return quad(block, i, pair); }
};

// Formats that overflow 16 bits equally soon share a kernel.
template <typename Codes>
using Expanded = ExpandedCodes<Codes::kLargest <= 15   ? 15
                               : Codes::kLargest <= 31 ? 31
                                                       : Codes::kLargest,
                               Codes::kColumns>;

// The scales and biases at the start of each group.
struct Header {
  enum Kind { f32, f16, bf16, e8m0, e4m3 } kind;
  enum Part { scales, biases };

  static Header of(const WeightFormat& format) {
    if (format.encoding == Encoding::mxfp4) return {e8m0};
    if (format.encoding == Encoding::nvfp4) return {e4m3};
    return {format.float_type == FloatType::f32 ? f32 : format.float_type == FloatType::f16 ? f16 : bf16};
  }

  int bytes() const { return kStripRows * (kind >= e8m0 ? 1 : kind == f32 ? 8 : 4); }

  template <typename Panel>
  HWY_INLINE Floats load(Panel group, int i, Part part) const {
    if (kind == f32) return group.template load<float>(i, part * kStripRows * 4);
    const float factor = part == scales ? 0.5F : -0.5F * kE2m1Zero;
    if (kind == e8m0) return hn::Mul(from_e8m0(group.template load<uint8_t>(i, 0)), hn::Set(kF32, factor));
    if (kind == e4m3) {
      const Floats small = small_e4m3(group.template load<int8_t>(i, 0));
      const auto is_nan_code = hn::Gt(hn::Abs(small), hn::Set(kF32, 448 / kE4m3Factor));
      return hn::IfThenElse(is_nan_code, hn::NaN(kF32), hn::Mul(small, hn::Set(kF32, factor * kE4m3Factor)));
    }
    const Narrow<uint16_t> bits = group.template load<uint16_t>(i, part * kStripRows * 2);
    return kind == f16 ? from_f16(bits) : hn::BitCast(kF32, hn::ShiftLeft<16>(hn::PromoteTo(kU32, bits)));
  }
};

template <typename Codes, int Rows, int Vectors>
HWY_INLINE void add_block(typename Codes::Panel block, const Record<int16_t, Codes::kColumns>* records,
                          Ints (&dots)[Rows][Vectors]) {
  SCORIA_UNROLL for (int pair = 0; pair < Codes::kColumns / 2; ++pair) {
    Halves codes[Vectors];
    SCORIA_UNROLL for (int i = 0; i < Vectors; ++i) codes[i] = hn::BitCast(kI16, Codes::pair(block, i, pair));
    SCORIA_UNROLL for (int r = 0; r < Rows; ++r) {
      const Halves x = hn::BitCast(kI16, broadcast_word(records[r].values, pair));
      SCORIA_UNROLL for (int i = 0; i < Vectors; ++i) {
        dots[r][i] = hn::Add(dots[r][i], hn::WidenMulPairwiseAdd(kI32, codes[i], x));
        settle(dots[r][i]);
      }
    }
  }
}

// A signed dot product sees 8-bit codes less this, which goes into the bias.
template <typename Codes>
constexpr uint32_t kCodeOffset = kSignedDot && Codes::kLargest > 127 ? 128 : 0;

template <typename Codes, int Rows, int Vectors>
HWY_INLINE void add_block(typename Codes::Panel block, const Record<int8_t, Codes::kColumns>* records,
                          Ints (&dots)[Rows][Vectors]) {
  // The quads whose pairs of products fit 16 bits.
  constexpr int kRun = Codes::kLargest <= 15 ? 8 : Codes::kLargest <= 31 ? 4 : 2;
  Halves narrow[Rows][Vectors];
  SCORIA_UNROLL for (int quad = 0; quad < Codes::kColumns / 4; ++quad) {
    Words codes[Vectors];
    SCORIA_UNROLL for (int i = 0; i < Vectors; ++i) codes[i] = Codes::quad(block, i, quad);
    SCORIA_UNROLL for (int r = 0; r < Rows; ++r) {
      const auto x = hn::BitCast(kI8, broadcast_word(records[r].values, quad));
      SCORIA_UNROLL for (int i = 0; i < Vectors; ++i) {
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

// Adds one group, for as many weight rows as fit the registers, to `sums`.
template <typename Codes, int Rows, int Vectors>
HWY_INLINE void add_group(typename Codes::Panel group, Header header, int blocks,
                          const RecordFor<Codes>* records, float* sums) {
  constexpr int kBlockBytes = Codes::kPlanes * kPlaneBytes;
  constexpr int kStripsInUse = Vectors * kWidth / kStripRows;
  const int span = span_blocks<ActivationFor<Codes>>(blocks);
  group.prefetch(kStripsInUse, 1);
  auto codes = group + header.bytes();
  for (int begin = 0; begin < blocks; begin += span) {
    Ints dots[Rows][Vectors];
    SCORIA_UNROLL for (auto& row : dots) {
      SCORIA_UNROLL for (Ints& dot : row) dot = hn::Zero(kI32);
    }
    int block = begin;
    do {
      codes.prefetch(kStripsInUse, kBlockBytes);
      add_block<Codes>(codes, records + block * kTileRows, dots);
      codes = codes + kBlockBytes;
    } while (++block < begin + span);
    asm volatile("" : "+r"(sums));  // or GCC copies the sums to registers that it does not have

    SCORIA_UNROLL for (int i = 0; i < Vectors; ++i) {
      const Floats scale = header.load(group, i, Header::scales);
      Floats totals[Rows];
      SCORIA_UNROLL for (int r = 0; r < Rows; ++r) {
        const Floats unit = hn::Mul(scale, hn::Set(kF32, records[begin * kTileRows + r].step));
        totals[r] =
            hn::MulAdd(hn::ConvertTo(kF32, dots[r][i]), unit, hn::Load(kF32, sums + r * kLanes + i * kWidth));
      }
      if (begin == 0) {
        Floats bias = header.load(group, i, Header::biases);
        if constexpr (kCodeOffset<Codes> != 0)
          bias = hn::MulAdd(scale, hn::Set(kF32, kCodeOffset<Codes>), bias);
        SCORIA_UNROLL for (int r = 0; r < Rows; ++r) {
          totals[r] = hn::MulAdd(bias, hn::Set(kF32, records[r].group_sum), totals[r]);
        }
      }
      SCORIA_UNROLL for (int r = 0; r < Rows; ++r) hn::Store(totals[r], kF32, sums + r * kLanes + i * kWidth);
    }
  }
}

// Adds to `sums`, which is [Rows][kLanes].
template <typename Codes, int Rows>
HWY_NOINLINE void add_groups(const WeightFormat& format, typename Codes::Panel group, int columns,
                             const std::byte* inputs, float* sums) {
  constexpr int kPassVectors = Rows == 1 ? HWY_MIN(kVectors, 4) : 2;
  const Header header =
      std::is_same_v<typename Codes::Panel, DensePanel> ? Header{Header::f32} : Header::of(format);
  const int blocks = format.group_size / Codes::kColumns;
  const auto* records = as<RecordFor<Codes>>(inputs);
  for (int first = 0; first < columns; first += blocks * Codes::kColumns, records += blocks * kTileRows) {
    for (int lane = 0; lane < kLanes; lane += kPassVectors * kWidth) {
      add_group<Codes, Rows, kPassVectors>(group.from_row(lane), header, blocks, records, sums + lane);
    }
    group = group + (header.bytes() + blocks * Codes::kPlanes * kPlaneBytes);
  }
}

template <typename Codes>
struct IntegerFamily {
  using Activation = ActivationFor<Codes>;
  static constexpr Tiling kTiling{kTileRows, sizeof(RecordFor<Codes>)};
  static constexpr int kStreamedRows = 12;
  static constexpr int kChunkColumns = 256;
  static_assert(kChunkColumns / Codes::kColumns * (2 + Expanded<Codes>::kPlanes) * kLanes * 4 <=
                kExpansionBytes);

  template <int Rows>
  static void stream(const PackedMatrix& weight, StripedPanel panel, const std::byte* inputs, float* sums) {
    clear<Rows>(sums);
    add_groups<Codes, Rows>(weight.format, panel, weight.columns, inputs, sums);
  }

  static void expand(const PackedMatrix& weight, StripedPanel in, int columns, std::byte* expansion) {
    const Header header = Header::of(weight.format);
    const int group_size = weight.format.group_size;
    auto* out = as<uint32_t>(expansion);
    for (int first = 0; first < columns; first += group_size) {
      for (const Header::Part part : {Header::scales, Header::biases}) {
        for (int i = 0; i < kVectors; ++i, out += kWidth)
          hn::Store(hn::BitCast(kU32, header.load(in, i, part)), kU32, out);
      }
      in = in + header.bytes();
      for (int block = 0; block < group_size / Codes::kColumns; ++block) {
        for (int i = 0; i < kVectors; ++i) {
          SCORIA_UNROLL for (int plane = 0; plane < Expanded<Codes>::kPlanes; ++plane) {
            if constexpr (sizeof(Activation) == 2) {
              hn::Store(Codes::pair(in, i, plane), kU32, out + plane * kLanes + i * kWidth);
            } else {
              hn::Store(Codes::quad(in, i, plane), kU32, out + plane * kLanes + i * kWidth);
            }
          }
        }
        in = in + Codes::kPlanes * kPlaneBytes;
        out += Expanded<Codes>::kPlanes * kLanes;
      }
    }
  }

  template <int Rows>
  static void resume(const PackedMatrix& weight, const std::byte* expansion, int columns,
                     const std::byte* inputs, float* sums, bool started) {
    if (!started) clear<Rows>(sums);
    add_groups<Expanded<Codes>, Rows>(weight.format, {expansion}, columns, inputs, sums);
  }
};

template <typename Codes>
constexpr ProductKernels kKernels{IntegerFamily<Codes>::kTiling, IntegerFamily<Codes>::kStreamedRows,
                                  prepare<ActivationFor<Codes>, Codes::kColumns>,
                                  multiply<IntegerFamily<Codes>>};

}  // namespace

ProductKernels integer_product(const WeightFormat& format) {
  if (format.encoding == Encoding::mxfp4) return kKernels<E2m1Codes<32>>;
  if (format.encoding == Encoding::nvfp4) return kKernels<E2m1Codes<16>>;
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
