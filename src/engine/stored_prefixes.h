// Which records on disk hold one engine's pages and snapshots. docs/disk-cache.md says what names them.
#pragma once

#include <atomic>
#include <vector>

#include "backend/backend.h"
#include "checkpoint/model_hash.h"
#include "engine/prefix.h"
#include "engine/sequence.h"
#include "scoria/engine.h"
#include "state/disk/record_store.h"

namespace scoria::engine {

// Many threads may use it, once it is bound.
class StoredPrefixes {
 public:
  using Chain = std::vector<disk::RecordId>;  // by page

  explicit StoredPrefixes(const DiskCacheOptions& options) : store_(options) {}

  // Hashes only the files that have changed since the store last saw them.
  HashedCheckpoint identify(const std::filesystem::path& model, const HashOptions& options);
  void bind(const std::string& model_hash, const std::string& numerics, const MemoryEstimate& sizes,
            const SchedulerOptions& scheduling);

  const disk::RecordStore& store() const { return store_; }
  int64_t page_bytes() const { return sizes_.page_bytes; }
  bool needs_snapshots() const { return scheduling_.window > 0 || scheduling_.capacity.states > 0; }
  // Of the one after that many pages.
  int64_t snapshot_bytes(int pages) const;

  Chain chain_of(const Prefix& prefix) const;
  static disk::RecordId snapshot_id(const disk::RecordId& last_page);

  // How many leading pages of a prompt the disk could let it skip.
  int stored_pages(const Task& task) const;

  // False for good once the checkpoint's files may differ from those that were identified.
  bool is_model_unchanged() const;
  // Keeps what identify() remembers from being evicted.
  void touch_digests(disk::UseTime now) const;

 private:
  disk::RecordStore store_;
  Folder::Files watched_;
  std::vector<disk::RecordId> digests_;
  mutable std::atomic<bool> has_model_changed_ = false;

  disk::RecordId root_{};
  MemoryEstimate sizes_;
  SchedulerOptions scheduling_;
};

}  // namespace scoria::engine
