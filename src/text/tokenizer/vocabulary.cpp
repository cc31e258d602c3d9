#include "text/tokenizer/vocabulary.h"

#include <bit>
#include <functional>

#include "base/error.h"

namespace scoria::tokenization {
namespace {

uint64_t hash_of(std::string_view text) {
  return std::hash<std::string_view>{}(text);
}

}  // namespace

void TokenStrings::set(int32_t id, std::string_view text) {
  if (id >= size()) extents_.resize(id + 1);
  extents_[id] = {.begin = static_cast<uint32_t>(bytes_.size()), .size = static_cast<int32_t>(text.size())};
  bytes_ += text;
}

Vocabulary::Vocabulary(std::span<const VocabularyEntry> entries)
    : slots_(std::bit_ceil(entries.size() * 3 / 2 + 1)), count_(static_cast<int32_t>(entries.size())) {
  for (const auto& [text, id] : entries) {
    if (texts_.contains(id)) {
      fail(ErrorKind::invalid_model, "the vocabulary gives id {} to both {} and {}", id,
           printable(texts_[id]), printable(text));
    }
    const uint64_t hash = hash_of(text);
    Slot& slot = slots_[position(text, hash)];
    if (slot.id != kNoToken) fail(ErrorKind::invalid_model, "the vocabulary lists {} twice", printable(text));
    slot = {.tag = static_cast<uint32_t>(hash >> 32), .id = id};
    texts_.set(id, text);
  }
}

int32_t Vocabulary::find(std::string_view text) const {
  return slots_[position(text, hash_of(text))].id;
}

std::vector<int32_t> Vocabulary::find_each(std::span<const std::string_view> texts) const {
  const size_t mask = slots_.size() - 1;
  std::vector<uint64_t> hashes(texts.size());
  for (size_t i = 0; i < texts.size(); ++i) {
    hashes[i] = hash_of(texts[i]);
    __builtin_prefetch(&slots_[hashes[i] & mask]);
  }
  for (const uint64_t hash : hashes) __builtin_prefetch(texts_[slots_[hash & mask].id].data());
  std::vector<int32_t> ids(texts.size());
  for (size_t i = 0; i < texts.size(); ++i) ids[i] = slots_[position(texts[i], hashes[i])].id;
  return ids;
}

size_t Vocabulary::position(std::string_view text, uint64_t hash) const {
  const size_t mask = slots_.size() - 1;
  for (size_t at = hash & mask;; at = (at + 1) & mask) {
    const Slot& slot = slots_[at];
    if (slot.id == kNoToken || (slot.tag == hash >> 32 && texts_[slot.id] == text)) return at;
  }
}

}  // namespace scoria::tokenization
