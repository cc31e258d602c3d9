#pragma once

#include <cstdint>
#include <filesystem>
#include <span>
#include <string>
#include <string_view>

namespace scoria::convert {

class OutputFile {
 public:
  explicit OutputFile(std::filesystem::path path);
  ~OutputFile();
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  // Safe to call from several threads.
  void write(int64_t offset, std::span<const std::byte> bytes) const;
  // Waits until the disk has it all. Some file systems report a full disk only now.
  void sync() const;

 private:
  std::filesystem::path path_;
  int descriptor_;
};

// A folder that is filled under another name, and takes its own in one step. If it is destroyed before then
// it is removed, and if the process is killed, the next one with the same target empties and reuses it.
class StagedFolder {
 public:
  // Throws if anything is there.
  static void check_target(const std::filesystem::path& target);

  explicit StagedFolder(const std::filesystem::path& target);
  ~StagedFolder();
  StagedFolder(const StagedFolder&) = delete;
  StagedFolder& operator=(const StagedFolder&) = delete;

  void require_room(int64_t bytes) const;
  OutputFile create(const std::string& name);
  void write(const std::string& name, std::string_view content);
  void commit();

 private:
  std::filesystem::path target_;
  std::filesystem::path staging_;
  int descriptor_ = -1;  // holds the lock
  bool is_committed_ = false;
};

}  // namespace scoria::convert
