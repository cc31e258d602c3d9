#include "vision/processor.h"

#include <limits>
#include <optional>

#include "checkpoint/config.h"

namespace scoria::vision {
namespace {

std::optional<Config> find_settings(const Folder& folder) {
  if (folder.has("processor_config.json")) {
    if (auto nested = Config::read(*folder.open("processor_config.json")).find_object("image_processor"))
      return nested;
  }
  if (folder.has("preprocessor_config.json")) return Config::read(*folder.open("preprocessor_config.json"));
  return std::nullopt;
}

}  // namespace

ProcessorSettings read_processor(const Folder& folder, const ProcessorSettings& usual, int64_t token_pixels) {
  ProcessorSettings settings = usual;
  const std::optional<Config> config = find_settings(folder);
  if (!config) return settings;
  const auto take = [](const Config& from, const char* key, int64_t& pixels, int64_t unit = 1) {
    if (const auto value = from.find_integer(key, 1, std::numeric_limits<int>::max())) pixels = *value * unit;
  };
  if (config->has_object("size")) {
    take(config->object("size"), "shortest_edge", settings.min_pixels);  // areas, despite their names
    take(config->object("size"), "longest_edge", settings.max_pixels);
  }
  take(*config, "min_pixels", settings.min_pixels);
  take(*config, "max_pixels", settings.max_pixels);
  take(*config, "max_soft_tokens", settings.max_pixels, token_pixels);
  return settings;
}

}  // namespace scoria::vision
