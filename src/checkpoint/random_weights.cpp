#include "base/random.h"
#include "checkpoint/quantization_recipe.h"
#include "checkpoint/random_matrix.h"
#include "checkpoint/weights.h"

namespace scoria {
namespace {

FloatType declared_float_type(const Config& config) {
  const char* key = config.has("dtype") ? "dtype" : "torch_dtype";
  const std::string name = config.find_text(key).value_or("bfloat16");
  if (name == "bfloat16") return FloatType::bf16;
  if (name == "float16") return FloatType::f16;
  if (name == "float32") return FloatType::f32;
  config.refuse(ErrorKind::unsupported, key, "bfloat16, float16 or float32");
}

class RandomWeights final : public Weights {
 public:
  RandomWeights(uint64_t seed, FloatType type, QuantizationRecipe recipe)
      : seed_(seed), type_(type), recipe_(std::move(recipe)) {}

 private:
  uint64_t key_of(std::string_view name) const {
    uint64_t key = seed_;
    for (const char c : name) key = keyed_random(key, static_cast<uint8_t>(c));
    return key;
  }

  WeightFormat format_of(const std::string& module, int64_t columns) const {
    if (const std::optional<Quantization>& quantization = recipe_.of(module)) {
      const WeightFormat format = quantized_format(*quantization, type_, ErrorKind::invalid_argument);
      if (columns % format.group_size == 0) return format;
    }
    return WeightFormat::plain(type_);
  }

  MatrixPtr make_matrix(const std::string& module, int64_t rows, int64_t columns) override {
    return random_matrix(module, rows, columns, format_of(module, columns), key_of(module));
  }

  std::vector<float> make_vector(const std::string& name, int64_t size, VectorKind kind) override {
    const uint64_t key = key_of(name);
    std::vector<float> values(size, kind == VectorKind::gain ? 1 : 0);
    for (int64_t i = 0; i < size; ++i) {
      values[i] += static_cast<float>(static_cast<int8_t>(keyed_random(key, i))) * 0x1p-10F;  // within 1/8
    }
    return values;
  }

  uint64_t seed_;
  FloatType type_;
  QuantizationRecipe recipe_;
};

}  // namespace

std::unique_ptr<Weights> open_random_weights(uint64_t seed, const Config& config,
                                             const std::optional<Quantization>& quantization) {
  return std::make_unique<RandomWeights>(
      seed, declared_float_type(config),
      quantization ? QuantizationRecipe{.usual = quantization} : read_quantization_recipe(config));
}

}  // namespace scoria
