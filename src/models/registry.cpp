#include "models/registry.h"

namespace scoria::models {
namespace {

constexpr std::pair<std::string_view, Family*> kFamilies[] = {
    {"llama", llama},     {"qwen2", qwen2},         {"qwen3", qwen3},   {"qwen3_moe", qwen3_moe},
    {"qwen3_5", qwen3_5}, {"qwen3_5_moe", qwen3_5}, {"gemma4", gemma4}, {"gpt_oss", gpt_oss},
    {"lfm2", lfm2},       {"lfm2_moe", lfm2_moe},
};

}  // namespace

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

}  // namespace scoria::models
