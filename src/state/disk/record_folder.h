// The disk cache's files and their budget. Any number of threads and processes may share them.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <span>
#include <string>

#include "crypto/digest.h"

namespace scoria::disk {

// When a file was last of use. The earliest is evicted first.
using UseTime = std::chrono::time_point<std::chrono::system_clock, std::chrono::nanoseconds>;

// Nothing here throws: trouble is a warning, once, and then a miss or a file that is not written.
class RecordFolder {
 public:
  using Name = crypto::Digest;

  // Works in a private folder of its own inside `parent`, and brings that within the budget.
  RecordFolder(const std::filesystem::path& parent, int64_t budget_bytes);

  bool contains(const Name& name) const;
  // Returns whether the file is there.
  bool touch(const Name& name, UseTime used) const;
  void remove(const Name& name) const;

  enum class Found : uint8_t { nothing, wrong_size, all };
  Found read(const Name& name, std::span<std::byte> header, std::span<std::byte> content) const;

  // Makes room only at the expense of files that were used before `used`. Returns whether it wrote.
  bool write(const Name& name, crypto::Bytes header, crypto::Bytes content, UseTime used) const;

 private:
  void complain(const std::exception& error) const;

  std::filesystem::path path_;
  int64_t budget_bytes_;
  mutable std::atomic<bool> has_warned_ = false;
};

}  // namespace scoria::disk
