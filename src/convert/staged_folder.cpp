#include "convert/staged_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "base/error.h"
#include "base/folder.h"

namespace scoria::convert {
namespace {

namespace fs = std::filesystem;

constexpr const char* kStagingSuffix = ".scoria-partial";

[[noreturn]] void fail_to_write(const fs::path& path, int code) {
  fail(ErrorKind::io, "cannot write {}: {}", printable(path.string()), std::generic_category().message(code));
}

fs::path without_final_slash(const fs::path& path) {
  return path.has_filename() ? path : path.parent_path();
}

// The last holder of the lock may have renamed or removed the folder that this process then locked.
bool is_still_at(int descriptor, const fs::path& path) {
  struct stat held{};
  struct stat named{};
  return ::fstat(descriptor, &held) == 0 && ::lstat(path.c_str(), &named) == 0 && held.st_ino == named.st_ino;
}

// Makes its names last. Not every file system can, and nothing is lost where one cannot.
void sync_folder(const fs::path& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
  if (descriptor < 0) return;
  ::fsync(descriptor);
  ::close(descriptor);
}

}  // namespace

OutputFile::OutputFile(fs::path path)
    : path_(std::move(path)),
      descriptor_(::open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) fail_to_write(path_, errno);
}

OutputFile::~OutputFile() {
  ::close(descriptor_);
}

void OutputFile::write(int64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::pwrite(descriptor_, bytes.data(), bytes.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_to_write(path_, errno);
    offset += count;
    bytes = bytes.subspan(count);
  }
}

void OutputFile::sync() const {
  if (::fsync(descriptor_) != 0) fail_to_write(path_, errno);
}

void StagedFolder::check_target(const fs::path& target) {
  if (target.empty()) fail(ErrorKind::invalid_argument, "the target's path is empty; expected a new folder");
  std::error_code absent;
  if (fs::exists(fs::symlink_status(without_final_slash(target), absent))) {
    fail(ErrorKind::io, "{} exists already; remove it, or choose another --mlx-path",
         printable(target.string()));
  }
}

StagedFolder::StagedFolder(const fs::path& target)
    : target_(without_final_slash(target)), staging_(target_.string() + kStagingSuffix) {
  std::error_code error;
  fs::create_directories(staging_, error);
  if (error) fail_to_write(staging_, error.value());
  descriptor_ = ::open(staging_.c_str(), O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
  if (descriptor_ < 0) fail_to_write(staging_, errno);
  try {
    // On a file system without locks, it goes ahead.
    if ((::flock(descriptor_, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) ||
        !is_still_at(descriptor_, staging_)) {
      fail(ErrorKind::io, "another process is writing {}; wait for it, or choose another --mlx-path",
           printable(target_.string()));
    }
    for (const std::string& name : Folder(staging_).names()) {
      fs::remove_all(staging_ / name, error);
      if (error) fail_to_write(staging_ / name, error.value());
    }
  } catch (const Error&) {
    ::close(descriptor_);
    throw;
  }
}

StagedFolder::~StagedFolder() {
  std::error_code ignored;
  if (!is_committed_) fs::remove_all(staging_, ignored);
  ::close(descriptor_);
}

void StagedFolder::require_room(int64_t bytes) const {
  std::error_code unknown;
  const fs::space_info space = fs::space(staging_, unknown);
  if (!unknown && space.capacity > 0 && space.available < static_cast<uintmax_t>(bytes)) {
    fail(ErrorKind::io,
         "{} needs {} MB, but its disk has {} MB free; make room, or choose another --mlx-path",
         printable(target_.string()), bytes / 1'000'000 + 1, space.available / 1'000'000);
  }
}

OutputFile StagedFolder::create(const std::string& name) {
  std::error_code ignored;  // a folder that could not be made shows up below
  fs::create_directory((staging_ / name).parent_path(), ignored);
  return OutputFile(staging_ / name);
}

void StagedFolder::write(const std::string& name, std::string_view content) {
  const OutputFile file = create(name);
  file.write(0, std::as_bytes(std::span(content)));
  file.sync();
}

// Renaming a folder replaces nothing but an empty one, whatever has come since the check.
void StagedFolder::commit() {
  sync_folder(staging_);
  if (std::rename(staging_.c_str(), target_.c_str()) != 0) {
    const int code = errno;
    check_target(target_);
    fail_to_write(target_, code);
  }
  is_committed_ = true;
  sync_folder(target_ / "..");
}

}  // namespace scoria::convert
