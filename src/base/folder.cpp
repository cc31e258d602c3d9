#include "base/folder.h"

#include "base/error.h"

namespace scoria {

namespace fs = std::filesystem;

bool Folder::has(const std::string& name) const {
  std::error_code unreadable;
  return pinned_ ? pinned_->contains(name) : fs::exists(path_ / name, unreadable);
}

bool Folder::lists(const std::string& name) const {
  std::error_code unreadable;
  return pinned_ ? pinned_->contains(name) : fs::exists(fs::symlink_status(path_ / name, unreadable));
}

std::vector<std::string> Folder::names() const {
  std::vector<std::string> names;
  if (pinned_) {
    for (const auto& [name, file] : *pinned_) names.push_back(name);
    return names;
  }
  std::error_code error;
  for (fs::directory_iterator entry(path_, error), end; !error && entry != end; entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error) fail(ErrorKind::io, "cannot list {}: {}", printable(path_.string()), error.message());
  return names;
}

std::shared_ptr<const InputFile> Folder::open(const std::string& name) const {
  if (!pinned_) return std::make_shared<const InputFile>(path_ / name);
  if (!has(name)) {
    fail(ErrorKind::not_found, "cannot open {}: No such file or directory",
         printable((path_ / name).string()));
  }
  return pinned_->at(name);
}

}  // namespace scoria
