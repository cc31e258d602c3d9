#include "checkpoint/quantizer.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include "base/error.h"
#include "checkpoint/narrowing.h"

namespace scoria {
namespace {

// Loops run over arrays of a fixed size, which the compiler turns into the vectors of any processor.
template <typename T, int Size>
using Group = std::array<T, Size>;

constexpr int64_t kSourceBytesPerRead = 128 << 10;  // stays in a core's own cache

// Without F16C, a look-up is many times faster than the compiler's conversion.
const float* f16_table() {
  static const std::vector<float> table = [] {
    std::vector<float> values(1 << 16);
    for (size_t bits = 0; bits < values.size(); ++bits) values[bits] = f16_to_float(bits);
    return values;
  }();
  return table.data();
}

template <int Size>
Group<float, Size> widen(FloatType type, const std::byte* source) {
  Group<float, Size> values;
  if (type == FloatType::f32) {
    std::memcpy(values.data(), source, sizeof(values));
    return values;
  }
  Group<uint16_t, Size> bits;
  std::memcpy(bits.data(), source, sizeof(bits));
  if (type == FloatType::bf16) {
    for (int i = 0; i < Size; ++i) values[i] = bf16_to_float(bits[i]);
  } else {
    const float* table = f16_table();
    for (int i = 0; i < Size; ++i) values[i] = table[bits[i]];
  }
  return values;
}

template <int Size>
bool all_finite(const Group<float, Size>& values) {
  uint32_t carries = 0;  // an exponent of all ones carries into the sign
  for (const float value : values) carries |= (std::bit_cast<uint32_t>(value) & 0x7FFFFFFF) + 0x800000;
  return carries >> 31 == 0;
}

// The lanes are spelled out because compilers do not vectorize a running minimum of floats.
template <int Size>
std::pair<float, float> extremes(const Group<float, Size>& values) {
  using Lanes = float __attribute__((vector_size(16)));
  const auto lanes_at = [&](int i) { return Lanes{values[i], values[i + 1], values[i + 2], values[i + 3]}; };
  Lanes low = lanes_at(0);
  Lanes high = low;
  for (int i = 4; i < Size; i += 4) {
    const Lanes next = lanes_at(i);
    low = low < next ? low : next;
    high = high > next ? high : next;
  }
  return {std::min(std::min(low[0], low[1]), std::min(low[2], low[3])),
          std::max(std::max(high[0], high[1]), std::max(high[2], high[3]))};
}

// Eight codes fill exactly `Bits` bytes. Neighbours are joined in pairs, fours and eights.
template <int Bits>
void pack_stream(std::span<const uint8_t> codes, std::byte* stream) {
  for (size_t first = 0; first < codes.size(); first += 8, stream += Bits) {
    uint64_t word = 0;
    std::memcpy(&word, &codes[first], 8);
    word = (word & 0x00FF00FF00FF00FF) | ((word & 0xFF00FF00FF00FF00) >> (8 - Bits));
    word = (word & 0x0000FFFF0000FFFF) | ((word & 0xFFFF0000FFFF0000) >> (16 - 2 * Bits));
    word = (word & 0x00000000FFFFFFFF) | ((word & 0xFFFFFFFF00000000) >> (32 - 4 * Bits));
    std::memcpy(stream, &word, Bits);
  }
}

void pack(std::span<const uint8_t> codes, int bits, std::byte* stream) {
  switch (bits) {
    case 2: return pack_stream<2>(codes, stream);
    case 3: return pack_stream<3>(codes, stream);
    case 4: return pack_stream<4>(codes, stream);
    case 5: return pack_stream<5>(codes, stream);
    case 6: return pack_stream<6>(codes, stream);
    default: return pack_stream<8>(codes, stream);
  }
}

// The grid is anchored at the value of larger magnitude, and stretched so that it also passes through zero.
// Codes are chosen before the scale and bias are rounded to their stored type.
template <int Size>
Group<uint8_t, Size> encode_affine(const Group<float, Size>& values, const WeightFormat& format,
                                   const RowBuffers& out, int64_t group) {
  const auto [low, high] = extremes<Size>(values);
  const int32_t top_code = (1 << format.bits) - 1;
  const bool from_low = std::abs(low) > std::abs(high);
  const float edge = from_low ? low : high;
  const float step = std::max((high - low) / static_cast<float>(top_code), 1e-7F) * (from_low ? 1.0F : -1.0F);
  const float steps_to_zero = std::rint(edge / step);
  const float scale = steps_to_zero != 0 ? edge / steps_to_zero : step;
  const float bias = steps_to_zero != 0 ? edge : 0;
  store_float(format.float_type, out.scales, group, scale);
  store_float(format.float_type, out.biases, group, bias);

  // Beside 1.5 * 2^23, the last place of an f32 is worth 1: adding it rounds, with ties to even.
  constexpr float kRounder = 0x1.8p23F;
  Group<uint8_t, Size> codes;
  for (int i = 0; i < Size; ++i) {
    const auto code = static_cast<int16_t>(std::bit_cast<uint32_t>((values[i] - bias) / scale + kRounder));
    codes[i] = std::min(std::max(code, int16_t{0}), static_cast<int16_t>(top_code));
  }
  return codes;
}

template <int Size>
Group<uint8_t, Size> encode_floats(const Group<float, Size>& values, const WeightFormat& format,
                                   FloatType source_type, std::byte& stored_scale) {
  const auto [low, high] = extremes<Size>(values);
  const float largest = std::max(std::abs(low), std::abs(high));
  std::array<std::byte, 4> narrowed{};  // MLX works out the scale in the weights' own type
  store_float(source_type, narrowed.data(), 0, largest / (format.bits == 4 ? 6.0F : 448.0F));
  const float wanted = load_float(source_type, narrowed.data(), 0);

  const bool is_nvfp4 = format.encoding == Encoding::nvfp4;
  const uint8_t scale_code = is_nvfp4 ? float_to_e4m3(wanted) : float_to_e8m0_upward(wanted);
  const float power_of_two = wanted != 0 ? e8m0_to_float(scale_code) : 1;  // no E8M0 code is zero
  const float scale = is_nvfp4 ? e4m3_to_float(scale_code) : power_of_two;
  stored_scale = std::byte{scale_code};

  Group<uint8_t, Size> codes{};
  if (scale == 0) return codes;
  if (format.bits == 4) {
    for (int i = 0; i < Size; ++i) codes[i] = float_to_e2m1(values[i] / scale);
  } else {
    for (int i = 0; i < Size; ++i) codes[i] = float_to_e4m3(values[i] / scale);
  }
  return codes;
}

class QuantizedMatrix final : public Matrix {
 public:
  QuantizedMatrix(MatrixPtr source, const WeightFormat& target)
      : Matrix(source->name, source->rows, source->columns, target), source_(std::move(source)) {}

