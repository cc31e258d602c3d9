// Where a model gets its tensors: a checkpoint's files, or a seed.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "checkpoint/config.h"
#include "checkpoint/matrix.h"
#include "checkpoint/quantization.h"

namespace scoria {

// A model asks for each tensor once, by name and with the shape that its config implies. Names are compared
// without their "model." and "language_model." prefixes.
class Weights {
 public:
  // Tells random weights whether to lie around 1 or around 0.
  enum class VectorKind : uint8_t { gain, bias };

  virtual ~Weights() = default;

  // MODULE.weight, with MODULE.scales and MODULE.biases if it is quantized.
  MatrixPtr matrix(const std::string& module, int64_t rows, int64_t columns);
  VectorPtr vector(const std::string& name, int64_t size, VectorKind kind);

  // Random weights lack nothing.
  virtual bool lacks(const std::string& /*name*/) const { return false; }
  // Declares that the module's tensors, if there are any, are of no use.
  virtual void skip(const std::string& /*module*/) {}
  // Refuses tensors that were neither asked for nor skipped: a model that ignored them would be wrong.
  virtual void finish() const {}

  int64_t parameter_count() const { return matrix_values_ + vector_values_; }

 private:
  virtual MatrixPtr make_matrix(const std::string& module, int64_t rows, int64_t columns) = 0;
  virtual std::vector<float> make_vector(const std::string& name, int64_t size, VectorKind kind) = 0;

  int64_t matrix_values_ = 0;
  int64_t vector_values_ = 0;
};

// Both quantize, if asked, every matrix whose rows are whole groups, as mlx-lm's converter does.
std::unique_ptr<Weights> open_stored_weights(const std::filesystem::path& folder, const Config& config,
                                             const std::optional<Quantization>& quantization);
// Without `quantization`, matrices take the formats that the config describes.
std::unique_ptr<Weights> open_random_weights(uint64_t seed, const Config& config,
                                             const std::optional<Quantization>& quantization);

}  // namespace scoria
