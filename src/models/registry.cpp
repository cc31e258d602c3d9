#include "models/registry.h"

namespace scoria::models {
namespace {

constexpr std::pair<std::string_view, Family*> kFamilies[] = {
    {"llama", llama},
    {"qwen2", qwen2},
    {"qwen3", qwen3},
};

}  // namespace

Family& find_family(const Config& config) {
  const std::string model_type = config.text("model_type");
  std::string known;
  for (const auto& [name, family] : kFamilies) {
    if (name == model_type) return *family;
    known += (known.empty() ? "" : ", ") + std::string(name);
  }
  config.refuse(ErrorKind::unsupported, "model_type", "a supported family: " + known);
}

}  // namespace scoria::models
