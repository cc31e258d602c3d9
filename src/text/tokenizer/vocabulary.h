#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace scoria::tokenization {

inline constexpr int32_t kNoToken = -1;
inline constexpr int32_t kMaxTokens = 1 << 22;

// Strings by token id, in one allocation. Ids may have gaps.
class TokenStrings {
 public:
  void set(int32_t id, std::string_view text);

  int32_t size() const { return static_cast<int32_t>(extents_.size()); }
  bool contains(int32_t id) const { return id >= 0 && id < size() && extents_[id].size >= 0; }
  std::string_view operator[](int32_t id) const {
    return contains(id) ? std::string_view(bytes_.data() + extents_[id].begin, extents_[id].size) : "";
  }

 private:
  struct Extent {
    uint32_t begin = 0;
    int32_t size = -1;
  };

  std::string bytes_;
  std::vector<Extent> extents_;
};

struct VocabularyEntry {
  std::string_view text;
  int32_t id;
};

// Tokens by id and by spelling.
class Vocabulary {
 public:
  // Throws if an id or a spelling occurs twice.
  explicit Vocabulary(std::span<const VocabularyEntry> entries);

  // A token's id, or kNoToken.
  int32_t find(std::string_view text) const;
  // The same for a few hundred texts, and faster: their cache misses overlap.
  std::vector<int32_t> find_each(std::span<const std::string_view> texts) const;
  const TokenStrings& texts() const { return texts_; }
  int32_t count() const { return count_; }

 private:
  struct Slot {
    uint32_t tag = 0;  // part of the hash, which spares most comparisons of text
    int32_t id = kNoToken;
  };

  size_t position(std::string_view text, uint64_t hash) const;

  TokenStrings texts_;
  std::vector<Slot> slots_;
  int32_t count_;
};

}  // namespace scoria::tokenization
