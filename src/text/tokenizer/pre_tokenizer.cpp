#include "text/tokenizer/pre_tokenizer.h"

#include "text/tokenizer/byte_alphabet.h"

namespace scoria::tokenization {
namespace {

bool joins(Split::Behavior behavior, bool left_matches, bool right_matches) {
  switch (behavior) {
    case Split::Behavior::merged_with_previous: return !left_matches && right_matches;
    case Split::Behavior::merged_with_next: return left_matches && !right_matches;
    case Split::Behavior::contiguous: return left_matches == right_matches;
    default: return false;
  }
}

void mark_spaces(const MarkSpaces& rule, std::string_view piece, bool at_start, std::string& marked) {
  const bool wants_prefix = rule.prefix == MarkSpaces::Prefix::always ||
                            (rule.prefix == MarkSpaces::Prefix::first_piece && at_start);
  marked.clear();
  if (wants_prefix && !piece.starts_with(' ') && !piece.starts_with(rule.symbol)) marked = rule.symbol;
  for (const char byte : piece) {
    if (byte == ' ') {
      marked += rule.symbol;
    } else {
      marked += byte;
    }
  }
}

}  // namespace

void PreTokenizer::run(size_t step, std::string_view piece, bool at_start) {
  if (piece.empty()) return;
  if (step == steps_.size()) return words_.encode(piece);
  if (const auto* rule = std::get_if<Split>(&steps_[step])) return split(*rule, step + 1, piece, at_start);
  if (const auto* rule = std::get_if<MarkSpaces>(&steps_[step])) {
    mark_spaces(*rule, piece, at_start, rewritten_[step]);
  } else {
    spell_in_alphabet(piece, rewritten_[step]);
  }
  run(step + 1, rewritten_[step], at_start);
}

void PreTokenizer::split(const Split& rule, size_t next_step, std::string_view piece, bool at_start) {
  TextRange held{0, 0};  // waits until it is known whether the next part joins it
  bool held_matches = false;
  const auto release = [&] {
    if (rule.behavior == Split::Behavior::removed && held_matches) return;
    run(next_step, piece.substr(held.begin, held.end - held.begin), at_start && held.begin == 0);
  };
  const auto add_part = [&](size_t end, bool matches) {
    if (!joins(rule.behavior, held_matches, matches)) {
      release();
      held.begin = held.end;
    }
    held.end = end;
    held_matches = matches;
  };
  rule.pattern.for_each_match(piece, [&](TextRange match) {
    if (match.begin > held.end) add_part(match.begin, rule.invert);
    add_part(match.end, !rule.invert);
  });
  if (held.end < piece.size()) add_part(piece.size(), rule.invert);
  release();
}

}  // namespace scoria::tokenization
