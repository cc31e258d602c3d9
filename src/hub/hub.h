// Finds models on disk, and downloads them into the cache that huggingface_hub also uses.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace scoria::hub {

struct Progress {
  std::string_view file;
  int64_t received = 0;  // counts what an earlier attempt left
  int64_t size = 0;
  bool waiting = false;  // for another process that is downloading the same file
};

struct FetchOptions {
  bool weights = true;  // without them, only the config, the tokenizer and the chat template
  // Sees config.json before anything else is downloaded, and throws to refuse the model.
  std::function<void(const std::filesystem::path& config)> check_config;
  std::function<void(const Progress&)> on_progress;
};

// The local path of `model`: a folder, a config file, or a hub id, owner/name[@revision]. A path that exists
// wins over an id. The network is used only if the cache lacks part of the model.
std::filesystem::path locate(std::string_view model, const FetchOptions& options);

// Whether `model` is a hub id whose files, weights included, are all in the cache.
bool is_cached(std::string_view model);

// Asks the hub what the id's revision is now, downloads what the cache lacks, and returns the folder.
std::filesystem::path pull(std::string_view id, const FetchOptions& options);

struct CachedModel {
  std::string repository;         // owner/name
  std::string commit;             // empty if no file has been completed
  std::vector<std::string> refs;  // the branches and tags that point at the commit
  std::filesystem::path folder;
  int64_t bytes = 0;
  bool complete = false;  // has every file that loading needs
};

// One entry for each cached revision, sorted by repository.
std::vector<CachedModel> list();

// Removes owner/name with all its revisions, or just owner/name@revision. Returns the bytes freed.
int64_t remove(std::string_view id);

}  // namespace scoria::hub
