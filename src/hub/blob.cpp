#include "hub/blob.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <system_error>

#include "base/error.h"
#include "base/file.h"
#include "hub/digest.h"

namespace scoria::hub {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kRehashBytes = 1 << 20;

// -1 if there is no such file.
int64_t size_of(const fs::path& path) {
  std::error_code absent;
  const auto size = fs::file_size(path, absent);
  return absent ? -1 : static_cast<int64_t>(size);
}

class WritableFile {
 public:
  explicit WritableFile(fs::path path)
      : path_(std::move(path)), descriptor_(::open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
    check(descriptor_);
  }
  ~WritableFile() { ::close(descriptor_); }
  WritableFile(const WritableFile&) = delete;
  WritableFile& operator=(const WritableFile&) = delete;

  void write(int64_t offset, std::string_view bytes) {
    while (!bytes.empty()) {
      const ssize_t count = ::pwrite(descriptor_, bytes.data(), bytes.size(), offset);
      if (count < 0 && errno == EINTR) continue;
      check(count);
      offset += count;
      bytes.remove_prefix(count);
    }
  }

  void clear() { check(::ftruncate(descriptor_, 0)); }
  void sync() { check(::fsync(descriptor_)); }

  // The lock lasts until the file is closed, or the process ends in any way.
  void lock(const std::function<void()>& on_wait) {
    if (::flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return;
    if (errno == EWOULDBLOCK) on_wait();
    while (::flock(descriptor_, LOCK_EX) != 0) {
      if (errno != EINTR) check(-1);
    }
  }

  bool is_deleted() const {
    struct stat status{};
    return ::fstat(descriptor_, &status) == 0 && status.st_nlink == 0;
  }

 private:
  void check(ssize_t result) const {
    if (result >= 0) return;
    const int code = errno;
    const bool full = code == ENOSPC || code == EDQUOT || code == EFBIG;
    fail(ErrorKind::io, "cannot write {}: {}{}", printable(path_.string()),
         std::generic_category().message(code),
         full ? "; free some space or set HF_HOME to another disk, and try again" : "");
  }

  fs::path path_;
  int descriptor_;
};

// Python's filelock may delete the file as it lets go, and a lock on a deleted file excludes nobody.
std::unique_ptr<WritableFile> acquire_lock(const fs::path& path, const std::function<void()>& on_wait) {
  while (true) {
    auto file = std::make_unique<WritableFile>(path);
    file->lock(on_wait);
    if (!file->is_deleted()) return file;
  }
}

void add_file(EtagCheck& check, const fs::path& path, int64_t size) {
  const InputFile file(path);
  std::string buffer;
  for (int64_t offset = 0; offset < size; offset += kRehashBytes) {
    buffer.resize(std::min(kRehashBytes, size - offset));
    file.read(offset, std::as_writable_bytes(std::span(buffer)));
    check.add(buffer);
  }
}

// Brings the file at `path` to its full size, and returns the etag that its content has.
std::string complete_partial(Remote& remote, const RemoteFile& file, const fs::path& path,
                             const std::function<void(const Progress&)>& on_progress) {
  WritableFile output(path);
  int64_t received = size_of(path);
  EtagCheck check(file.etag, file.size);
  const auto report = [&] { on_progress({.file = file.name, .received = received, .size = file.size}); };
  const auto append = [&](int64_t offset, std::string_view bytes) {
    if (offset != received) {  // the server started over
      output.clear();
      check = EtagCheck(file.etag, file.size);
    }
    output.write(offset, bytes);
    check.add(bytes);
    received = offset + std::ssize(bytes);
    report();
  };
  report();
  add_file(check, path, received);
  with_retries(
      "download " + file.name,
      [&] {
        if (received < file.size) remote.read(file, received, append);
      },
      [&] { return received; });
  output.sync();
  return check.finish();
}

}  // namespace

int64_t missing_bytes(const CachedRepository& cache, const RemoteFile& file) {
  if (size_of(cache.blob(file.etag)) == file.size) return 0;
  return file.size - std::clamp<int64_t>(size_of(cache.partial_blob(file.etag)), 0, file.size);
}

void download_blob(Remote& remote, const CachedRepository& cache, const RemoteFile& file,
                   const std::function<void(const Progress&)>& on_progress) {
  const fs::path blob = cache.blob(file.etag);
  const fs::path partial = cache.partial_blob(file.etag);
  if (size_of(blob) == file.size) return;
  const auto lock = acquire_lock(
      cache.lock(file.etag), [&] { on_progress({.file = file.name, .size = file.size, .waiting = true}); });
  if (size_of(blob) == file.size) return;

  if (size_of(partial) > file.size) fs::remove(partial);
  const bool resumed = size_of(partial) > 0;
  std::string etag = complete_partial(remote, file, partial, on_progress);
  if (etag != file.etag && resumed) {  // the fault may lie in what an earlier run left
    fs::remove(partial);
    etag = complete_partial(remote, file, partial, on_progress);
  }
  if (etag != file.etag) {
    fs::remove(partial);
    fail(ErrorKind::network, "{} arrived with the hash {}; expected {}; it was discarded, so try again",
         file.name, etag, file.etag);
  }
  fs::rename(partial, blob);
}

}  // namespace scoria::hub
