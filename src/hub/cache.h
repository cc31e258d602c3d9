// The layout of huggingface_hub's cache:
//   models--OWNER--NAME/blobs/ETAG              content, with ".incomplete" appended until it is verified
//   models--OWNER--NAME/snapshots/COMMIT/FILE   a relative link to a blob
//   models--OWNER--NAME/refs/BRANCH             a commit
//   .locks/models--OWNER--NAME/ETAG.lock        held with flock while the blob is written
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "hub/hub.h"

namespace scoria::hub {

// One repository's part of the cache, which need not exist yet.
class CachedRepository {
 public:
  CachedRepository(const std::filesystem::path& cache, std::string repository);

  // Every model in `cache`, sorted.
  static std::vector<CachedRepository> all(const std::filesystem::path& cache);

  const std::filesystem::path& folder() const { return folder_; }
  std::filesystem::path blob(const std::string& etag) const { return folder_ / "blobs" / etag; }
  std::filesystem::path partial_blob(const std::string& etag) const { return blob(etag + ".incomplete"); }
  std::filesystem::path lock(const std::string& etag) const { return locks_ / (etag + ".lock"); }
  std::filesystem::path snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }

  // The commit that a branch, tag or commit names, if the cache has a snapshot of it.
  std::optional<std::string> find_commit(const std::string& revision) const;
  std::vector<CachedModel> revisions() const;

  void create_folders() const;
  void link(const std::string& commit, const std::string& file, const std::string& etag) const;
  void set_ref(const std::string& revision, const std::string& commit) const;

  // Both return the bytes freed.
  int64_t remove() const;
  int64_t remove_commit(const std::string& commit) const;

 private:
  std::vector<std::string> refs_to(const std::string& commit) const;

  std::string repository_;
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace scoria::hub
