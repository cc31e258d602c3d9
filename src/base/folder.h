#pragma once

#include <concepts>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/file.h"

namespace scoria {

// A checkpoint's files, by their names within its folder. Loaders reach them only through this, so that a
// pinned folder can show them the very files that were hashed, whatever has come or gone since.
class Folder {
 public:
  using Files = std::map<std::string, std::shared_ptr<const InputFile>>;

  // Whatever is there when it is asked for.
  template <std::convertible_to<std::filesystem::path> Path>
  Folder(const Path& path) : path_(path) {}
  // These files and no others.
  Folder(std::filesystem::path path, Files pinned) : path_(std::move(path)), pinned_(std::move(pinned)) {}

  const std::filesystem::path& path() const { return path_; }
  const std::optional<Files>& pinned() const { return pinned_; }

  bool has(const std::string& name) const;
  // Also true of a link to nowhere.
  bool lists(const std::string& name) const;
  std::vector<std::string> names() const;
  std::shared_ptr<const InputFile> open(const std::string& name) const;

 private:
  std::filesystem::path path_;
  std::optional<Files> pinned_;
};

}  // namespace scoria
