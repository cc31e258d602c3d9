// Which of a repository's files make up a model.
#pragma once

#include <array>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace scoria::hub {

inline constexpr std::string_view kConfigFile = "config.json";
inline constexpr std::string_view kIndexFile = "model.safetensors.index.json";
inline constexpr std::string_view kTokenizerFile = "tokenizer.json";

// Downloaded, where they exist, in this order. The tokenizer is last, so that its presence vouches for all.
inline constexpr std::array<std::string_view, 9> kSmallFiles = {"generation_config.json",
                                                                "tokenizer_config.json",
                                                                "special_tokens_map.json",
                                                                "chat_template.jinja",
                                                                "chat_template.json",
                                                                "preprocessor_config.json",
                                                                "processor_config.json",
                                                                kIndexFile,
                                                                kTokenizerFile};

// The shards among `available` that hold the weights, or none if that set is not whole. The index, if there
// is one, is read from `snapshot`.
std::vector<std::string> weight_files(std::span<const std::string> available,
                                      const std::filesystem::path& snapshot);

bool is_complete(const std::filesystem::path& snapshot, bool with_weights);

}  // namespace scoria::hub
