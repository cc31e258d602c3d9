#include "engine/disk_cache.h"

#include <algorithm>
#include <ranges>

#include "base/error.h"
#include "base/log.h"

namespace scoria::engine {
namespace {

// While the disk is this far behind, more are not saved.
constexpr size_t kMaxWaitingSaves = 256;

// Host memory for what came from a prompt.
template <typename Item>
struct Wiped {
  std::vector<Item> items;

  explicit Wiped(std::vector<Item> content) : items(std::move(content)) {}
  ~Wiped() { crypto::wipe(std::as_writable_bytes(std::span(items))); }
  Wiped(const Wiped&) = delete;
  Wiped& operator=(const Wiped&) = delete;
};

// Records of one size, side by side.
class Batch {
 public:
  Batch(int64_t records, int64_t record_bytes)
      : record_bytes_(record_bytes), bytes_(std::vector<std::byte>(records * record_bytes)) {}

  std::span<std::byte> operator[](int64_t index) { return from(index).first(record_bytes_); }
  std::span<std::byte> from(int64_t index) { return std::span(bytes_.items).subspan(index * record_bytes_); }

 private:
  int64_t record_bytes_;
  Wiped<std::byte> bytes_;
};

Holdings holdings_of(const state::Snapshot& snapshot) {
  return {.window_pages = snapshot.window_pages,
          .states = {&snapshot.state, snapshot.state == kNoState ? 0U : 1U}};
}

// Later pages count as older, so that a prefix is evicted from its end, and never to make room for more of
// it.
disk::UseTime use_time(disk::UseTime now, int page_index) {
  return now - std::chrono::nanoseconds(100) * page_index;
}

// Returns whether it went well. The engine itself reports a failure of the device.
template <typename Action>
bool attempt(const Action& action) {
  try {
    action();
    return true;
  } catch (const std::exception& failure) {
    const auto* error = dynamic_cast<const Error*>(&failure);
    if (error == nullptr || error->kind() != ErrorKind::device) {
      warn(formatted("the disk cache skipped a prompt: {}", failure.what()));
    }
    return false;
  }
}

}  // namespace

class DiskCache::OwnedPrefix {
 public:
  explicit OwnedPrefix(const Sequence& sequence)
      : tokens_({sequence.tokens.begin(), sequence.tokens.end()}),
        prompt_length_(sequence.prompt_length),
        scope_(sequence.cache_scope),
        images_(sequence.images) {}

  Prefix view() const { return {tokens_.items, prompt_length_, scope_, images_}; }

 private:
  Wiped<int32_t> tokens_;
  int prompt_length_;
  std::string scope_;
  std::vector<PromptImage> images_;
};

struct DiskCache::Restore {
  explicit Restore(const Sequence& sequence)
      : id(sequence.id),
        prefix(sequence),
        next(static_cast<int>(sequence.restored.size())),
        end(sequence.stored_pages) {}

