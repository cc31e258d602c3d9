#include "state/disk/record_store.h"

#include <gtest/gtest.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <algorithm>
#include <csignal>
#include <set>
#include <thread>

#include "base/file.h"
#include "support/errors.h"
#include "support/fuzz.h"
#include "support/temporary_folder.h"

namespace scoria::disk {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using namespace testing;

constexpr int64_t kBlock = 4096;

RecordId id_of(int number) {
  return crypto::Hasher().add_number(number).finish();
}

std::string content_of(int number) {
  return formatted("the state of prompt {:30}", number);
}

// Record N was last used N seconds into 1970.
bool put(const RecordStore& store, int number) {
  std::string content = content_of(number);
  return store.write(id_of(number), std::as_writable_bytes(std::span(content)), UseTime(number * 1s));
}

// A hit must have the right content.
bool get(const RecordStore& store, int number) {
  std::string content(content_of(number).size(), '?');
  const bool is_hit = store.read(id_of(number), std::as_writable_bytes(std::span(content)));
  EXPECT_EQ(content == content_of(number), is_hit);
  return is_hit;
}

class Records : public ::testing::Test {
 protected:
  std::set<fs::path> files() const {
    std::set<fs::path> paths;
    for (const fs::path& path : fs::directory_iterator(inner)) {
      if (path.extension() == ".kv") paths.insert(path);
    }
    return paths;
  }

  RecordStore with_key(std::string_view content) {
    write_file_atomically(temporary.path() / "key", content);
    return RecordStore({.folder = options.folder, .key_file = temporary.path() / "key"});
  }

  TemporaryFolder temporary;
  DiskCacheOptions options{.folder = temporary.path() / "a" / "cache"};
  fs::path inner = options.folder / "scoria-cache";
};

TEST_F(Records, ArePrivateAndOutliveTheirStore) {
  ASSERT_TRUE(put(RecordStore(options), 1));
  EXPECT_EQ(fs::status(options.folder).permissions(), fs::perms::owner_all);
  fs::permissions(inner, fs::perms::all);
  const RecordStore store(options);
  EXPECT_TRUE(store.contains(id_of(1)) && get(store, 1));
  EXPECT_FALSE(store.contains(id_of(2)) || get(store, 2) || store.touch(id_of(2), {}));
  EXPECT_EQ(fs::status(inner).permissions(), fs::perms::owner_all);
  for (const auto& file : fs::directory_iterator(inner)) {
    EXPECT_EQ(file.status().permissions(), fs::perms::owner_read | fs::perms::owner_write);
  }
}

TEST_F(Records, EveryFlippedBitAndEveryOtherLengthIsAMiss) {
  const RecordStore store(options);
  put(store, 1);
  const fs::path path = *files().begin();
  const std::string whole = read_file(path, kBlock);
  const auto is_hit = [&](std::string_view content) {
    write_file_atomically(path, content);
    const bool hit = get(store, 1);
    EXPECT_EQ(fs::exists(path), hit);
    return hit;
  };
  for (size_t at = 0; at < whole.size(); ++at) {
    EXPECT_FALSE(is_hit(whole.substr(0, at))) << at;
    for (int bit = 0; bit < 8; ++bit) {
      std::string flipped = whole;
      flipped[at] = static_cast<char>(flipped[at] ^ 1 << bit);
      EXPECT_FALSE(is_hit(flipped)) << at;
    }
  }
  EXPECT_FALSE(is_hit(whole + '\0'));
  EXPECT_TRUE(is_hit(whole));
}

TEST_F(Records, FuzzedAndForeignFilesAreMisses) {
  const RecordStore store(options);
  put(store, 1);
  const fs::path path = *files().begin();
  const std::string whole = read_file(path, kBlock);
  put(store, 2);
  std::vector<std::string> samples;
  for (const fs::path& file : files()) samples.push_back(read_file(file, kBlock));
  std::mt19937 random(1);
  for (int round = 0; round < fuzz_rounds(1000); ++round) {
    const std::string content = round < 2 ? samples[round] : mutate(samples, random);
    write_file_atomically(path, content);
    ASSERT_EQ(get(store, 1), content == whole) << round;
    write_file_atomically(inner / "usage", content.substr(0, random() % 12));
    ASSERT_TRUE(put(store, 2));
  }
  fs::remove(path);
  ASSERT_EQ(::mkfifo(path.c_str(), 0600), 0);
  EXPECT_FALSE(get(store, 1));
}

TEST_F(Records, AKeyHidesContentAndNames) {
  const std::string key(32, 'k');
  put(with_key(key), 1);
  EXPECT_EQ(read_file(*files().begin(), kBlock).find("state"), std::string::npos);
  EXPECT_FALSE(RecordStore(options).contains(id_of(1)));
  EXPECT_FALSE(with_key(key + "2").contains(id_of(1)));
  EXPECT_TRUE(get(with_key("\xEF\xBB\xBF" + key + " \r\n\r\n"), 1));

  // Nor does the file open under the name that another key would give it.
  const fs::path keyed = *files().begin();
  fs::rename(keyed, temporary.path() / "aside");
  put(with_key(key + "2"), 1);
  fs::rename(temporary.path() / "aside", *files().begin());
  EXPECT_FALSE(get(with_key(key + "2"), 1));

  EXPECT_TRUE(put(with_key('\1' + std::string(31, '\n')), 1));
  EXPECT_TRUE(
      fails_with(ErrorKind::invalid_argument, "secret of 31 bytes", [&] { with_key(key.substr(1) + '\n'); }));
  EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "secret of 0 bytes", [&] { with_key("\n"); }));
}

