#include "vision/vision.h"

#include <algorithm>
#include <limits>

#include "base/log.h"
#include "vision/tower.h"

namespace scoria::vision {
namespace {

std::shared_ptr<const Tower> load_tower(const Config& config, const Folder& folder, Weights& weights,
                                        std::optional<int> max_tokens) {
  const std::string family = config.text("model_type");
  if (family == "gemma4" || family == "diffusion_gemma") return gemma4(config, folder, weights, max_tokens);
  if (family == "qwen3_5" || family == "qwen3_5_moe") return qwen3_5(config, folder, weights, max_tokens);
  return nullptr;
}

}  // namespace

std::shared_ptr<const Vision> load_vision(const Config& config, const Folder& folder, Weights& weights,
                                          std::optional<int> max_tokens) {
  if (!config.has("vision_config")) return nullptr;
  std::shared_ptr<const Tower> tower = load_tower(config, folder, weights, max_tokens);
  if (!tower) return nullptr;
  const Conventions& own = tower->conventions();
  const int32_t highest = std::max({own.image_token, own.begin_token.value_or(0), own.end_token.value_or(0)});
  if (highest < config.text_model().integer("vocab_size", 1, std::numeric_limits<int>::max())) return tower;
  warn("the config's image tokens lie outside the vocabulary; the model will take only text");
  return nullptr;
}

}  // namespace scoria::vision
