#include "engine/stored_prefixes.h"

#include "base/error.h"
#include "base/log.h"
#include "engine/sequence_memory.h"

namespace scoria::engine {
namespace {

// File systems keep times no coarser than this, so a later write to a file this old changes its stamp.
constexpr std::chrono::seconds kSettlingTime{2};

disk::RecordId digest_id(const FileStamp& stamp) {
  static_assert(std::has_unique_object_representations_v<FileStamp>);
  return crypto::Hasher().add_field("file digest 1").add(std::as_bytes(std::span(&stamp, 1))).finish();
}

}  // namespace

HashedCheckpoint StoredPrefixes::identify(const std::filesystem::path& model, const HashOptions& options) {
  HashedCheckpoint checkpoint =
      identify_checkpoint(model, options, [&](const InputFile& file, const auto& compute) {
        const disk::RecordId& id = digests_.emplace_back(digest_id(file.stamp()));
        crypto::Digest digest{};
        if (store_.read(id, digest)) return digest;
        const disk::UseTime start = std::chrono::system_clock::now();
        digest = compute();
        const disk::UseTime changed{std::chrono::nanoseconds(file.stamp().changed)};
        if (changed < start - kSettlingTime && !file.has_changed()) {
          crypto::Digest copy = digest;
          store_.write(id, copy, start);
        }
        return digest;
      });
  watched_ = checkpoint.folder.pinned().value_or(Folder::Files());
  return checkpoint;
}

void StoredPrefixes::bind(const std::string& model_hash, const std::string& numerics,
                          const MemoryEstimate& sizes, const SchedulerOptions& scheduling) {
  sizes_ = sizes;
  scheduling_ = scheduling;
  // Pages that were made without regard to roles must not reach an engine that regards them. The sizes
  // tell whether a draft head keeps its KV in them too.
  root_ = crypto::Hasher()
              .add_field("prefix")
              .add_field(model_hash)
              .add_field(numerics)
              .add_number(scheduling.ignore_roles ? 1 : 0)
              .add_number(sizes.page_bytes)
              .add_number(sizes.window_page_bytes)
              .add_number(sizes.state_bytes)
              .finish();
}

int64_t StoredPrefixes::snapshot_bytes(int pages) const {
  return snapshot_window_pages(pages, scheduling_.window) * sizes_.window_page_bytes + sizes_.state_bytes;
}

StoredPrefixes::Chain StoredPrefixes::chain_of(const Prefix& prefix) const {
  Chain chain;
  for (int index = 0; index < prefix.full_pages(); ++index) {
    const state::PageKey key = prefix.key(index, kNoPage, scheduling_.ignore_roles);
    crypto::Hasher hasher;
    hasher.add_field("page")
        .add(index == 0 ? root_ : chain.back())
        .add_field(key.scope)
        .add_number(key.prompt_tokens)
        .add(std::as_bytes(std::span(key.tokens)));
    for (const state::ImageKey& image : key.images) hasher.add_number(image.row).add(image.digest);
    chain.push_back(hasher.finish());
  }
  return chain;
}

disk::RecordId StoredPrefixes::snapshot_id(const disk::RecordId& last_page) {
  return crypto::Hasher().add_field("snapshot").add(last_page).finish();
}

int StoredPrefixes::stored_pages(const Task& task) const {
  if (task.score_prompt || !is_model_unchanged()) return 0;
  // The last row must give logits.
  const auto length = static_cast<int>(task.tokens.size());
  const Chain chain =
      chain_of({std::span(task.tokens).first(length - 1), length, task.cache_scope, task.images});
  int pages = 0;
  while (pages < chain.size() && (page_bytes() == 0 || store_.contains(chain[pages]))) ++pages;
  while (needs_snapshots() && pages > 0 && !store_.contains(snapshot_id(chain[pages - 1]))) --pages;
  return resumable_row(task.images, pages * kPageTokens) / kPageTokens;
}

bool StoredPrefixes::is_model_unchanged() const {
  for (const auto& [name, file] : watched_) {
    if (file->has_changed() && !has_model_changed_.exchange(true)) {
      warn(formatted("{} has changed, so the disk cache is off until the model is loaded again",
                     printable(file->path().string())));
    }
  }
  return !has_model_changed_;
}

void StoredPrefixes::touch_digests(disk::UseTime now) const {
  for (const disk::RecordId& id : digests_) store_.touch(id, now);
}

}  // namespace scoria::engine
