#include "text/tokenizer/bpe.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <queue>
#include <utility>

#include "base/error.h"
#include "text/tokenizer/byte_alphabet.h"
#include "text/utf8.h"

namespace scoria::tokenization {
namespace {

constexpr size_t kMergesPerBatch = 64;
constexpr int kSeamBits = 22;
constexpr size_t kMaxUncutWordBytes = 24;
constexpr size_t kMaxScannedSymbols = 48;  // beyond this, a priority queue beats searching for the best merge
constexpr size_t kMaxKnownFragments = 16384;

size_t seam_index(char32_t left, char32_t right) {
  return (uint64_t{left} << 21 | right) * 0x9E3779B97F4A7C15 >> (64 - kSeamBits);
}

}  // namespace

Bpe::Bpe(const ModelTables& tables, const BpeOptions& options)
    : options_(options),
      vocabulary_(tables.vocabulary),
      merges_(tables.merges.size()),
      seams_(1 << kSeamBits) {
  for (const auto& [text, id] : tables.vocabulary) {
    if (text.empty() || text.size() > 4) continue;
    const Utf8Character character = first_character(text);
    if (character.size != text.size()) continue;
    if (character.code_point >= character_tokens_.size()) {
      character_tokens_.resize(character.code_point + 1, kNoToken);
    }
    character_tokens_[character.code_point] = id;
  }
  for (int byte = 0; byte < 256; ++byte) {
    byte_tokens_[byte] = options.byte_fallback ? vocabulary_.find(hexadecimal_token(byte)) : kNoToken;
  }
  if (options.unknown_token) unknown_ = vocabulary_.find(*options.unknown_token);

  const std::span rules = tables.merges;
  for (size_t first = 0; first < rules.size(); first += kMergesPerBatch) {
    add_merges(rules.subspan(first, std::min(kMergesPerBatch, rules.size() - first)),
               static_cast<int32_t>(first));
  }
}

void Bpe::add_merges(std::span<const MergeRule> rules, int32_t first_rank) {
  std::string joined;
  for (const auto& [left, right] : rules) joined.append(left).append(right);
  std::vector<std::string_view> texts;  // left, right and result of each rule
  texts.reserve(3 * rules.size());
  std::string_view rest = joined;
  for (const auto& [left, right] : rules) {
    texts.push_back(left);
    texts.push_back(right);
    texts.push_back(rest.substr(0, left.size() + right.size()));
    rest.remove_prefix(texts.back().size());
  }
  const std::vector<int32_t> ids = vocabulary_.find_each(texts);
  if (const size_t at = std::ranges::find(ids, kNoToken) - ids.begin(); at < ids.size()) {
    fail(ErrorKind::invalid_model, "the vocabulary lacks {}, which the merge of {} and {} needs",
         printable(texts[at]), printable(rules[at / 3].left), printable(rules[at / 3].right));
  }
  for (size_t i = 0; i < rules.size(); ++i) merges_.prefetch(ids[3 * i], ids[3 * i + 1]);
  for (size_t i = 0; i < rules.size(); ++i) {
    const auto& [left, right] = rules[i];
    if (left.empty() || right.empty()) continue;
    merges_.insert(ids[3 * i], ids[3 * i + 1]) = {.rank = first_rank + static_cast<int32_t>(i),
                                                  .result = ids[3 * i + 2]};
    seams_[seam_index(last_character(left).code_point, first_character(right).code_point)] = true;
  }
}

bool Bpe::may_join(char32_t left, char32_t right) const {
  return seams_[seam_index(left, right)];
}

WordEncoder::WordEncoder(const Bpe& bpe, const std::vector<bool>& forbidden, size_t text_size,
                         std::vector<int32_t>& tokens)
    : bpe_(bpe),
      forbidden_(forbidden),
      tokens_(tokens),
      known_(std::min(std::bit_ceil(text_size / 8), kMaxKnownFragments)) {}

void WordEncoder::encode(std::string_view word) {
  if (bpe_.options_.ignore_merges) {
    if (const int32_t id = bpe_.vocabulary_.find(word); allowed(id)) {
      tokens_.push_back(id);
      return;
    }
  }
  // A word can be cut wherever no merge joins the two characters. That turns a whole document, under a
  // tokenizer that does not split at spaces, into short fragments that recur.
  size_t begin = 0;
  if (word.size() > kMaxUncutWordBytes) {
    char32_t previous = 0;
    bool previous_is_token = false;
    for (size_t at = 0; at < word.size();) {
      const Utf8Character character = first_character(word.substr(at));
      const bool is_token = character_token(character.code_point) != kNoToken;
      if (is_token && previous_is_token && !bpe_.may_join(previous, character.code_point)) {
        encode_fragment(word.substr(begin, at - begin));
        begin = at;
      }
      previous = character.code_point;
      previous_is_token = is_token;
      at += character.size;
    }
  }
  encode_fragment(word.substr(begin));
}

void WordEncoder::encode_fragment(std::string_view fragment) {
  KnownFragment* known = nullptr;
  if (fragment.size() <= sizeof known->text) {
    known = &known_[std::hash<std::string_view>{}(fragment) & (known_.size() - 1)];
    if (fragment == std::string_view(known->text.data(), known->size)) {
      for (size_t i = 0; i < known->token_count; ++i) tokens_.push_back(tokens_[known->first_token + i]);
      return;
    }
  }
  split_into_symbols(fragment);
  symbols_.size() <= kMaxScannedSymbols ? merge_by_scanning() : merge_by_queue();
  if (known) {
    known->first_token = static_cast<uint32_t>(tokens_.size());
    known->token_count = static_cast<uint8_t>(symbols_.size());
    known->size = static_cast<uint8_t>(fragment.copy(known->text.data(), fragment.size()));
  }
  tokens_.insert(tokens_.end(), symbols_.begin(), symbols_.end());
}

void WordEncoder::split_into_symbols(std::string_view fragment) {
  const auto has_byte_token = [&](unsigned char byte) { return bpe_.byte_tokens_[byte] != kNoToken; };
  symbols_.clear();
  bool unknown_pending = false;  // as in the reference, byte tokens overtake it
  while (!fragment.empty()) {
    const Utf8Character character = first_character(fragment);
    const std::string_view bytes = fragment.substr(0, character.size);
    fragment.remove_prefix(character.size);
    if (const int32_t id = character_token(character.code_point); id != kNoToken) {
      if (std::exchange(unknown_pending, false)) symbols_.push_back(bpe_.unknown_);
      symbols_.push_back(id);
    } else if (std::ranges::all_of(bytes, has_byte_token)) {
      for (const unsigned char byte : bytes) symbols_.push_back(bpe_.byte_tokens_[byte]);
    } else if (bpe_.options_.unknown_token) {
      if (bpe_.unknown_ == kNoToken) {
        fail(ErrorKind::invalid_model, "the tokenizer's vocabulary has neither {} nor its unknown token {}",
             printable(bytes), printable(*bpe_.options_.unknown_token));
      }
      if (unknown_pending && !bpe_.options_.fuse_unknown) symbols_.push_back(bpe_.unknown_);
      unknown_pending = true;
    }
  }
  if (unknown_pending) symbols_.push_back(bpe_.unknown_);
}

int32_t WordEncoder::character_token(char32_t character) const {
  if (character >= bpe_.character_tokens_.size()) return kNoToken;
  const int32_t id = bpe_.character_tokens_[character];
  // Without byte fallback, even a forbidden character has no other spelling.
  return allowed(id) || !bpe_.options_.byte_fallback ? id : kNoToken;
}

Bpe::Merge WordEncoder::merge_of(int32_t left, int32_t right) const {
  const Bpe::Merge* merge = bpe_.merges_.find(left, right);
  return merge && allowed(merge->result) ? *merge : Bpe::Merge{};
}

void WordEncoder::merge_by_scanning() {
  std::array<int32_t, kMaxScannedSymbols> ranks;  // of merging symbols i and i + 1
  std::array<int32_t, kMaxScannedSymbols> results;
  const auto consider = [&](size_t i) {
    const Bpe::Merge merge = merge_of(symbols_[i], symbols_[i + 1]);
    ranks[i] = merge.rank;
    results[i] = merge.result;
  };
  size_t count = symbols_.size();
  for (size_t i = 0; i + 1 < count; ++i) consider(i);
  while (count > 1) {
    const size_t best = std::min_element(ranks.begin(), ranks.begin() + count - 1) - ranks.begin();
    if (results[best] == kNoToken) break;
    symbols_[best] = results[best];
    --count;
    for (size_t i = best + 1; i < count; ++i) symbols_[i] = symbols_[i + 1];
    for (size_t i = best + 1; i + 1 < count; ++i) {
      ranks[i] = ranks[i + 1];
      results[i] = results[i + 1];
    }
    if (best > 0) consider(best - 1);
    if (best + 1 < count) consider(best);
  }
  symbols_.resize(count);
}

void WordEncoder::merge_by_queue() {
  struct Link {
    int32_t previous;
    int32_t next;
    Bpe::Merge merge;  // with the next symbol
  };
  const auto count = static_cast<int32_t>(symbols_.size());
  std::vector<Link> links(count);
  // Rank, then position. An entry is stale once its link has another rank.
  std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> queue;
  const auto consider = [&](int32_t at) {
    Link& link = links[at];
    link.merge = link.next < count ? merge_of(symbols_[at], symbols_[link.next]) : Bpe::Merge{};
    if (link.merge.result != kNoToken) queue.push(static_cast<uint64_t>(link.merge.rank) << 32 | at);
  };
  for (int32_t at = 0; at < count; ++at) {
    links[at] = {.previous = at - 1, .next = at + 1};
    consider(at);
  }
  while (!queue.empty()) {
    const uint64_t entry = queue.top();
    queue.pop();
    const auto at = static_cast<int32_t>(entry);
    Link& link = links[at];
    if (link.merge.rank != static_cast<int32_t>(entry >> 32)) continue;
    symbols_[at] = link.merge.result;
    symbols_[link.next] = kNoToken;
    links[link.next].merge = {};
    link.next = links[link.next].next;
    if (link.next < count) links[link.next].previous = at;
    if (link.previous >= 0) consider(link.previous);
    consider(at);
  }
  std::erase(symbols_, kNoToken);
}

}  // namespace scoria::tokenization
