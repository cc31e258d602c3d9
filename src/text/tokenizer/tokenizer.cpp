#include "text/tokenizer/tokenizer.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "base/file.h"
#include "text/tokenizer/description.h"
#include "text/tokenizer/detokenizer.h"
#include "text/utf8.h"

namespace scoria {

using namespace tokenization;

namespace {

constexpr int64_t kMaxFileBytes = int64_t{256} << 20;
constexpr size_t kMaxTextBytes = size_t{64} << 20;

using AddedByContent = std::map<std::string, AddedToken, std::less<>>;

// Like the reference, this ignores the ids that the file gives: a token outside the vocabulary takes the
// next.
AddedByContent number_added_tokens(std::span<const AddedToken> tokens, const Vocabulary& vocabulary) {
  AddedByContent added;
  int32_t next_id = vocabulary.count();
  for (AddedToken token : tokens) {
    const auto earlier = added.find(token.content);
    token.id = earlier != added.end() ? earlier->second.id : vocabulary.find(token.content);
    if (token.id == kNoToken) token.id = next_id++;
    added.insert_or_assign(token.content, token);
  }
  return added;
}

// The added tokens that are looked for before normalization, or after it, as they are spelled at that point.
std::vector<AddedToken> tokens_to_find(const AddedByContent& added, bool normalized,
                                       std::span<const NormalizerStep> normalizer) {
  std::vector<AddedToken> tokens;
  for (const auto& [content, token] : added) {
    if (token.normalized != normalized) continue;
    tokens.push_back(token);
    if (normalized) tokens.back().content = normalize(normalizer, {.text = content}).passage.text;
  }
  std::ranges::sort(tokens, {}, &AddedToken::id);
  return tokens;
}

TokenStrings all_texts(const Vocabulary& vocabulary, const AddedByContent& added) {
  TokenStrings texts = vocabulary.texts();
  for (const auto& [content, token] : added) texts.set(token.id, content);
  return texts;
}

// An added token decodes to the text in which it is found.
TokenStrings texts_to_decode(TokenStrings texts, std::span<const AddedToken> normalized_tokens) {
  for (const AddedToken& token : normalized_tokens) texts.set(token.id, token.content);
  return texts;
}

std::vector<bool> flags_by_id(const AddedByContent& added, bool AddedToken::* flag, int32_t size) {
  std::vector<bool> flags(size);
  for (const auto& [content, token] : added) flags[token.id] = token.*flag;
  return flags;
}

// The input as valid UTF-8, with its literal bytes marked.
Passage prepare(std::string_view text, std::span<const TextRange> literal) {
  if (text.size() > kMaxTextBytes) {
    fail(ErrorKind::invalid_argument, "a text of {} bytes is past the tokenizer's limit of {}; send less",
         text.size(), kMaxTextBytes);
  }
  std::string mask(literal.empty() ? 0 : text.size(), '\0');
  for (const auto [begin, end] : literal) {
    if (begin > end || end > text.size()) {
      fail(ErrorKind::invalid_argument, "the literal range {} to {} is not inside a text of {} bytes", begin,
           end, text.size());
    }
    std::fill(mask.begin() + begin, mask.begin() + end, '\1');
  }
  const PassageView input{text, mask};
  Passage passage;
  for (size_t at = 0; at < text.size();) {
    const size_t bad = at + valid_utf8_prefix(text.substr(at));
    passage.append(input.slice(at, bad));
    if (bad == text.size()) break;
    at = bad + first_character(text.substr(bad)).size;
    passage.append_rewrite(kReplacementCharacter, input.slice(bad, at), !mask.empty());
  }
  return passage;
}

// Appends the added tokens in `passage`, and between them calls `encode_gap(text, is_at_passage_start)`.
template <typename EncodeGap>
void encode_around(const AddedTokenFinder& finder, PassageView passage, std::vector<int32_t>& tokens,
                   const EncodeGap& encode_gap) {
  size_t at = 0;
  for (const TokenMatch& match : finder.find_all(passage)) {
    if (match.range.begin > at) encode_gap(passage.slice(at, match.range.begin), at == 0);
    tokens.push_back(match.id);
    at = match.range.end;
  }
  if (at < passage.text.size()) encode_gap(passage.slice(at, passage.text.size()), at == 0);
}

bool flag_of(const std::vector<bool>& flags, int32_t id) {
  return id >= 0 && id < std::ssize(flags) && flags[id];
}

}  // namespace

struct Tokenizer::Parts {
  explicit Parts(const ModelTables& tables)
      : description(read_description(tables.other_json)),
        bpe(tables, description.model),
        added(number_added_tokens(description.added_tokens, bpe.vocabulary())),
        raw_finder(tokens_to_find(added, false, description.normalizer)),
        normalized_finder(tokens_to_find(added, true, description.normalizer)),
        texts(all_texts(bpe.vocabulary(), added)),
        special(flags_by_id(added, &AddedToken::special, texts.size())),
        marker(flags_by_id(added, &AddedToken::marker, texts.size())),
        decoder(description.decoder, texts_to_decode(texts, normalized_finder.tokens())) {
    for (const std::vector<int32_t>* side : {&description.frame.before, &description.frame.after}) {
      for (const int32_t id : *side) {
        if (!texts.contains(id))
          fail(ErrorKind::invalid_model, "post_processor adds id {}, which is no token", id);
      }
    }
  }

