#include "state/disk/record_folder.h"

#include <dirent.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/integers.h"
#include "base/log.h"

namespace scoria::disk {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr const char* kFolderName = "scoria-cache";
constexpr std::string_view kSuffix = ".kv";
// Locked by whoever changes the folder. It holds a count of the folder's bytes that is never too low.
constexpr const char* kLedgerName = "usage";
// Only the holder of the lock writes, so one that the next holder finds is stale.
constexpr const char* kTemporaryName = "incoming.tmp";

constexpr int64_t kBlockBytes = 4096;
constexpr auto kLockPatience = 5s;
// A sweep lists every file, so it frees this share of the budget more than it must.
constexpr int kSlackShare = 16;

[[noreturn]] void fail_to(const char* action) {
  throw std::system_error(errno, std::generic_category(), action);
}

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  ~Descriptor() {
    if (number_ >= 0) ::close(number_);
  }

  int operator*() const { return number_; }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_;
};

// O_NONBLOCK keeps a named pipe from blocking the open.
Descriptor open_in(const Descriptor& folder, const char* name, int flags) {
  return Descriptor(::openat(*folder, name, flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, S_IRUSR | S_IWUSR));
}

// Afresh for each use, because the user may delete the folder at any time. One that another user could have
// filled does not open.
Descriptor open_folder(const fs::path& path) {
  Descriptor folder(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC | O_NOFOLLOW));
  struct stat status{};
  if (!folder || ::fstat(*folder, &status) != 0) return folder;
  if (status.st_uid == ::geteuid() &&
      ((status.st_mode & (S_IRWXG | S_IRWXO)) == 0 || ::fchmod(*folder, status.st_mode & S_IRWXU) == 0)) {
    return folder;
  }
  errno = EPERM;
  return Descriptor(-1);
}

void make_folders(const fs::path& path) {
  if (::mkdir(path.c_str(), S_IRWXU) == 0 || errno == EEXIST) return;
  if (errno != ENOENT || !path.has_parent_path()) fail_to("making it");
  make_folders(path.parent_path());
  if (::mkdir(path.c_str(), S_IRWXU) != 0 && errno != EEXIST) fail_to("making it");
}

std::string file_name(const RecordFolder::Name& name) {
  return crypto::to_hex(name).append(kSuffix);
}

bool is_ours(std::string_view name) {
  constexpr size_t kDigits = 2 * sizeof(RecordFolder::Name);
  return name.find_first_not_of("0123456789abcdef") == kDigits && name.substr(kDigits) == kSuffix;
}

// As the times of access and of modification.
std::array<timespec, 2> times_of(UseTime used) {
  const auto seconds = std::chrono::floor<std::chrono::seconds>(used);
  const timespec time{seconds.time_since_epoch().count(), (used - seconds).count()};
  return {time, time};
}

