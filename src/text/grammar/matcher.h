// Follows one reply through a grammar, and says which tokens may come next.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "text/grammar/recognizer.h"
#include "text/grammar/token_index.h"

namespace scoria::grammar {

// A mask comes from walking the vocabulary's trie through a deterministic automaton, whose states are the
// recognizer's positions. States, their transitions and their masks are made when first needed, and kept.
class Matcher {
 public:
  static constexpr int kUsualStateLimit = 4096;  // of 1 KiB each

  // Both arguments outlive it. It drops what it has kept whenever that exceeds `state_limit` states.
  Matcher(const Grammar& grammar, const TokenIndex& tokens, int state_limit = kUsualStateLimit);

  // These return false, and change nothing, if the grammar does not allow it here.
  bool advance(int32_t token);
  bool advance_symbol(Symbol symbol);
  bool allows_symbol(Symbol symbol);

  // Rewinding undoes every advance since the mark. Nothing kept is dropped in between, so keep that short.
  void mark() { marked_ = position_; }
  void rewind() {
    position_.swap(marked_);
    marked_.clear();
  }

  // Lasts until the next call. Empty allows all.
  std::span<const uint32_t> mask();

 private:
  static constexpr int32_t kDead = 0;
  static constexpr int32_t kUnknown = -1;
  static constexpr int kKeptMasks = 32;

  // Where the plain characters lead from a state.
  struct PlainStep {
    std::vector<int32_t> targets;
    bool rejects_some = false;
  };
  struct KeptMask {
    int32_t state = kDead;
    bool is_plain_part = false;
    int64_t last_use = 0;
    TokenMask words;
  };

  void forget_states();
  int32_t state_within(int characters);
  KeptMask& place_for(int32_t state, bool is_plain_part);
  int32_t number_of(std::span<const Item> position);
  int32_t next(int32_t state, int byte) {
    const int32_t known = transitions_[state][byte];
    return known != kUnknown ? known : add_transition(state, byte);
  }
  int32_t add_transition(int32_t state, int byte);

  void spell_plain(int32_t state, std::span<const TokenIndex::ByteRange> spelling, PlainStep& step);
  const PlainStep& plain_step(int32_t state);
  std::optional<int> plain_length_allowed(int32_t state);
  void walk(std::span<const TokenIndex::Node> trie, int32_t state, TokenMask& mask);
  void compute_plain_part(int32_t state, TokenMask& mask);
  void compute_mask(int32_t state, TokenMask& mask);

  const Grammar& grammar_;
  const TokenIndex& tokens_;
  int state_limit_;
  Recognizer recognizer_;
  Position position_;
  Position marked_;  // empty without a mark

  ItemSets states_;
  std::vector<std::array<int32_t, 256>> transitions_;
  std::vector<std::optional<PlainStep>> plain_steps_;
  std::array<KeptMask, kKeptMasks> masks_;
  int64_t uses_ = 0;

  // Reused from call to call.
  Position stepped_;
  Position trial_;
  std::vector<int32_t> path_;  // the state at each depth of a walk
};

}  // namespace scoria::grammar
