#include "convert/description.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "base/text_file.h"

namespace scoria::convert {
namespace {

constexpr int64_t kMaxCompanionBytes = int64_t{256} << 20;
constexpr const char* kTemplateFolder = "additional_chat_templates";

// How their names begin.
constexpr std::string_view kCompanions[] = {"added_tokens.",
                                            "chat_template.",
                                            "generation_config.",
                                            "LICENSE",
                                            "merges.",
                                            "NOTICE",
                                            "preprocessor_config.",
                                            "processor_config.",
                                            "special_tokens_map.",
                                            "tokenizer.",
                                            "tokenizer_config.",
                                            "video_preprocessor_config.",
                                            "vocab."};

Json describe(const WeightFormat& format) {
  return {{"group_size", format.group_size},
          {"bits", format.bits},
          {"mode", format.encoding == Encoding::affine ? "affine" : to_string(format)}};
}

// The format of most modules, and an entry for each that has another. Null if all are floats.
Json describe_quantization(const Plan& plan) {
  std::map<Json, std::vector<std::string>> modules;
  for (const Entry& entry : plan.entries) {
    const WeightFormat& format = entry.matrix->format;
    if (format.encoding != Encoding::plain) modules[describe(format)].push_back(entry.module());
  }
  if (modules.empty()) return nullptr;
  const auto usual =
      std::ranges::max_element(modules, {}, [](const auto& group) { return group.second.size(); });
  Json quantization = usual->first;
  modules.erase(usual);
  for (const auto& [format, names] : modules) {
    for (const std::string& name : names) quantization[name] = format;
  }
  return quantization;
}

void update(Json& settings, FloatType type) {
  constexpr const char* kTypeNames[] = {"float32", "float16", "bfloat16"};
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (settings.contains(key)) settings[key] = kTypeNames[static_cast<int>(type)];
  }
  settings.erase("quantization");
  settings.erase("quantization_config");
}

void copy(const Folder& source, const std::string& name, StagedFolder& target) {
  std::error_code unreadable;
  if (std::filesystem::is_directory(source.path() / name, unreadable)) return;
  // Python refuses JSON with a byte order mark.
  const auto file = source.open(name);
  target.write(name, name.ends_with(".json") ? read_text_file(*file, kMaxCompanionBytes)
                                             : read_file(*file, kMaxCompanionBytes));
}

}  // namespace

std::string converted_config(const Folder& source, const Plan& plan, const Options& options, FloatType type) {
  Json config = read_json_object(*source.open("config.json"));
  config["model_type"] = plan.model_type;
  update(config, type);
  for (const char* part : {"text_config", "vision_config", "audio_config"}) {
    if (config.contains(part) && config[part].is_object()) update(config[part], type);
  }
  if (options.text_only) {
    config.erase("vision_config");
    config.erase("audio_config");
  }
  if (const Json quantization = describe_quantization(plan); !quantization.is_null()) {
    config["quantization"] = quantization;
    config["quantization_config"] = quantization;
  }
  return config.dump(4) + "\n";
}

void copy_companion_files(const Folder& source, StagedFolder& target) {
  for (const std::string& name : source.names()) {
    const auto begins_name = [&](std::string_view start) { return name.starts_with(start); };
    if (std::ranges::any_of(kCompanions, begins_name)) copy(source, name, target);
  }
  if (!source.has(kTemplateFolder)) return;
  for (const std::string& name : Folder(source.path() / kTemplateFolder).names()) {
    if (name.ends_with(".jinja")) copy(source, std::string(kTemplateFolder) + "/" + name, target);
  }
}

}  // namespace scoria::convert
