#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace scoria {

// What the file system says of a file. Writing to it changes this, unless that happens within a tick of the
// last change.
struct FileStamp {
  uint64_t device = 0;
  uint64_t inode = 0;
  int64_t size = 0;
  int64_t modified = 0;  // nanoseconds since 1970
  int64_t changed = 0;   // likewise; programs cannot set this one

  bool operator==(const FileStamp&) const = default;
};

// A regular file open for reading. Weights are read, not mapped: mapped pages would count towards resident
// memory beside their repacked copy, and a file that shrinks would be a signal instead of an error.
class InputFile {
 public:
  explicit InputFile(std::filesystem::path path);
  virtual ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  const std::filesystem::path& path() const { return path_; }
  int64_t size() const { return stamp_.size; }
  // As it was when the file was opened.
  const FileStamp& stamp() const { return stamp_; }
  bool has_changed() const;

  // Fills all of `out` or throws. Safe to call from several threads.
  virtual void read(int64_t offset, std::span<std::byte> out) const;

 private:
  std::filesystem::path path_;
  int descriptor_;
  FileStamp stamp_;
};

// The whole of a file; an error if it is longer than `max_bytes`.
std::string read_file(const std::filesystem::path& path, int64_t max_bytes);
std::string read_file(const InputFile& file, int64_t max_bytes);

// Replaces `path`, creating its folder, so that readers see the old content or the new and never a part.
void write_file_atomically(const std::filesystem::path& path, std::string_view content);

}  // namespace scoria
