// Seeded weights and small models, made without any of the product's quantizers.
#pragma once

#include <memory>
#include <vector>

#include "graph/graph.h"

namespace scoria::testing {

inline constexpr WeightFormat kF32 = WeightFormat::plain(FloatType::f32);
inline constexpr WeightFormat kBf16 = WeightFormat::plain(FloatType::bf16);
inline constexpr WeightFormat kAffine4 = WeightFormat::affine(4, 64, FloatType::bf16);
inline constexpr WeightFormat kAffine8 = WeightFormat::affine(8, 64, FloatType::bf16);

// Each encoding, bit width, group size and type of scale at least once.
std::vector<WeightFormat> weight_formats();

class StoredMatrix final : public Matrix {
 public:
  StoredMatrix(int64_t row_count, int64_t column_count, WeightFormat stored_format);

  void read(int64_t first, int64_t count, RowBuffers out) const override;

  // Sets a plain value, or the scale of the affine group that holds it.
  void set(int64_t row, int64_t column, float value);

  std::vector<std::byte> values, scales, biases;
};

// The rows of another matrix, over and over.
class RepeatedMatrix final : public Matrix {
 public:
  RepeatedMatrix(MatrixPtr period, int64_t row_count)
      : Matrix("repeated", row_count, period->columns, period->format), period_(std::move(period)) {}

  void read(int64_t first, int64_t count, RowBuffers out) const override;

 private:
  MatrixPtr period_;
};

// Hands out different numbers on each call, and the same ones in each run.
class SeededWeights {
 public:
  float uniform(float low, float high);

  // Values around zero whose root mean square is about `size`. Affine scales have both signs.
  std::shared_ptr<StoredMatrix> table(int64_t rows, int64_t columns, WeightFormat format = kF32,
                                      float size = 1);
  // Scaled so that a product is about as large as its input.
  std::shared_ptr<StoredMatrix> matrix(int64_t rows, int64_t columns, WeightFormat format);
  // Each row is a shuffle of numbers `gap` apart, so that rounding cannot change their order.
  std::shared_ptr<StoredMatrix> ranks(int rows, int columns, float gap);
  graph::ExpertStack experts(int count, int rows, int columns, WeightFormat format, bool biased = false);
  VectorPtr vector(int length, float low, float high);
  VectorPtr bias(int length) { return vector(length, -1, 1); }
  graph::Norm norm(int length);

 private:
  uint64_t next();

  uint64_t counter_ = 0;
};

graph::Rotation rotation(int pairs);

inline constexpr int kDecoderVocabulary = 101;
inline constexpr int kDecoderWidth = 128;

// Two layers with everything that fusion folds. Without a `table`, the head is tied to the embedding.
graph::Graph small_decoder(WeightFormat format, const MatrixPtr& table = nullptr);

inline constexpr int kHybridWindow = 40;

// A gated delta layer, a table on the host, a windowed attention with sinks, experts and a full attention.
graph::Graph small_hybrid(WeightFormat format);

}  // namespace scoria::testing
