#include "text/grammar/matcher.h"

#include <algorithm>

namespace scoria::grammar {
namespace {

constexpr size_t kItemsPerState = 64;  // on average, before what is kept counts as too much
// With more states than this after some plain characters, walking the trie is as quick as telling them apart.
constexpr size_t kMaxPlainStates = 64;

}  // namespace

Matcher::Matcher(const Grammar& grammar, const TokenIndex& tokens, int state_limit)
    : grammar_(grammar),
      tokens_(tokens),
      state_limit_(state_limit),
      recognizer_(grammar),
      position_(recognizer_.start()),
      path_(tokens.longest_token() + 1) {
  transitions_.reserve(state_limit + state_limit / 4);  // untouched until used, and then never copied
  forget_states();
}

bool Matcher::advance(int32_t token) {
  if (tokens_.is_marker(token)) return advance_symbol(marker_symbol(token));
  trial_ = position_;
  for (const char byte : tokens_.bytes(token)) {
    recognizer_.step(trial_, static_cast<uint8_t>(byte), stepped_);
    trial_.swap(stepped_);
  }
  if (trial_.empty()) return false;
  position_.swap(trial_);
  return true;
}

bool Matcher::allows_symbol(Symbol symbol) {
  recognizer_.step(position_, symbol, stepped_);
  return !stepped_.empty();
}

bool Matcher::advance_symbol(Symbol symbol) {
  if (!allows_symbol(symbol)) return false;
  position_.swap(stepped_);
  return true;
}

std::span<const uint32_t> Matcher::mask() {
  if (position_.front().state == Grammar::kAnything) return {};
  if (marked_.empty() && (states_.size() > state_limit_ ||
                          states_.item_count() + recognizer_.stack_items() > kItemsPerState * state_limit_)) {
    forget_states();
  }
  const int32_t state = state_within(tokens_.longest_token());
  KeptMask& kept = place_for(state, false);
  if (kept.state != state) {
    compute_mask(state, kept.words);
    kept.state = state;
  }
  return kept.words;
}

// The present state, as far as the next `characters` can tell.
int32_t Matcher::state_within(int characters) {
  trial_ = position_;
  recognizer_.forget_distant_limits(trial_, characters);
  return number_of(trial_);
}

// Where this mask is kept, or else the place that was used longest ago, emptied.
Matcher::KeptMask& Matcher::place_for(int32_t state, bool is_plain_part) {
  auto kept = std::ranges::find_if(masks_, [&](const KeptMask& mask) {
    return mask.state == state && mask.is_plain_part == is_plain_part;
  });
  if (kept == masks_.end()) {
    kept = std::ranges::min_element(masks_, {}, &KeptMask::last_use);
    kept->state = kDead;
    kept->is_plain_part = is_plain_part;
  }
  kept->last_use = ++uses_;
  return *kept;
}

void Matcher::forget_states() {
  recognizer_.keep_only(position_);
  states_.clear();
  transitions_.clear();
  plain_steps_.clear();
  for (KeptMask& kept : masks_) kept.state = kDead;
  number_of({});
}

int32_t Matcher::number_of(std::span<const Item> position) {
  const int32_t state = states_.intern(position);
  if (state == transitions_.size()) {
    transitions_.emplace_back().fill(kUnknown);
    plain_steps_.emplace_back();
  }
  return state;
}

// Also for the bytes around `byte` that no edge tells apart from it.
int32_t Matcher::add_transition(int32_t state, int byte) {
  int first = 0;
  int last = 255;
  bool is_read = false;
  for (const Item& item : states_[state]) {
    for (const Edge& edge : grammar_.edges(item.state)) {
      if (edge.kind != Edge::Kind::read) continue;
      if (edge.second < byte) {
        first = std::max(first, edge.second + 1);
      } else if (edge.first > byte) {
        last = std::min(last, edge.first - 1);
      } else {
        first = std::max(first, edge.first);
        last = std::min(last, edge.second);
        is_read = true;
      }
    }
  }
  int32_t target = kDead;
  if (is_read) {
    recognizer_.step(states_[state], byte, stepped_);
    target = number_of(stepped_);
  }
  std::fill(transitions_[state].begin() + first, transitions_[state].begin() + last + 1, target);
  return target;
}

void Matcher::spell_plain(int32_t state, std::span<const TokenIndex::ByteRange> spelling, PlainStep& step) {
  if (state == kDead) {
    step.rejects_some = true;
  } else if (spelling.empty()) {
    if (std::ranges::find(step.targets, state) == step.targets.end()) step.targets.push_back(state);
  } else {
    int32_t previous = kUnknown;
    for (int byte = spelling[0].first; byte <= spelling[0].last; ++byte) {
      const int32_t target = next(state, byte);
      if (target == previous) continue;
      spell_plain(previous = target, spelling.subspan(1), step);
      if (step.rejects_some && !step.targets.empty()) return;  // no more is needed of a mixed state
    }
  }
}

const Matcher::PlainStep& Matcher::plain_step(int32_t state) {
  if (!plain_steps_[state]) {
    PlainStep step;
    for (const auto& spelling : TokenIndex::plain_characters()) spell_plain(state, spelling, step);
    plain_steps_[state] = std::move(step);
  }
  return *plain_steps_[state];
}

// The length up to which all plain tokens are allowed and beyond which none is, if there is such a length.
std::optional<int> Matcher::plain_length_allowed(int32_t state) {
  std::vector<int32_t> level{state};
  std::vector<int32_t> next_level;
  for (int length = 0; length < TokenIndex::kMaxPlainLength; ++length) {
    bool rejects_some = false;
    next_level.clear();
    for (const int32_t reached : level) {
      const PlainStep& step = plain_step(reached);
      rejects_some |= step.rejects_some;
      next_level.insert(next_level.end(), step.targets.begin(), step.targets.end());
    }
    if (next_level.empty()) return length;
    std::ranges::sort(next_level);
    next_level.erase(std::unique(next_level.begin(), next_level.end()), next_level.end());
    if (rejects_some || next_level.size() > kMaxPlainStates) return std::nullopt;
    if (next_level == level) break;
    level.swap(next_level);
  }
  return TokenIndex::kMaxPlainLength;
}

void Matcher::walk(std::span<const TokenIndex::Node> trie, int32_t state, TokenMask& mask) {
  path_[0] = state;
  for (size_t i = 0; i < trie.size();) {
    const TokenIndex::Node node = trie[i];
    const int32_t target = next(path_[node.depth], static_cast<int>(node.byte));
    if (target == kDead) {
      i = node.after_subtree;
      continue;
    }
    path_[node.depth + 1] = target;
    if (node.token >= 0) allow(mask, node.token);
    ++i;
  }
}

void Matcher::compute_plain_part(int32_t state, TokenMask& mask) {
  const std::optional<int> plain_length = plain_length_allowed(state);
  mask = tokens_.plain_mask(plain_length.value_or(0));
  if (!plain_length) walk(tokens_.plain_trie(), state, mask);
}

void Matcher::compute_mask(int32_t state, TokenMask& mask) {
  // Plain tokens are short, so their part stays the same until a limit is much nearer.
  if (const int32_t coarser = state_within(TokenIndex::kMaxPlainLength); coarser == state) {
    compute_plain_part(state, mask);
  } else {
    KeptMask& plain = place_for(coarser, true);
    if (plain.state != coarser) compute_plain_part(coarser, plain.words);
    plain.state = coarser;
    mask = plain.words;
  }
  walk(tokens_.other_trie(), state, mask);
  for (const Item& item : states_[state]) {
    for (const Edge& edge : grammar_.edges(item.state)) {
      if (edge.kind == Edge::Kind::read && edge.first >= kFirstMarker) allow(mask, edge.first - kFirstMarker);
    }
  }
  // Only a vocabulary that cannot spell every byte can get stuck.
  if (std::ranges::all_of(mask, [](uint32_t word) { return word == 0; })) {
    for (const int32_t token : tokens_.end_tokens()) allow(mask, token);
  }
}

}  // namespace scoria::grammar