// Repeats `move`, which is read or write, until all of `bytes` have moved.
template <typename Byte, typename Move>
bool move_all(const Descriptor& file, std::span<Byte> bytes, Move move) {
  while (!bytes.empty()) {
    const ssize_t count = move(*file, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    bytes = bytes.subspan(count);
  }
  return true;
}

// The right to change the folder, which ends with the process at the latest.
class LockedFolder {
 public:
  explicit LockedFolder(const fs::path& path) : folder_(make_and_open(path)), ledger_(lock(folder_)) {
    ::unlinkat(*folder_, kTemporaryName, 0);
  }

  // Returns whether there is room for `bytes` more, and if so counts them.
  bool reserve(int64_t bytes, int64_t budget, UseTime used) const {
    int64_t usage = 0;
    if (::pread(*ledger_, &usage, sizeof(usage), 0) != sizeof(usage) || usage < kBlockBytes ||
        usage > budget - bytes) {
      usage = sweep(budget - bytes, budget / kSlackShare, used);
    }
    const bool fits = usage <= budget - bytes;
    record(fits ? usage + bytes : usage);
    return fits;
  }

  // Counts the files, and if they pass `limit` evicts those used before `used`. Returns the bytes that
  // remain.
  int64_t sweep(int64_t limit, int64_t slack, UseTime used) const {
    std::vector<File> files = list();
    int64_t usage = kBlockBytes;  // the ledger
    for (const File& file : files) usage += file.bytes;
    if (usage <= limit) return usage;
    std::ranges::sort(files, {}, &File::used);
    for (const File& file : files) {
      if (usage <= limit - slack || file.used >= used) break;
      if (::unlinkat(*folder_, file.name.c_str(), 0) == 0 || errno == ENOENT) usage -= file.bytes;
    }
    return usage;
  }

  void record(int64_t usage) const {
    if (::pwrite(*ledger_, &usage, sizeof(usage), 0) != sizeof(usage)) fail_to("writing");
  }

  // There is no fsync: what a power cut tears fails its check.
  void publish(const std::string& name, crypto::Bytes header, crypto::Bytes content, UseTime used) const {
    const Descriptor file = open_in(folder_, kTemporaryName, O_WRONLY | O_CREAT | O_EXCL);
    if (file && move_all(file, header, ::write) && move_all(file, content, ::write) &&
        ::futimens(*file, times_of(used).data()) == 0 &&
        ::renameat(*folder_, kTemporaryName, *folder_, name.c_str()) == 0) {
      return;
    }
    const int cause = errno;
    ::unlinkat(*folder_, kTemporaryName, 0);
    errno = cause;
    fail_to("writing");
  }

 private:
  struct File {
    std::string name;
    int64_t bytes;
    UseTime used;
  };

  static Descriptor make_and_open(const fs::path& path) {
    make_folders(path);
    Descriptor folder = open_folder(path);
    if (!folder) fail_to("opening it as this user's own folder");
    return folder;
  }

  // It does not block, so that a process that was stopped while writing cannot hang the others.
  static Descriptor lock(const Descriptor& folder) {
    Descriptor ledger = open_in(folder, kLedgerName, O_RDWR | O_CREAT);
    if (!ledger) fail_to("writing");
    const auto deadline = std::chrono::steady_clock::now() + kLockPatience;
    while (::flock(*ledger, LOCK_EX | LOCK_NB) != 0) {
      if (errno != EWOULDBLOCK || std::chrono::steady_clock::now() > deadline) fail_to("locking it");
      std::this_thread::sleep_for(1ms);
    }
    return ledger;
  }

  std::vector<File> list() const {
    const auto close = [](DIR* listing) { ::closedir(listing); };
    const std::unique_ptr<DIR, decltype(close)> listing(
        ::fdopendir(::openat(*folder_, ".", O_RDONLY | O_CLOEXEC)));
    if (!listing) fail_to("listing it");
    // A time to come means that the clock was set back, and must not keep a file for ever.
    const time_t latest = std::chrono::system_clock::to_time_t(std::chrono::system_clock::now() + 1min);
    std::vector<File> files;
    while (const dirent* entry =
               ::readdir(listing.get())) {  // NOLINT(concurrency-mt-unsafe): its own listing
      struct stat status{};
      if (!is_ours(entry->d_name) || ::fstatat(*folder_, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) != 0 ||
          !S_ISREG(status.st_mode)) {
        continue;
      }
      const auto [seconds, nanoseconds] = status.st_mtim;
      files.push_back({entry->d_name, round_up<int64_t>(status.st_size, kBlockBytes),
                       UseTime(seconds < 0 || seconds > latest ? 0ns : seconds * 1s + nanoseconds * 1ns)});
    }
    return files;
  }

  Descriptor folder_;
  Descriptor ledger_;
};

}  // namespace

RecordFolder::RecordFolder(const fs::path& parent, int64_t budget_bytes)
    : path_(parent / kFolderName), budget_bytes_(budget_bytes) {
  try {
    const LockedFolder folder(path_);
    folder.record(folder.sweep(budget_bytes_, 0, UseTime::max()));
  } catch (const std::system_error& error) {
    complain(error);
  }
}

bool RecordFolder::contains(const Name& name) const {
  return ::faccessat(*open_folder(path_), file_name(name).c_str(), F_OK, 0) == 0;
}

bool RecordFolder::touch(const Name& name, UseTime used) const {
  return ::utimensat(*open_folder(path_), file_name(name).c_str(), times_of(used).data(),
                     AT_SYMLINK_NOFOLLOW) == 0;
}

void RecordFolder::remove(const Name& name) const {
  ::unlinkat(*open_folder(path_), file_name(name).c_str(), 0);
}

RecordFolder::Found RecordFolder::read(const Name& name, std::span<std::byte> header,
                                       std::span<std::byte> content) const {
  const Descriptor file = open_in(open_folder(path_), file_name(name).c_str(), O_RDONLY);
  struct stat status{};
  if (!file || ::fstat(*file, &status) != 0) return Found::nothing;
  const bool is_whole = S_ISREG(status.st_mode) && status.st_size == header.size() + content.size() &&
                        move_all(file, header, ::read) && move_all(file, content, ::read);
  return is_whole ? Found::all : Found::wrong_size;
}

bool RecordFolder::write(const Name& name, crypto::Bytes header, crypto::Bytes content, UseTime used) const {
  const int64_t bytes = round_up(std::ssize(header) + std::ssize(content), kBlockBytes);
  if (bytes > budget_bytes_ - kBlockBytes) return false;
  try {
    const LockedFolder folder(path_);
    if (!folder.reserve(bytes, budget_bytes_, used)) return false;
    folder.publish(file_name(name), header, content, used);
    return true;
  } catch (const std::system_error& error) {
    complain(error);
    return false;
  }
}

void RecordFolder::complain(const std::exception& error) const {
  if (has_warned_.exchange(true)) return;
  warn(formatted("nothing is added to the disk cache in {} while this fails: {}", printable(path_.string()),
                 error.what()));
}

}  // namespace scoria::disk
