#include "backend/conformance/seeded_weights.h"

#include <cmath>
#include <cstring>
#include <numeric>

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

void RepeatedMatrix::read(int64_t first, int64_t count, RowBuffers out) const {
  for (int64_t i = 0; i < count; ++i) {
    period_->read((first + i) % period_->rows, 1,
                  {.values = out.values + i * format.value_bytes(columns),
                   .scales = out.scales + i * format.scale_bytes(columns),
                   .biases = out.biases + i * format.bias_bytes(columns)});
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

std::shared_ptr<StoredMatrix> SeededWeights::ranks(int rows, int columns, float gap) {
  auto stored = std::make_shared<StoredMatrix>(rows, columns, kF32);
  std::vector<int> order(columns);
  std::iota(order.begin(), order.end(), -columns / 2);
  for (int row = 0; row < rows; ++row) {
    for (int c = 0; c < columns; ++c) {
      std::swap(order[c], order[c + next() % (columns - c)]);
      stored->set(row, c, gap * order[c]);
    }
  }
  return stored;
}

graph::ExpertStack SeededWeights::experts(int count, int rows, int columns, WeightFormat format,
                                          bool biased) {
  return {.weight = matrix(count * rows, columns, format), .bias = biased ? bias(count * rows) : nullptr};
}

VectorPtr SeededWeights::vector(int length, float low, float high) {
  std::vector<float> values(length);
  for (float& value : values) value = uniform(low, high);
  return std::make_shared<const std::vector<float>>(std::move(values));
}

graph::Norm SeededWeights::norm(int length) {
  // An epsilon this large shows if it is left out.
  return {.weight = vector(length, 0.5F, 1.5F), .epsilon = 0.1F};
}

graph::Rotation rotation(int pairs) {
  std::vector<float> frequencies(pairs);
  for (int i = 0; i < pairs; ++i) frequencies[i] = std::pow(1e4F, -static_cast<float>(i) / pairs);
  return {std::make_shared<const std::vector<float>>(std::move(frequencies))};
}

namespace {

// The blocks of the small models. Each adds to the residual stream.
class SmallModel {
 public:
  SmallModel(WeightFormat format, const MatrixPtr& table)
      : format_(format),
        head_(weights_.table(kDecoderVocabulary, kDecoderWidth, format)),
        x_(builder_.embed(table ? table : head_)) {}

  void add_attention(int window = 0) {
    constexpr int kKvWidth = 64;
    const graph::Value input = normed(x_);
    const graph::Value query = heads(input, kDecoderWidth);
    const graph::Value key = heads(input, kKvWidth);
    const graph::Value value = project(input, kKvWidth);
    const VectorPtr sinks = window > 0 ? weights_.bias(kDecoderWidth / kHeadSize) : nullptr;
    add(project(builder_.attention(query, key, value, kHeadSize, 0.18F, window, sinks), kDecoderWidth));
  }

  void add_gated_delta() {
    constexpr graph::DeltaHeads kHeads{2, 4, kHeadSize, kHeadSize};
    const graph::Value input = normed(x_);
    const graph::Value product = project(input, 2 * kDecoderWidth);
    const graph::Value mixed = builder_.convolution(product, weights_.bias(2 * kDecoderWidth * 4), true);
    const graph::Value decay = project(input, kHeads.value_heads);
    const graph::Value strength = project(input, kHeads.value_heads);
    const VectorPtr rates = weights_.vector(kHeads.value_heads, -0.2F, -0.01F);
    const graph::Value recalled =
        builder_.gated_delta(mixed, decay, strength, rates, weights_.bias(kHeads.value_heads), kHeads);
    const graph::Value by_head = builder_.rms_norm(recalled, weights_.norm(kHeadSize));
    add(project(builder_.gated_activation(project(input, kDecoderWidth), by_head, kSilu), kDecoderWidth));
  }

  void add_mlp() {
    constexpr int kHidden = 192;
    const graph::Value input = normed(x_);
    const graph::Value gate = project(input, kHidden);
    add(project(builder_.gated_activation(gate, project(input, kHidden), kSilu), kDecoderWidth));
  }

  // The router moves the weights, and the token alone decides the choice.
  void add_experts() {
    constexpr int kCount = 6;
    constexpr int kHidden = 64;
    const graph::Value ranks = builder_.embed(weights_.ranks(kDecoderVocabulary, kCount, 1));
    const graph::Value input = normed(x_);
    const graph::Value nudges =
        builder_.linear(input, weights_.table(kCount, kDecoderWidth, format_, 0.005F));
    const graph::Value routes =
        builder_.route(builder_.add(ranks, nudges),
                       {.chosen = 3, .score = graph::Routing::Score::softmax, .normalize = true});
    const graph::ExpertStack gate = weights_.experts(kCount, kHidden, kDecoderWidth, format_);
    const graph::ExpertStack up = weights_.experts(kCount, kHidden, kDecoderWidth, format_);
    add(builder_.experts(input, routes, kCount, gate, up,
                         weights_.experts(kCount, kDecoderWidth, kHidden, format_), kSilu));
  }

  void add_host_embedding() {
    add(builder_.embed(weights_.table(kDecoderVocabulary, kDecoderWidth, format_), 0.5F, true));
  }

  graph::Graph finish() {
    const graph::Value logits = builder_.linear(normed(builder_.select_outputs(x_)), head_);
    return std::move(builder_).finish(logits);
  }

 private:
  static constexpr int kHeadSize = 32;
  static constexpr graph::Activation kSilu = graph::Activation::silu;

  void add(graph::Value term) { x_ = builder_.add(x_, term); }
  graph::Value normed(graph::Value input) { return builder_.rms_norm(input, weights_.norm(kDecoderWidth)); }

  graph::Value project(graph::Value input, int rows, VectorPtr bias = nullptr) {
    return builder_.linear(input, weights_.matrix(rows, builder_.width(input), format_), std::move(bias));
  }

  graph::Value heads(graph::Value input, int rows) {
    const graph::Value product = project(input, rows, weights_.bias(rows));
    return builder_.rope(builder_.rms_norm(product, weights_.norm(kHeadSize)), rotation(kHeadSize / 2),
                         kHeadSize);
  }

  WeightFormat format_;
  SeededWeights weights_;
  graph::Builder builder_;
  MatrixPtr head_;
  graph::Value x_;
};

}  // namespace

graph::Graph small_decoder(WeightFormat format, const MatrixPtr& table) {
  SmallModel model(format, table);
  for (int layer = 0; layer < 2; ++layer) {
    model.add_attention();
    model.add_mlp();
  }
  return model.finish();
}

graph::Graph small_hybrid(WeightFormat format) {
  SmallModel model(format, nullptr);
  model.add_gated_delta();
  model.add_host_embedding();
  model.add_attention(kHybridWindow);
  model.add_experts();
  model.add_attention();
  return model.finish();
}

}  // namespace scoria::testing
