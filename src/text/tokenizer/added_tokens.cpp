#include "text/tokenizer/added_tokens.h"

#include <algorithm>

#include "text/tokenizer/pattern.h"
#include "text/tokenizer/whitespace.h"
#include "text/utf8.h"

namespace scoria::tokenization {
namespace {

// Gemma adds these to its vocabulary to read web pages. <s> and <img> are markers in other models.
constexpr std::string_view kHtmlElements[] = {
    "a",   "b",     "blockquote", "body", "caption", "code", "div",    "em", "footer", "h1",     "h2",
    "h3",  "h4",    "h5",         "h6",   "html",    "i",    "iframe", "li", "span",   "strong", "sub",
    "sup", "table", "tbody",      "td",   "tfoot",   "th",   "thead",  "tr", "u",      "ul"};

bool is_word_character(std::string_view character) {
  static const Pattern word = Pattern::regex(R"([\p{Alphabetic}\p{M}\p{Nd}\p{Pc}\p{Join_Control}])");
  return word.find(character, 0).has_value();
}

bool touches_word(std::string_view text, TextRange range) {
  const std::string_view before = text.substr(0, range.begin);
  const std::string_view after = text.substr(range.end);
  return (!before.empty() && is_word_character(before.substr(before.size() - last_character(before).size))) ||
         (!after.empty() && is_word_character(after.substr(0, first_character(after).size)));
}

size_t total_bytes(std::span<const AddedToken> tokens) {
  size_t total = 0;
  for (const AddedToken& token : tokens) total += token.content.size();
  return total;
}

}  // namespace

bool looks_like_marker(std::string_view content) {
  content.remove_prefix(leading_whitespace(content));
  content.remove_suffix(trailing_whitespace(content));
  if (content.size() < 3) return false;
  if (content.front() == '[') return content.back() == ']';
  if (content.front() != '<' || content.back() != '>') return false;
  content.remove_prefix(content[1] == '/' ? 2 : 1);
  content.remove_suffix(1);
  return std::ranges::find(kHtmlElements, content) == std::end(kHtmlElements);
}

AddedTokenFinder::AddedTokenFinder(std::vector<AddedToken> tokens)
    : tokens_(std::move(tokens)), children_(total_bytes(tokens_)), node_tokens_{-1} {
  for (size_t index = 0; index < tokens_.size(); ++index) {
    const std::string& content = tokens_[index].content;
    if (content.empty()) continue;
    starts_token_[static_cast<unsigned char>(content[0])] = true;
    int32_t node = 0;
    for (const unsigned char byte : content) {
      int32_t& child = children_.insert(node, byte);
      if (child == 0) {
        child = static_cast<int32_t>(node_tokens_.size());
        node_tokens_.push_back(-1);
      }
      node = child;
    }
    if (node_tokens_[node] < 0) node_tokens_[node] = static_cast<int32_t>(index);
  }
}

const AddedToken* AddedTokenFinder::longest_at(PassageView passage, size_t begin) const {
  const AddedToken* longest = nullptr;
  bool literal = false;
  int32_t node = 0;
  for (size_t at = begin; at < passage.text.size(); ++at) {
    const int32_t* child = children_.find(node, static_cast<unsigned char>(passage.text[at]));
    if (!child) break;
    node = *child;
    literal |= !passage.mask.empty() && passage.mask[at];
    const int32_t index = node_tokens_[node];
    if (index >= 0 && !(literal && tokens_[index].marker)) longest = &tokens_[index];
  }
  return longest;
}

std::vector<TokenMatch> AddedTokenFinder::find_all(PassageView passage) const {
  const std::string_view text = passage.text;
  std::vector<TokenMatch> matches;
  if (tokens_.empty()) return matches;
  size_t taken = 0;           // the end of the last match
  size_t whitespace_end = 0;  // of the last run that was measured, so that none is measured twice
  for (size_t at = 0; at < text.size();) {
    const AddedToken* token =
        starts_token_[static_cast<unsigned char>(text[at])] ? longest_at(passage, at) : nullptr;
    if (!token) {
      ++at;
      continue;
    }
    TextRange range{at, at + token->content.size()};
    // As in the reference, the search goes on from here even if this match is dropped or grows.
    at = range.end;
    if (token->single_word && touches_word(text, range)) continue;
    if (token->strip_left) {
      range.begin = std::max(range.begin, taken);
      range.begin -= trailing_whitespace(text.substr(taken, range.begin - taken));
    }
    if (token->strip_right) {
      if (whitespace_end < range.end) whitespace_end = range.end + leading_whitespace(text.substr(range.end));
      range.end = whitespace_end;
    }
    if (range.begin >= range.end) continue;  // the match before has swallowed it
    matches.push_back({.range = range, .id = token->id});
    taken = range.end;
  }
  return matches;
}

}  // namespace scoria::tokenization
