#include "models/registry.h"

#include <limits>

#include "base/error.h"

namespace scoria::models {
namespace {

template <TextFamily Build>
Parts text_only(const Config& config, Weights& weights, const Wanted& /*wanted*/) {
  return {Build(config, weights)};
}

constexpr std::pair<std::string_view, Family*> kFamilies[] = {
    {"llama", text_only<llama>},
    {"qwen2", text_only<qwen2>},
    {"qwen3", text_only<qwen3>},
    {"qwen3_moe", text_only<qwen3_moe>},
    {"qwen3_5", qwen3_5},
    {"qwen3_5_moe", qwen3_5},
    {"gemma4", gemma4},
    {"diffusion_gemma", diffusion_gemma},
    {"gpt_oss", text_only<gpt_oss>},
    {"lfm2", text_only<lfm2>},
    {"lfm2_moe", text_only<lfm2_moe>},
};

constexpr std::pair<std::string_view, Family*> kDraftHeads[] = {{"qwen3_5_mtp", qwen3_5},
                                                                {"gemma4_assistant", gemma4}};

}  // namespace

void expect_drafted_size(const Config& head, std::string_view key, int size) {
  if (head.find_integer(key, 1, std::numeric_limits<int>::max()).value_or(size) != size)
    head.refuse(ErrorKind::invalid_argument, key,
                formatted("{}, as in the model that it is to guess for", size));
}

Family& find_family(const Config& config) {
  const std::string model_type = config.text("model_type");
  std::string known;
  for (const auto& [name, family] : kFamilies) {
    // The language model of a multimodal family may be published alone.
    if (model_type == name || model_type == std::string(name) + "_text") return *family;
    known += (known.empty() ? "" : ", ") + std::string(name);
  }
  config.refuse(ErrorKind::unsupported, "model_type", "a supported family: " + known);
}

Family* find_drafted_family(const Config& config) {
  const std::string model_type = config.text("model_type");
  for (const auto& [name, family] : kDraftHeads) {
    if (model_type == name) return family;
  }
  return nullptr;
}

}  // namespace scoria::models
