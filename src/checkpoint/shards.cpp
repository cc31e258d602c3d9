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

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

Names indexed_files(const fs::path& folder) {
  if (!is_present(folder / kIndexName)) return {};
  const Config index = Config::read(folder / kIndexName);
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

Names listed_files(const fs::path& folder) {
  Names files;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end; entry.increment(error)) {
    std::string name = entry->path().filename();
    if (name.starts_with("model") && name.ends_with(".safetensors")) files.insert(std::move(name));
  }
  if (error) fail(ErrorKind::io, "cannot list {}: {}", printable(folder.string()), error.message());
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

[[noreturn]] void fail_on_missing(const fs::path& folder, const std::string& shard) {
  fail(ErrorKind::not_found, "shard {} is missing from {}; download the model again", printable(shard),
       printable(folder.string()));
}

Names choose_files(const fs::path& folder) {
  Names indexed = indexed_files(folder);
  Names absent = indexed;
  std::erase_if(absent, [&](const std::string& file) { return is_present(folder / file); });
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
         printable(folder.string()));
  }
  return others;
}

}  // namespace

std::vector<fs::path> find_shards(const fs::path& folder) {
  std::vector<fs::path> paths;
  for (const std::string& file : choose_files(folder)) paths.push_back(folder / file);
  return paths;
}

}  // namespace scoria
