#include "base/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "base/error.h"

namespace scoria {
namespace {

[[noreturn]] void fail_on_file(std::string_view action, const std::filesystem::path& path, int code) {
  fail(code == ENOENT ? ErrorKind::not_found : ErrorKind::io, "cannot {} {}: {}", action,
       printable(path.string()), std::generic_category().message(code));
}

// Returns 0, or the errno of the write that failed.
int write_all(int descriptor, std::string_view content) {
  while (!content.empty()) {
    const ssize_t count = ::write(descriptor, content.data(), content.size());
    if (count < 0 && errno != EINTR) return errno;
    if (count > 0) content.remove_prefix(count);
  }
  return 0;
}

FileStamp stamp_of(const struct stat& status) {
  const auto nanoseconds = [](const timespec& time) {
    return static_cast<int64_t>(static_cast<uint64_t>(time.tv_sec) * 1'000'000'000 + time.tv_nsec);
  };
  return {status.st_dev, status.st_ino, status.st_size, nanoseconds(status.st_mtim),
          nanoseconds(status.st_ctim)};
}

}  // namespace

// O_NONBLOCK keeps a named pipe from blocking the open; it has no effect on regular files.
InputFile::InputFile(std::filesystem::path path)
    : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (descriptor_ < 0) fail_on_file("open", path_, errno);
  struct stat status{};
  if (::fstat(descriptor_, &status) != 0 || !S_ISREG(status.st_mode)) {
    ::close(descriptor_);
    fail(ErrorKind::io, "cannot read {}: it is not a regular file", printable(path_.string()));
  }
  stamp_ = stamp_of(status);
}

bool InputFile::has_changed() const {
  struct stat status{};
  return ::fstat(descriptor_, &status) != 0 || stamp_of(status) != stamp_;
}

InputFile::~InputFile() {
  ::close(descriptor_);
}

void InputFile::read(int64_t offset, std::span<std::byte> out) const {
  while (!out.empty()) {
    const ssize_t count = ::pread(descriptor_, out.data(), out.size(), offset);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) fail_on_file("read", path_, errno);
    if (count == 0) {
      fail(ErrorKind::io, "{} ends at byte {}, {} bytes early", printable(path_.string()), offset,
           out.size());
    }
    offset += count;
    out = out.subspan(count);
  }
}

std::string read_file(const std::filesystem::path& path, int64_t max_bytes) {
  return read_file(InputFile(path), max_bytes);
}

std::string read_file(const InputFile& file, int64_t max_bytes) {
  if (file.size() > max_bytes) {
    fail(ErrorKind::io, "{} has {} bytes; the limit for such a file is {}", printable(file.path().string()),
         file.size(), max_bytes);
  }
  std::string content(file.size(), '\0');
  file.read(0, std::as_writable_bytes(std::span(content)));
  return content;
}

void write_file_atomically(const std::filesystem::path& path, std::string_view content) {
  std::error_code ignored;  // a folder that could not be made shows up below, with the same cause
  std::filesystem::create_directories(path.parent_path(), ignored);
  const std::string temporary = formatted("{}.{}.tmp", path.string(), ::syscall(SYS_gettid));
  const int descriptor = ::open(temporary.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
  if (descriptor < 0) fail_on_file("write", path, errno);
  int code = write_all(descriptor, content);
  if (::close(descriptor) != 0 && code == 0) code = errno;
  if (code == 0 && std::rename(temporary.c_str(), path.c_str()) != 0) code = errno;
  if (code != 0) {
    ::unlink(temporary.c_str());
    fail_on_file("write", path, code);
  }
}

}  // namespace scoria
