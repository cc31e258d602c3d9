// Moves pages and snapshots between a device and the disk. One thread reads files and one writes them; the
// engine's thread only copies, a batch at a time between steps.
#pragma once

#include <atomic>
#include <functional>
#include <memory>

#include "engine/chore_thread.h"
#include "engine/scheduler.h"
#include "engine/stored_prefixes.h"

namespace scoria::engine {

class DiskCache {
 public:
  // The most that one copy holds, unless a single page or snapshot is larger.
  static constexpr int64_t kBatchBytes = 32 << 20;

  struct Host {
    // Runs an action on the engine's thread with no step in flight, and waits. Throws if the device has
    // failed.
    std::function<void(const std::function<void(Scheduler&)>&)> between_steps;
    // For such an action to call.
    std::function<void(const Holdings&, std::span<std::byte>)> read;
    std::function<void(const Holdings&, std::span<const std::byte>)> write;
  };

  DiskCache(const StoredPrefixes& stored, Host host) : stored_(stored), host_(std::move(host)) {}

  // These two are for the engine's thread, and return at once. A restore that the scheduler has begun:
  void restore(const Sequence& sequence);
  // A sequence that is about to end. What the prefix cache loses before its turn comes is not saved.
  void save(const Sequence& sequence);

  // Waits for all that was asked for. The engine's thread must still be running.
  void finish();

  int64_t read_bytes() const { return read_bytes_; }
  int64_t written_bytes() const { return written_bytes_; }

 private:
  class OwnedPrefix;
  struct Restore;

  int batch_pages() const;
  bool read_record(const disk::RecordId& id, std::span<std::byte> content);
  bool write_record(const disk::RecordId& id, std::span<std::byte> content, disk::UseTime used);

  bool restore_pages(Restore& job);
  void restore_snapshot(const Restore& job);
  void save_prefix(const Prefix& prefix);
  void save_snapshot(const Prefix& prefix, int pages, const disk::RecordId& id, disk::UseTime used);
  bool save_pages(const Prefix& prefix, const StoredPrefixes::Chain& chain, std::span<const int> indices,
                  disk::UseTime now);

  const StoredPrefixes& stored_;
  const Host host_;
  std::atomic<int64_t> read_bytes_ = 0;
  std::atomic<int64_t> written_bytes_ = 0;
  ChoreThread reader_;
  ChoreThread writer_;
};

}  // namespace scoria::engine