  SequenceId id;
  OwnedPrefix prefix;
  int next;  // the first page that the sequence lacks
  int end;
  StoredPrefixes::Chain chain;
};

void DiskCache::finish() {
  reader_.finish();
  writer_.finish();
}

int DiskCache::batch_pages() const {
  return static_cast<int>(std::max<int64_t>(kBatchBytes / std::max<int64_t>(stored_.page_bytes(), 1), 1));
}

bool DiskCache::read_record(const disk::RecordId& id, std::span<std::byte> content) {
  if (!content.empty() && !stored_.store().read(id, content)) return false;
  read_bytes_ += std::ssize(content);
  return true;
}

bool DiskCache::write_record(const disk::RecordId& id, std::span<std::byte> content, disk::UseTime used) {
  if (!stored_.is_model_unchanged() || !stored_.store().write(id, content, used)) return false;
  written_bytes_ += std::ssize(content);
  return true;
}

// Restores take turns, a batch each.
void DiskCache::restore(const Sequence& sequence) {
  reader_.add([this, job = std::make_shared<Restore>(sequence)] {
    bool has_more = false;
    const bool went_well = attempt([&] {
      if (job->chain.empty()) job->chain = stored_.chain_of(job->prefix.view());
      if (job->next == job->end && stored_.needs_snapshots()) return restore_snapshot(*job);
      has_more = restore_pages(*job);
    });
    if (!went_well)
      attempt([&] { host_.between_steps([&](Scheduler& scheduler) { scheduler.end_restore(job->id); }); });
    return has_more;
  });
}

// Returns whether the restore goes on.
bool DiskCache::restore_pages(Restore& job) {
  const int first = job.next;
  const int wanted = std::min(job.end - first, batch_pages());
  Batch batch(wanted, stored_.page_bytes());
  int end = first;
  while (end < first + wanted && read_record(job.chain[end], batch[end - first])) ++end;

  bool goes_on = false;
  host_.between_steps([&](Scheduler& scheduler) {
    const std::optional<int> held = scheduler.restored_pages(job.id);
    if (!held) return;
    // Meanwhile others may have cached some of these, or a preemption have cost it earlier ones.
    job.next = *held;
    if (first <= *held && *held < end) {
      const std::vector<int32_t> pages = scheduler.restore_pages(job.id, end - *held);
      host_.write({.pages = pages}, batch.from(*held - first));
      job.next += static_cast<int>(pages.size());
    }
    const bool is_cut_short = first <= job.next && job.next < first + wanted;
    goes_on = !is_cut_short && (job.next < job.end || stored_.needs_snapshots());
    if (!goes_on) scheduler.end_restore(job.id);
  });
  return goes_on;
}

void DiskCache::restore_snapshot(const Restore& job) {
  Batch batch(1, stored_.snapshot_bytes(job.end));
  const bool is_read = read_record(StoredPrefixes::snapshot_id(job.chain[job.end - 1]), batch[0]);
  host_.between_steps([&](Scheduler& scheduler) {
    if (const auto snapshot = is_read ? scheduler.restore_snapshot(job.id) : std::nullopt) {
      host_.write(holdings_of(*snapshot), batch[0]);
    }
    scheduler.end_restore(job.id);
  });
}

void DiskCache::save(const Sequence& sequence) {
  if (sequence.furthest < kPageTokens || writer_.waiting() >= kMaxWaitingSaves) return;
  writer_.add([this, prefix = std::make_shared<const OwnedPrefix>(sequence)] {
    attempt([&] { save_prefix(prefix->view()); });
    return false;
  });
}

// It holds nothing between batches, so each copy finds its pages afresh.
void DiskCache::save_prefix(const Prefix& prefix) {
  CachedPrefix cached;
  host_.between_steps([&](Scheduler& scheduler) { cached = scheduler.find_cached(prefix); });
  const StoredPrefixes::Chain chain = stored_.chain_of(prefix);
  const disk::UseTime now = std::chrono::system_clock::now();
  stored_.touch_digests(now);
  std::vector<int> missing;
  for (int index = 0; index < cached.pages.size() && stored_.page_bytes() > 0; ++index) {
    if (!stored_.store().touch(chain[index], use_time(now, index))) missing.push_back(index);
  }
  // Memory keeps these for a shorter time than pages.
  for (const int pages : std::views::keys(cached.snapshots) | std::views::reverse) {
    const disk::RecordId id = StoredPrefixes::snapshot_id(chain[pages - 1]);
    if (!stored_.store().touch(id, use_time(now, pages)))
      save_snapshot(prefix, pages, id, use_time(now, pages));
  }
  for (std::span<const int> rest = missing; !rest.empty();) {
    const size_t count = std::min<size_t>(rest.size(), batch_pages());
    if (!save_pages(prefix, chain, rest.first(count), now)) return;
    rest = rest.subspan(count);
  }
}

void DiskCache::save_snapshot(const Prefix& prefix, int pages, const disk::RecordId& id, disk::UseTime used) {
  Batch batch(1, stored_.snapshot_bytes(pages));
  bool is_copied = false;
  host_.between_steps([&](Scheduler& scheduler) {
    const CachedPrefix cached = scheduler.find_cached(prefix);
    is_copied = cached.snapshots.contains(pages);
    if (is_copied) host_.read(holdings_of(cached.snapshots.at(pages)), batch[0]);
  });
  if (is_copied) write_record(id, batch[0], used);
}

// Returns whether it saved them all.
bool DiskCache::save_pages(const Prefix& prefix, const StoredPrefixes::Chain& chain,
                           std::span<const int> indices, disk::UseTime now) {
  Batch batch(std::ssize(indices), stored_.page_bytes());
  std::vector<int32_t> pages;
  host_.between_steps([&](Scheduler& scheduler) {
    const CachedPrefix cached = scheduler.find_cached(prefix);
    for (const int index : indices) {
      if (index < cached.pages.size()) pages.push_back(cached.pages[index]);
    }
    host_.read({.pages = pages}, batch.from(0));
  });
  for (int i = 0; i < pages.size(); ++i) {
    if (!write_record(chain[indices[i]], batch[i], use_time(now, indices[i]))) return false;
  }
  return pages.size() == indices.size();
}

}  // namespace scoria::engine
