#include "hub/hub.h"

#include <algorithm>
#include <span>

#include "base/error.h"
#include "hub/blob.h"
#include "hub/cache.h"
#include "hub/model_files.h"
#include "hub/names.h"
#include "hub/remote.h"
#include "hub/settings.h"

namespace scoria::hub {
namespace {

namespace fs = std::filesystem;

template <typename Action>
auto reporting_file_errors(const Action& action) {
  try {
    return action();
  } catch (const fs::filesystem_error& error) {
    fail(ErrorKind::io, "cannot use {} in the model cache: {}; mend that, or set HF_HOME to another folder",
         printable(error.path1().string()), error.code().message());
  }
}

std::optional<fs::path> find_complete(const ModelId& id, bool with_weights) {
  const CachedRepository cache(cache_folder(), id.repository);
  const auto commit = cache.find_commit(id.revision_or_main());
  if (!commit || !is_complete(cache.snapshot(*commit), with_weights)) return std::nullopt;
  return cache.snapshot(*commit);
}

void check_free_space(const CachedRepository& cache, std::span<const RemoteFile> files) {
  double needed = 0;
  for (const RemoteFile& file : files) needed += static_cast<double>(missing_bytes(cache, file));
  const auto available = static_cast<double>(fs::space(cache.folder()).available);
  if (needed > available) {
    fail(ErrorKind::io,
         "the download needs {:.1f} MB, but the disk of {} has {:.1f} MB free; free some space or set "
         "HF_HOME to another disk",
         needed / 1e6, printable(cache.folder().string()), available / 1e6);
  }
}

// Files appear in the snapshot only once all of them have arrived.
void fetch(Remote& remote, const CachedRepository& cache, std::span<const std::string> names,
           const FetchOptions& options) {
  std::vector<RemoteFile> files;
  files.reserve(names.size());
  for (const std::string& name : names) files.push_back(remote.describe(name));
  cache.create_folders();
  check_free_space(cache, files);
  for (const RemoteFile& file : files) {
    download_blob(remote, cache, file, [&](const Progress& progress) {
      if (options.on_progress) options.on_progress(progress);
    });
  }
  for (const RemoteFile& file : files) cache.link(remote.commit(), file.name, file.etag);
}

fs::path download(const ModelId& id, const FetchOptions& options) {
  const CachedRepository cache(cache_folder(), id.repository);
  Remote remote(id);
  const fs::path snapshot = cache.snapshot(remote.commit());
  const auto is_listed = [&](std::string_view name) { return std::ranges::count(remote.files(), name) > 0; };
  const auto require = [&](bool present, std::string_view what) {
    if (present) return;
    fail(ErrorKind::unsupported, "{} has no {}; expected a language model in Hugging Face or MLX format",
         printable(id.text()), what);
  };

  require(is_listed(kConfigFile), kConfigFile);
  fetch(remote, cache, std::array{std::string(kConfigFile)}, options);
  if (options.check_config) options.check_config(snapshot / kConfigFile);

  require(is_listed(kTokenizerFile), kTokenizerFile);
  std::vector<std::string> small_files;
  for (const std::string_view name : kSmallFiles) {
    if (is_listed(name)) small_files.emplace_back(name);
  }
  fetch(remote, cache, small_files, options);

  if (options.weights) {
    const std::vector<std::string> shards = weight_files(remote.files(), snapshot);
    require(!shards.empty(), "whole set of .safetensors files");
    fetch(remote, cache, shards, options);
  }
  // Last, so that an update that fails leaves the earlier revision in use.
  cache.set_ref(id.revision_or_main(), remote.commit());
  return snapshot;
}

}  // namespace

fs::path locate(std::string_view model, const FetchOptions& options) {
  std::error_code cause;
  if (fs::exists(fs::status(model, cause))) return model;
  if (!is_model_id(model)) {
    fail(ErrorKind::not_found, "cannot find the model {}: {}; expected a folder or a hub id, owner/name",
         printable(model), cause.message());
  }
  const ModelId id = parse_model_id(model);
  return reporting_file_errors([&] {
    if (const auto snapshot = find_complete(id, options.weights)) return *snapshot;
    if (is_offline()) {
      const bool begun = fs::exists(CachedRepository(cache_folder(), id.repository).folder());
      fail(ErrorKind::not_found, "{} is {} the cache, and HF_HUB_OFFLINE is set; unset it to download",
           printable(model), begun ? "not complete in" : "not in");
    }
    return download(id, options);
  });
}

bool is_cached(std::string_view model) {
  return is_model_id(model) &&
         reporting_file_errors([&] { return find_complete(parse_model_id(model), true).has_value(); });
}

fs::path pull(std::string_view id, const FetchOptions& options) {
  const ModelId parsed = parse_model_id(id);
  if (is_offline()) {
    fail(ErrorKind::network, "cannot pull {} while HF_HUB_OFFLINE is set; unset it", printable(id));
  }
  return reporting_file_errors([&] { return download(parsed, options); });
}

std::vector<CachedModel> list() {
  return reporting_file_errors([] {
    std::vector<CachedModel> models;
    for (const CachedRepository& repository : CachedRepository::all(cache_folder())) {
      std::ranges::move(repository.revisions(), std::back_inserter(models));
    }
    return models;
  });
}

int64_t remove(std::string_view id) {
  const ModelId parsed = parse_model_id(id);
  return reporting_file_errors([&] {
    const CachedRepository cache(cache_folder(), parsed.repository);
    if (parsed.revision.empty()) {
      if (fs::exists(cache.folder())) return cache.remove();
    } else if (const auto commit = cache.find_commit(parsed.revision)) {
      return cache.remove_commit(*commit);
    }
    fail(ErrorKind::not_found, "{} is not in the cache; `scoria list` shows what is", printable(id));
  });
}

}  // namespace scoria::hub