TEST_F(Records, TheLeastRecentlyUsedGoFirstAndOnlyOurs) {
  options.budget_bytes = 4 * kBlock;  // three records and the ledger
  const RecordStore store(options);
  const fs::path others[] = {inner / "notes.kv", inner / "x.tmp",
                             options.folder / (std::string(64, 'a') + ".kv")};
  for (const fs::path& other : others) {
    write_file_atomically(other, "mine");
    fs::last_write_time(other, fs::last_write_time(other) - 24h * 365 * 100);
  }
  for (const int number : {2, 3, 4}) EXPECT_TRUE(put(store, number));
  EXPECT_FALSE(put(store, 1));
  EXPECT_TRUE(store.touch(id_of(2), UseTime(9s)));
  EXPECT_TRUE(put(store, 5));
  EXPECT_TRUE(get(store, 2) && get(store, 5) && !get(store, 3));

  write_file_atomically(inner / "incoming.tmp", "torn");
  options.budget_bytes = 2 * kBlock;
  const RecordStore smaller(options);
  EXPECT_TRUE(get(smaller, 2) && !get(smaller, 5));
  EXPECT_FALSE(fs::exists(inner / "incoming.tmp"));
  for (const fs::path& other : others) EXPECT_TRUE(fs::exists(other)) << other;
}

TEST_F(Records, StoresShareOneBudget) {
  options.budget_bytes = 21 * kBlock;
  std::vector<std::jthread> writers(3);
  for (int writer = 0; writer < 3; ++writer) {
    writers[writer] = std::jthread([&, writer] {
      const RecordStore store(options);
      for (int number = 1 + writer; number <= 150; number += 3) {
        put(store, number);
        get(store, number - 1);
      }
    });
  }
  writers.clear();
  EXPECT_TRUE(files().size() >= 18 && files().size() <= 20) << files().size();
  EXPECT_TRUE(get(RecordStore(options), 150));
}

TEST_F(Records, TroubleWithTheFolderWarnsOnce) {
  const RecordStore store(options);
  std::vector<std::byte> large(1 << 20);
  rlimit before{};
  ::getrlimit(RLIMIT_FSIZE, &before);
  const rlimit full{kBlock, before.rlim_max};
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  ::testing::internal::CaptureStderr();
  ::setrlimit(RLIMIT_FSIZE, &full);
  const bool has_written = store.write(id_of(1), large, {}) || store.write(id_of(2), large, {});
  ::setrlimit(RLIMIT_FSIZE, &before);
  std::ignore = std::signal(SIGXFSZ, handler);
  EXPECT_EQ(std::ranges::count(::testing::internal::GetCapturedStderr(), '\n'), 1);
  EXPECT_FALSE(has_written || fs::exists(inner / "incoming.tmp"));

  fs::remove_all(options.folder);
  EXPECT_TRUE(put(store, 1) && get(store, 1));

  fs::rename(inner, temporary.path() / "elsewhere");
  fs::create_directory_symlink(temporary.path() / "elsewhere", inner);
  EXPECT_FALSE(get(store, 1) || put(store, 2));
}

}  // namespace
}  // namespace scoria::disk
