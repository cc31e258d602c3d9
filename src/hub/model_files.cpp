#include "hub/model_files.h"

#include <algorithm>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <set>

#include "base/json.h"

namespace scoria::hub {
namespace {

namespace fs = std::filesystem;

std::set<std::string> indexed_shards(const fs::path& index) {
  std::set<std::string> shards;
  if (!fs::exists(index)) return shards;
  Json content = read_json_object(index);
  for (const Json& shard : content["weight_map"]) {
    if (shard.is_string()) shards.insert(shard.get<std::string>());
  }
  return shards;
}

// 4 for model-00001-of-00004.safetensors, and 1 for a name without a count.
size_t announced_shards(const std::string& name) {
  const size_t at = name.rfind("-of-");
  return at == std::string::npos ? 1 : std::strtoul(name.c_str() + at + 4, nullptr, 10);
}

}  // namespace

std::vector<std::string> weight_files(std::span<const std::string> available, const fs::path& snapshot) {
  const std::set<std::string> indexed = indexed_shards(snapshot / kIndexFile);
  std::vector<std::string> shards;
  std::ranges::copy_if(available, std::back_inserter(shards),
                       [&](const std::string& name) { return indexed.contains(name); });
  if (!shards.empty()) return shards.size() == indexed.size() ? shards : std::vector<std::string>();

  // There is no index, or it was left over from the model that this one was converted from.
  std::ranges::copy_if(available, std::back_inserter(shards), [](const std::string& name) {
    return name.starts_with("model") && name.ends_with(".safetensors");
  });
  const bool whole = std::ranges::all_of(
      shards, [&](const std::string& name) { return announced_shards(name) <= shards.size(); });
  return whole ? shards : std::vector<std::string>();
}

bool is_complete(const fs::path& snapshot, bool with_weights) {
  if (!fs::exists(snapshot / kConfigFile) || !fs::exists(snapshot / kTokenizerFile)) return false;
  if (!with_weights) return true;
  std::vector<std::string> present;
  for (const fs::directory_entry& entry : fs::directory_iterator(snapshot)) {
    if (entry.is_regular_file()) present.push_back(entry.path().filename());  // not a link whose blob is gone
  }
  try {
    return !weight_files(present, snapshot).empty();
  } catch (const Error&) {  // a damaged index
    return false;
  }
}

}  // namespace scoria::hub