  void read(int64_t first, int64_t count, RowBuffers out) const override {
    switch (format.group_size) {
      case 16: return read_in_groups<16>(first, count, out);
      case 32: return read_in_groups<32>(first, count, out);
      case 64: return read_in_groups<64>(first, count, out);
      default: return read_in_groups<128>(first, count, out);
    }
  }

 private:
  // Rows have no padding, so consecutive rows are one run of groups.
  template <int Size>
  void read_in_groups(int64_t first, int64_t count, const RowBuffers& out) const {
    const FloatType type = source_->format.float_type;
    const int64_t groups_per_row = columns / Size;
    const int64_t rows_per_read = std::max<int64_t>(kSourceBytesPerRead / (columns * size_of(type)), 1);
    thread_local MatrixRows floats;  // a table that stays on the host is read in every step
    int64_t group = 0;
    for (int64_t row = 0; row < count; row += rows_per_read) {
      const int64_t window_rows = std::min(rows_per_read, count - row);
      floats.read(*source_, first + row, window_rows);
      for (int64_t i = 0; i < window_rows * groups_per_row; ++i, ++group) {
        const auto values = widen<Size>(type, floats.values(0) + i * Size * size_of(type));
        if (!all_finite<Size>(values)) {
          fail(ErrorKind::invalid_model, "row {} of {} holds a NaN or an infinity; the checkpoint is damaged",
               first + group / groups_per_row, printable(name));
        }
        const auto codes = format.encoding == Encoding::affine
                               ? encode_affine<Size>(values, format, out, group)
                               : encode_floats<Size>(values, format, type, out.scales[group]);
        pack(codes, format.bits, out.values + group * format.value_bytes(Size));
      }
    }
  }

  MatrixPtr source_;
};

}  // namespace

MatrixPtr quantize(MatrixPtr source, const WeightFormat& format) {
  invariant(source->format.encoding == Encoding::plain && format.encoding != Encoding::plain &&
                source->columns % format.group_size == 0,
            "floats are quantized in whole groups");
  return std::make_shared<QuantizedMatrix>(std::move(source), format);
}

}  // namespace scoria
