// Where a model gets its tensors: a checkpoint's files, or a seed.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/folder.h"
#include "checkpoint/config.h"
#include "checkpoint/inventory.h"
#include "checkpoint/matrix.h"
#include "checkpoint/quantization.h"

namespace scoria {

// A model asks for each tensor once, by name and with the shape that its config implies. Names are compared
// without their "model." and "language_model." prefixes.
class Weights {
 public:
  enum class MatrixKind : uint8_t {
    ordinary,
    router,        // gets 8 bits where the others are quantized
    mixer_output,  // small among random weights, so that attention does not make all tokens alike
  };
  // Tells random weights whether to lie near 1, near 0, or widely around 0.
  enum class VectorKind : uint8_t { gain, bias, filter };
  enum class Axes : uint8_t { out_in, in_out };

  virtual ~Weights() = default;

  // MODULE.weight, with MODULE.scales and MODULE.biases if it is quantized.
  MatrixPtr matrix(const std::string& module, int64_t rows, int64_t columns,
                   MatrixKind kind = MatrixKind::ordinary);
  // `count` matrices that are stored along a leading axis, as one of count * rows rows. The tensors are those
  // of matrix(), or MODULE itself, or OpenAI's MODULE_blocks and MODULE_scales. Only floats are ever
  // `in_out`.
  MatrixPtr stack(const std::string& module, int64_t count, int64_t rows, int64_t columns,
                  Axes axes = Axes::out_in);
  VectorPtr vector(const std::string& name, int64_t size, VectorKind kind) {
    return array(name, {size}, kind);
  }
  // A small tensor, flattened.
  VectorPtr array(const std::string& name, const std::vector<int64_t>& shape, VectorKind kind);
  // A tensor of integers that has each of 0 .. size - 1 once.
  virtual std::vector<int32_t> permutation(const std::string& name, int size) = 0;

  // Of a tensor that has not been asked for yet. Random weights lack nothing, and have no shapes.
  virtual bool lacks(const std::string& /*name*/) const { return false; }
  virtual std::vector<int64_t> stored_shape(const std::string& /*name*/) const { return {}; }
  // Declares that the module's tensors, if there are any, are of no use.
  virtual void skip(const std::string& /*module*/) {}
  // Refuses tensors that were neither asked for nor skipped: a model that ignored them would be wrong.
  virtual void finish() const {}

  int64_t parameter_count() const { return matrix_values_ + vector_values_; }

  Inventory inventory;

 protected:
  struct MatrixRequest {
    std::string module;
    std::optional<int64_t> count;  // of a stack's members
    int64_t rows;                  // of each
    int64_t columns;
    MatrixKind kind = MatrixKind::ordinary;
    Axes axes = Axes::out_in;
  };

  // What mlx-lm's converter makes of a matrix of `type` when it is asked for `quantization`.
  static WeightFormat converted_format(const MatrixRequest& request, const Quantization& quantization,
                                       FloatType type);

 private:
  MatrixPtr count_and_make(const MatrixRequest& request);

  virtual MatrixPtr make_matrix(const MatrixRequest& request) = 0;
  virtual std::vector<float> make_array(const std::string& name, const std::vector<int64_t>& shape,
                                        VectorKind kind) = 0;

  int64_t matrix_values_ = 0;
  int64_t vector_values_ = 0;
};

// Whether converters leave the module in floats whatever is asked for, as mlx-vlm's does a vision tower.
bool stays_in_floats(std::string_view module);

// Both quantize, if asked, every other matrix whose rows are whole groups, as mlx-lm's converter does.
std::unique_ptr<Weights> open_stored_weights(const Folder& folder, const Config& config,
                                             const std::optional<Quantization>& quantization);
// Without `quantization`, matrices take the formats that the config describes.
std::unique_ptr<Weights> open_random_weights(uint64_t seed, const Config& config,
                                             const std::optional<Quantization>& quantization);

}  // namespace scoria
