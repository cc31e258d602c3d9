#include "checkpoint/shards.h"

#include <algorithm>
#include <cstdio>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/config.h"

namespace scoria {
namespace {

namespace fs = std::filesystem;
using Names = std::set<std::string>;

constexpr const char* kIndexName = "model.safetensors.index.json";

Names indexed_files(const Folder& folder) {
  if (!folder.has(kIndexName)) return {};
  const Config index = Config::read(*folder.open(kIndexName));
  const std::optional<Config> map = index.find_object("weight_map");
  if (!map) index.refuse(ErrorKind::invalid_model, "weight_map", "an object");
  Names files;
  for (const std::string& tensor : map->keys()) {
    std::string file = map->text(tensor);
    if (!file.ends_with(".safetensors") || file.find('/') != std::string::npos ||
        file.find('\0') != std::string::npos) {
      map->refuse(ErrorKind::invalid_model, tensor, "the name of a safetensors file in the same folder");
    }
    files.insert(std::move(file));
  }
  return files;
}

Names listed_files(const Folder& folder) {
  Names files;
  for (std::string& name : folder.names()) {
    if (name.starts_with("model") && name.ends_with(".safetensors")) files.insert(std::move(name));
  }
  return files;
}

std::string shard_name(int number, int count) {
  return formatted("model-{:05}-of-{:05}.safetensors", number, count);
}

// A shard that the numbers in the others' names promise.
std::optional<std::string> missing_from_series(const Names& files) {
  std::set<int> counts;
  for (const std::string& file : files) {
    int number = 0;
    int count = 0;
    if (std::sscanf(file.c_str(), "model-%5d-of-%5d", &number, &count) == 2 &&  // NOLINT: five digits fit
        file == shard_name(number, count)) {
      counts.insert(count);
    }
  }
  for (const int count : counts) {
    const int first = files.contains(shard_name(0, count)) ? 0 : 1;
    for (int number = first; number < first + count; ++number) {
      if (!files.contains(shard_name(number, count))) return shard_name(number, count);
    }
  }
  return std::nullopt;
}

[[noreturn]] void fail_on_missing(const Folder& folder, const std::string& shard) {
  fail(ErrorKind::not_found, "shard {} is missing from {}; download the model again", printable(shard),
       printable(folder.path().string()));
}

Names choose_files(const Folder& folder) {
  Names indexed = indexed_files(folder);
  Names absent = indexed;
  std::erase_if(absent, [&](const std::string& file) { return folder.has(file); });
  if (!indexed.empty() && absent.empty()) return indexed;

  Names others = listed_files(folder);
  std::erase_if(others, [&](const std::string& file) { return indexed.contains(file); });
  if (const std::optional<std::string> gap = missing_from_series(others)) {
    fail_on_missing(folder, absent.size() < indexed.size() ? *absent.begin() : *gap);
  }
  if (!absent.empty()) {
    if (others.empty()) fail_on_missing(folder, *absent.begin());
    warn(formatted("{} names {}, which is absent; loading the folder's other model*.safetensors instead",
                   kIndexName, printable(*absent.begin())));
  }
  if (others.empty()) {
    fail(ErrorKind::not_found, "{} has no model*.safetensors; weights in other formats are not read",
         printable(folder.path().string()));
  }
  return others;
}

}  // namespace

std::vector<fs::path> find_shards(const Folder& folder) {
  std::vector<fs::path> paths;
  for (const std::string& file : choose_files(folder)) paths.push_back(folder.path() / file);
  return paths;
}

std::set<std::string> possible_weight_files(const Folder& folder) {
  Names files = indexed_files(folder);
  files.insert(kIndexName);
  std::erase_if(files, [&](const std::string& file) { return !folder.has(file); });
  files.merge(listed_files(folder));
  return files;
}

}  // namespace scoria