  Description description;
  Bpe bpe;
  AddedByContent added;
  AddedTokenFinder raw_finder;
  AddedTokenFinder normalized_finder;
  TokenStrings texts;
  std::vector<bool> special;
  std::vector<bool> marker;
  Decoder decoder;
};

Tokenizer::Tokenizer(const std::filesystem::path& tokenizer_json) : Tokenizer(InputFile(tokenizer_json)) {}

Tokenizer::Tokenizer(const InputFile& tokenizer_json)
    : parts_(load(read_file(tokenizer_json, kMaxFileBytes), printable(tokenizer_json.path().string()))) {}

Tokenizer Tokenizer::from_json(std::string json) {
  return Tokenizer(load(std::move(json), "tokenizer.json"));
}

std::shared_ptr<const Tokenizer::Parts> Tokenizer::load(std::string json, std::string_view source) {
  try {
    return std::make_shared<const Parts>(extract_model_tables(json));
  } catch (const Error& error) {
    fail(error.kind(), "{}: {}", source, error.what());
  }
}

std::vector<int32_t> Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  const Description& description = parts_->description;
  const Passage input = prepare(text, options.literal);
  std::vector<int32_t> tokens;
  if (options.add_special_tokens) tokens = description.frame.before;

  // A marker that is also in the vocabulary could be put together again from its characters.
  const std::vector<bool> none;
  WordEncoder words(parts_->bpe, options.literal.empty() ? none : parts_->marker, text.size(), tokens);
  PreTokenizer pre_tokenizer(description.pre_tokenizer, words);
  encode_around(parts_->raw_finder, input.view(), tokens, [&](PassageView raw, bool opens_input) {
    const Normalized normalized = normalize(description.normalizer, raw);
    encode_around(parts_->normalized_finder, normalized.passage.view(), tokens,
                  [&](PassageView gap, bool opens_raw) {
                    pre_tokenizer.feed(gap.text, opens_input && normalized.keeps_start && opens_raw);
                  });
  });

  if (options.add_special_tokens) {
    tokens.insert(tokens.end(), description.frame.after.begin(), description.frame.after.end());
  }
  return tokens;
}

std::vector<int32_t> Tokenizer::encode_prompt(std::string_view text, std::optional<int32_t> bos) const {
  std::vector<int32_t> opening = parts_->description.frame.before;
  if (opening.empty() && bos) opening.push_back(*bos);
  std::vector<int32_t> tokens = encode(text);
  if (!opening.empty() && (tokens.empty() || tokens.front() != opening.front())) {
    tokens.insert(tokens.begin(), opening.begin(), opening.end());
  }
  return tokens;
}

std::string Tokenizer::decode(std::span<const int32_t> tokens, const DecodeOptions& options) const {
  Detokenizer detokenizer(*this, options);
  std::string text;
  for (const int32_t token : tokens) text += detokenizer.push(token);
  text += detokenizer.flush();
  return text;
}

int32_t Tokenizer::size() const {
  return parts_->texts.size();
}

std::optional<int32_t> Tokenizer::token_id(std::string_view text) const {
  if (const auto added = parts_->added.find(text); added != parts_->added.end()) return added->second.id;
  const int32_t id = parts_->bpe.vocabulary().find(text);
  return id == kNoToken ? std::nullopt : std::optional(id);
}

std::optional<int32_t> Tokenizer::bos() const {
  const std::vector<int32_t>& before = parts_->description.frame.before;
  return before.empty() ? std::nullopt : std::optional(before.front());
}

std::string_view Tokenizer::token_text(int32_t id) const {
  return parts_->texts[id];
}

std::string_view Tokenizer::token_bytes(int32_t id) const {
  return parts_->decoder.bytes(id);
}

bool Tokenizer::is_special(int32_t id) const {
  return flag_of(parts_->special, id);
}

bool Tokenizer::is_marker(int32_t id) const {
  return flag_of(parts_->marker, id);
}

const Decoder& Tokenizer::decoder() const {
  return parts_->decoder;
}

}  // namespace scoria
