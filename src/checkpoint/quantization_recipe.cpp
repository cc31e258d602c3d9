#include "checkpoint/quantization_recipe.h"

#include <limits>

#include "checkpoint/tensor_name.h"

namespace scoria {
namespace {

// What a module's entry leaves out comes from its mode's defaults, not from the top of the recipe.
Quantization read_settings(const Config& settings) {
  constexpr int kAny = std::numeric_limits<int>::max();
  Quantization quantization{.mode = settings.find_text("mode").value_or("affine"),
                            .bits = settings.find_integer("bits", 1, kAny),
                            .group_size = settings.find_integer("group_size", 1, kAny)};
  quantized_format(quantization, FloatType::f32, ErrorKind::unsupported);
  return quantization;
}

}  // namespace

bool QuantizationRecipe::names(std::string_view module) const {
  return by_module.contains(bare_name(module));
}

const std::optional<Quantization>& QuantizationRecipe::of(std::string_view module) const {
  return names(module) ? by_module.at(bare_name(module)) : usual;
}

bool has_mxfp4_experts(const Config& config) {
  const std::optional<Config> object = config.find_object("quantization_config");
  return object && !config.has("quantization") && object->find_text("quant_method") == "mxfp4";
}

QuantizationRecipe read_quantization_recipe(const Config& config) {
  if (has_mxfp4_experts(config)) return {.mxfp4_experts = true};
  // MLX repeats its object as quantization_config, the key under which other libraries describe theirs.
  const std::optional<Config> object =
      config.find_object(config.has("quantization") ? "quantization" : "quantization_config");
  if (!object) return {};
  for (const char* key : {"quant_method", "quant_algo", "load_in_4bit", "load_in_8bit"}) {
    if (object->has(key)) {
      object->refuse(ErrorKind::unsupported, key,
                     "MLX quantization or none: use an MLX checkpoint, or the float one with --q-bits");
    }
  }
  QuantizationRecipe recipe{.usual = read_settings(*object)};
  for (const std::string& key : object->keys()) {
    if (object->has_object(key)) {
      recipe.by_module[bare_name(key)] = read_settings(*object->find_object(key));
    } else if (object->has_flag(key)) {
      recipe.by_module[bare_name(key)] = *object->find_flag(key) ? recipe.usual : std::nullopt;
    }
  }
  return recipe;
}

}  // namespace scoria
