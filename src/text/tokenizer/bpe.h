// Byte-pair encoding: a word starts as characters, and neighbours merge in the order of the merge table.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/model_tables.h"
#include "text/tokenizer/pair_map.h"
#include "text/tokenizer/vocabulary.h"

namespace scoria::tokenization {

struct BpeOptions {
  std::optional<std::string> unknown_token;  // without one, characters outside the vocabulary are dropped
  bool fuse_unknown = false;
  bool byte_fallback = false;
  bool ignore_merges = false;  // a word that is itself a token becomes that token
};

class Bpe {
 public:
  Bpe(const ModelTables& tables, const BpeOptions& options);

  const Vocabulary& vocabulary() const { return vocabulary_; }

 private:
  friend class WordEncoder;

  struct Merge {
    int32_t rank = INT32_MAX;  // lowest first
    int32_t result = kNoToken;
  };

  void add_merges(std::span<const MergeRule> rules, int32_t first_rank);
  bool may_join(char32_t left, char32_t right) const;

  BpeOptions options_;
  Vocabulary vocabulary_;
  PairMap<Merge> merges_;
  std::vector<int32_t> character_tokens_;  // by code point
  std::array<int32_t, 256> byte_tokens_;   // all kNoToken without byte fallback
  int32_t unknown_ = kNoToken;
  std::vector<bool> seams_;  // hashed pairs of characters that meet where some merge joins two tokens
};

// Appends the tokens of one text's words to `tokens`. Its memory of words lasts for that text alone, so one
// request's speed says nothing of another's content.
class WordEncoder {
 public:
  // `forbidden` is indexed by id, and may be short or empty: no word becomes or merges into those tokens.
  WordEncoder(const Bpe& bpe, const std::vector<bool>& forbidden, size_t text_size,
              std::vector<int32_t>& tokens);

  void encode(std::string_view word);

 private:
  struct KnownFragment {
    uint32_t first_token = 0;  // index in `tokens_`
    uint8_t token_count = 0;
    uint8_t size = 0;
    std::array<char, 26> text{};
  };

  bool allowed(int32_t id) const { return id != kNoToken && (id >= forbidden_.size() || !forbidden_[id]); }
  int32_t character_token(char32_t character) const;
  Bpe::Merge merge_of(int32_t left, int32_t right) const;
  void encode_fragment(std::string_view fragment);
  void split_into_symbols(std::string_view fragment);
  void merge_by_scanning();
  void merge_by_queue();

  const Bpe& bpe_;
  const std::vector<bool>& forbidden_;
  std::vector<int32_t>& tokens_;
  std::vector<KnownFragment> known_;  // direct-mapped
  std::vector<int32_t> symbols_;
};

}  // namespace scoria::tokenization
