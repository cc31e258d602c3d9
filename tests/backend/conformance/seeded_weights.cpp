#include "backend/conformance/seeded_weights.h"

#include <cmath>
#include <cstring>

#include "base/floats.h"
#include "base/random.h"
#include "graph/builder.h"

namespace scoria::testing {
namespace {

// Root mean squares of the values of uniformly drawn codes.
constexpr float kE2m1Size = 2.9F;
constexpr float kE4m3Size = 100;

void store_float(FloatType type, std::vector<std::byte>& array, int64_t index, float value) {
  if (type == FloatType::f32) {
    std::memcpy(&array[4 * index], &value, 4);
    return;
  }
  const uint16_t bits = type == FloatType::f16 ? float_to_f16(value) : float_to_bf16(value);
  std::memcpy(&array[2 * index], &bits, 2);
}

std::byte e4m3_at_least(float value) {
  uint8_t code = 1;
  while (code < 0x7E && e4m3_to_float(code) < value) ++code;
  return std::byte{code};
}

std::byte e8m0_near(float value) {
  return static_cast<std::byte>(127 + std::lround(std::log2(value)));
}

}  // namespace

std::vector<WeightFormat> weight_formats() {
  using enum FloatType;
  return {WeightFormat::plain(f32),
          WeightFormat::plain(f16),
          WeightFormat::plain(bf16),
          WeightFormat::affine(2, 32, f16),
          WeightFormat::affine(2, 128, bf16),
          WeightFormat::affine(3, 64, bf16),
          WeightFormat::affine(4, 32, f32),
          WeightFormat::affine(4, 64, bf16),
          WeightFormat::affine(4, 128, f16),
          WeightFormat::affine(5, 32, bf16),
          WeightFormat::affine(6, 128, f32),
          WeightFormat::affine(8, 32, f16),
          WeightFormat::affine(8, 64, bf16),
          WeightFormat::mxfp4(),
          WeightFormat::mxfp8(),
          WeightFormat::nvfp4()};
}

StoredMatrix::StoredMatrix(int64_t row_count, int64_t column_count, WeightFormat stored_format)
    : Matrix("seeded", row_count, column_count, stored_format),
      values(rows * format.value_bytes(columns)),
      scales(rows * format.scale_bytes(columns)),
      biases(rows * format.bias_bytes(columns)) {}

void StoredMatrix::read(int64_t first, int64_t count, RowBuffers out) const {
  const auto copy = [&](const std::vector<std::byte>& part, std::byte* to) {
    const int64_t row_bytes = std::ssize(part) / rows;
    if (row_bytes > 0) std::memcpy(to, &part[first * row_bytes], count * row_bytes);
  };
  copy(values, out.values);
  copy(scales, out.scales);
  copy(biases, out.biases);
}

void StoredMatrix::set(int64_t row, int64_t column, float value) {
  const int64_t index = row * columns + column;
  if (format.encoding == Encoding::plain) {
    store_float(format.float_type, values, index, value);
  } else {
    store_float(format.float_type, scales, index / format.group_size, value);
  }
}

uint64_t SeededWeights::next() {
  return keyed_random(1, counter_++);
}

float SeededWeights::uniform(float low, float high) {
  return low + (high - low) * static_cast<float>(next() >> 40) * 0x1p-24F;
}

std::shared_ptr<StoredMatrix> SeededWeights::table(int64_t rows, int64_t columns, WeightFormat format,
                                                   float size) {
  auto stored = std::make_shared<StoredMatrix>(rows, columns, format);
  const float limit = std::sqrt(3.0F) * size;
  if (format.encoding == Encoding::plain) {
    for (int64_t i = 0; i < rows * columns; ++i) stored->set(0, i, uniform(-limit, limit));
    return stored;
  }
  for (std::byte& codes : stored->values) {
    codes = static_cast<std::byte>(next());
    if (format.encoding == Encoding::mxfp8 && std::isnan(e4m3_to_float(static_cast<uint8_t>(codes)))) {
      codes = std::byte{0};
    }
  }
  for (int64_t group = 0; group < rows * columns / format.group_size; ++group) {
    const float spread = uniform(0.5F, 1.5F);
    if (format.encoding == Encoding::affine) {
      const float edge = (next() % 2 == 0 ? limit : -limit) * spread;
      store_float(format.float_type, stored->scales, group, 2 * edge / ((1 << format.bits) - 1));
      store_float(format.float_type, stored->biases, group, -edge * uniform(0.8F, 1.2F));
    } else if (format.encoding == Encoding::nvfp4) {
      stored->scales[group] = e4m3_at_least(spread * size / kE2m1Size);
    } else {
      stored->scales[group] = e8m0_near(spread * size / (format.bits == 4 ? kE2m1Size : kE4m3Size));
    }
  }
  return stored;
}

std::shared_ptr<StoredMatrix> SeededWeights::matrix(int64_t rows, int64_t columns, WeightFormat format) {
  return table(rows, columns, format, 1 / std::sqrt(static_cast<float>(columns)));
}

VectorPtr SeededWeights::bias(int length) {
  std::vector<float> values(length);
  for (float& value : values) value = uniform(-1, 1);
  return std::make_shared<const std::vector<float>>(std::move(values));
}

graph::Norm SeededWeights::norm(int length) {
  std::vector<float> values(length);
  for (float& value : values) value = uniform(0.5F, 1.5F);
  // An epsilon this large shows if it is left out.
  return {.weight = std::make_shared<const std::vector<float>>(std::move(values)), .epsilon = 0.1F};
}

graph::Rotation rotation(int pairs) {
  std::vector<float> frequencies(pairs);
  for (int i = 0; i < pairs; ++i) frequencies[i] = std::pow(1e4F, -static_cast<float>(i) / pairs);
  return {std::make_shared<const std::vector<float>>(std::move(frequencies))};
}

graph::Graph small_decoder(WeightFormat format, const MatrixPtr& table) {
  constexpr int kHeadSize = 32;
  constexpr int kKvWidth = 64;
  constexpr int kHidden = 192;
  SeededWeights weights;
  graph::Builder builder;
  const auto project = [&](graph::Value input, int rows, VectorPtr bias = nullptr) {
    return builder.linear(input, weights.matrix(rows, builder.width(input), format), std::move(bias));
  };
  const auto heads = [&](graph::Value input, int rows) {
    const graph::Value product = project(input, rows, weights.bias(rows));
    return builder.rope(builder.rms_norm(product, weights.norm(kHeadSize)), rotation(kHeadSize / 2),
                        kHeadSize);
  };

  const MatrixPtr head = weights.table(kDecoderVocabulary, kDecoderWidth, format);
  graph::Value x = builder.embed(table ? table : head);
  for (int layer = 0; layer < 2; ++layer) {
    graph::Value normed = builder.rms_norm(x, weights.norm(kDecoderWidth));
    const graph::Value query = heads(normed, kDecoderWidth);
    const graph::Value key = heads(normed, kKvWidth);
    const graph::Value mixed = builder.attention(query, key, project(normed, kKvWidth), kHeadSize, 0.18F);
    x = builder.add(x, project(mixed, kDecoderWidth));

    normed = builder.rms_norm(x, weights.norm(kDecoderWidth));
    const graph::Value gate = project(normed, kHidden);
    const graph::Value hidden =
        builder.gated_activation(gate, project(normed, kHidden), graph::Activation::silu);
    x = builder.add(x, project(hidden, kDecoderWidth));
  }
  const graph::Value last = builder.rms_norm(builder.select_outputs(x), weights.norm(kDecoderWidth));
  const graph::Value logits = builder.linear(last, head);
  return std::move(builder).finish(logits);
}

}  // namespace scoria::testing
