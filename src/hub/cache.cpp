#include "hub/cache.h"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "base/file.h"
#include "hub/model_files.h"
#include "hub/names.h"

namespace scoria::hub {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kFolderPrefix = "models--";
constexpr int64_t kMaxRefBytes = 4096;

std::string folder_name(std::string repository) {
  return std::string(kFolderPrefix) + repository.replace(repository.find('/'), 1, "--");
}

// These two find nothing in a folder that does not exist, and sort what they find.
std::vector<fs::path> subfolders(const fs::path& folder) {
  std::vector<fs::path> found;
  if (!fs::is_directory(folder)) return found;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (entry.is_directory()) found.push_back(entry.path());
  }
  std::ranges::sort(found);
  return found;
}

std::vector<fs::path> files_under(const fs::path& folder) {
  std::vector<fs::path> found;
  if (!fs::is_directory(folder)) return found;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) found.push_back(entry.path());
  }
  std::ranges::sort(found);
  return found;
}

// What deleting the folder would free: links count for nothing.
int64_t own_bytes(const fs::path& folder) {
  int64_t bytes = 0;
  for (const fs::path& file : files_under(folder)) bytes += fs::is_symlink(file) ? 0 : fs::file_size(file);
  return bytes;
}

std::set<std::string> linked_blobs(const fs::path& folder) {
  std::set<std::string> etags;
  for (const fs::path& file : files_under(folder)) {
    if (fs::is_symlink(file)) etags.insert(fs::read_symlink(file).filename());
  }
  return etags;
}

std::string read_ref(const fs::path& file) {
  std::string commit = fs::is_regular_file(file) ? read_file(file, kMaxRefBytes) : "";
  commit.erase(commit.find_last_not_of(" \r\n") + 1);
  return commit;
}

}  // namespace

CachedRepository::CachedRepository(const fs::path& cache, std::string repository)
    : repository_(std::move(repository)),
      folder_(cache / folder_name(repository_)),
      locks_(cache / ".locks" / folder_.filename()) {}

std::vector<CachedRepository> CachedRepository::all(const fs::path& cache) {
  std::vector<CachedRepository> repositories;
  for (const fs::path& folder : subfolders(cache)) {
    std::string name = folder.filename();
    const size_t separator = name.find("--", kFolderPrefix.size());
    if (!name.starts_with(kFolderPrefix) || separator == std::string::npos) continue;
    name.replace(separator, 2, "/").erase(0, kFolderPrefix.size());
    if (is_model_id(name)) repositories.emplace_back(cache, name);
  }
  return repositories;
}

std::optional<std::string> CachedRepository::find_commit(const std::string& revision) const {
  std::string commit = is_sha1(revision) ? revision : read_ref(folder_ / "refs" / revision);
  if (!is_sha1(commit) || !fs::is_directory(snapshot(commit))) return std::nullopt;
  return commit;
}

std::vector<CachedModel> CachedRepository::revisions() const {
  std::vector<CachedModel> models;
  for (const fs::path& folder : subfolders(folder_ / "snapshots")) {
    CachedModel model{.repository = repository_, .commit = folder.filename(), .folder = folder};
    if (!is_sha1(model.commit)) continue;
    model.refs = refs_to(model.commit);
    model.complete = is_complete(folder, true);
    for (const fs::path& file : files_under(folder)) model.bytes += fs::file_size(file);
    models.push_back(std::move(model));
  }
  if (models.empty()) models.push_back({.repository = repository_, .folder = folder_});
  // Unfinished blobs have no link yet, but whoever wants the space back should see them.
  if (models.size() == 1) models[0].bytes = std::max(models[0].bytes, own_bytes(folder_));
  return models;
}

void CachedRepository::create_folders() const {
  for (const fs::path& folder : {folder_ / "blobs", folder_ / "snapshots", locks_}) {
    fs::create_directories(folder);
  }
}

void CachedRepository::link(const std::string& commit, const std::string& file,
                            const std::string& etag) const {
  fs::create_directories(snapshot(commit));
  // Made aside and renamed, so that it replaces a wrong link and two processes cannot collide.
  const fs::path temporary = blob(formatted("{}.{}.link", etag, ::getpid()));
  fs::remove(temporary);
  fs::create_symlink(fs::path("../../blobs") / etag, temporary);
  fs::rename(temporary, snapshot(commit) / file);
}

void CachedRepository::set_ref(const std::string& revision, const std::string& commit) const {
  const fs::path file = folder_ / "refs" / revision;
  if (revision != commit && read_ref(file) != commit) write_file_atomically(file, commit);
}

int64_t CachedRepository::remove() const {
  const int64_t bytes = own_bytes(folder_);
  fs::remove_all(folder_ /
                 "refs");  // first, so that an interrupted removal leaves nothing that seems present
  fs::remove_all(folder_);
  fs::remove_all(locks_);
  return bytes;
}

int64_t CachedRepository::remove_commit(const std::string& commit) const {
  if (subfolders(folder_ / "snapshots").size() == 1) return remove();
  const int64_t before = own_bytes(folder_);
  const std::set<std::string> used = linked_blobs(snapshot(commit));
  for (const std::string& ref : refs_to(commit)) fs::remove(folder_ / "refs" / ref);
  fs::remove_all(snapshot(commit));
  const std::set<std::string> still_used = linked_blobs(folder_ / "snapshots");
  for (const std::string& etag : used) {
    if (!still_used.contains(etag)) fs::remove(blob(etag));
  }
  return before - own_bytes(folder_);
}

std::vector<std::string> CachedRepository::refs_to(const std::string& commit) const {
  std::vector<std::string> refs;
  for (const fs::path& file : files_under(folder_ / "refs")) {
    if (read_ref(file) == commit) refs.push_back(file.lexically_relative(folder_ / "refs"));
  }
  return refs;
}

}  // namespace scoria::hub
