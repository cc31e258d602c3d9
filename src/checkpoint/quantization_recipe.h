// The `quantization` object of an MLX config.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "checkpoint/config.h"
#include "checkpoint/quantization.h"

namespace scoria {

// An empty optional means floats.
struct QuantizationRecipe {
  std::optional<Quantization> usual;
  std::map<std::string, std::optional<Quantization>> by_module;  // keyed by bare name
  bool mxfp4_experts = false;                                    // whatever the rest is

  bool names(std::string_view module) const;
  const std::optional<Quantization>& of(std::string_view module) const;
};

// Whether the config names OpenAI's method, which quantizes the experts and nothing else.
bool has_mxfp4_experts(const Config& config);

// Refuses other libraries' methods, such as AWQ and GPTQ, and settings that have no format.
QuantizationRecipe read_quantization_recipe(const Config& config);

}  // namespace scoria
