#include "base/integers.h"
#include "base/random.h"
#include "checkpoint/quantization_recipe.h"
#include "checkpoint/random_matrix.h"
#include "checkpoint/weights.h"

namespace scoria {
namespace {

constexpr float kMixerGain = 1.0F / 32;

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

  std::vector<int32_t> permutation(const std::string& name, int size) override {
    const uint64_t key = key_of(name);
    std::vector<int32_t> order(size);
    for (int i = 0; i < size; ++i) {
      order[i] = i;
      std::swap(order[i], order[keyed_random(key, i) % (i + 1)]);
    }
    return order;
  }

 private:
  uint64_t key_of(std::string_view name) const {
    uint64_t key = seed_;
    for (const char c : name) key = keyed_random(key, static_cast<uint8_t>(c));
    return key;
  }

  WeightFormat format_of(MatrixRequest request) const {
    std::optional<Quantization> quantization = recipe_.of(request.module);
    if (request.count && recipe_.mxfp4_experts) quantization = {.mode = "mxfp4"};
    if (recipe_.names(request.module)) request.kind = MatrixKind::ordinary;  // its entry has the last word
    return quantization ? converted_format(request, *quantization, type_) : WeightFormat::plain(type_);
  }

  MatrixPtr make_matrix(const MatrixRequest& request) override {
    return random_matrix(request.module, request.count.value_or(1) * request.rows, request.columns,
                         format_of(request), key_of(request.module),
                         request.kind == MatrixKind::mixer_output ? kMixerGain : 1);
  }

  std::vector<float> make_array(const std::string& name, const std::vector<int64_t>& shape,
                                VectorKind kind) override {
    const uint64_t key = key_of(name);
    // Larger biases would outweigh an embedding, and send all tokens to the same experts.
    const float reach = kind == VectorKind::gain ? 0x1p-3F : kind == VectorKind::bias ? 0x1p-9F : 1;
    std::vector<float> values(checked_product(shape).value_or(0), kind == VectorKind::gain ? 1 : 0);
    for (size_t i = 0; i < values.size(); ++i) {
      values[i] += static_cast<float>(static_cast<int8_t>(keyed_random(key, i))) / 128 * reach;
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
      quantization ? QuantizationRecipe{.usual = quantization, .mxfp4_experts = has_mxfp4_experts(config)}
                   : read_quantization_recipe(config));
}

}  // namespace scoria
