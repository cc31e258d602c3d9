#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/marked_text.h"

namespace scoria {

class InputFile;

namespace tokenization {
class Decoder;
}

struct EncodeOptions {
  // Adds the tokens that the file's post-processor puts around a text, such as BOS. A chat template writes
  // its own.
  bool add_special_tokens = false;
  // A marker that overlaps one of these ranges of the text is encoded as ordinary text.
  std::span<const TextRange> literal;
};

struct DecodeOptions {
  bool skip_special_tokens = false;
  // The tokens follow earlier text, so keep the space that some tokenizers remove from a text's start.
  bool continues_text = false;
};

// A BPE tokenizer in the tokenizer.json format. Immutable: threads may share one, and copies are cheap.
class Tokenizer {
 public:
  // Throws `invalid_model` for a damaged file, and `unsupported` for one with parts that are not implemented.
  explicit Tokenizer(const std::filesystem::path& tokenizer_json);
  explicit Tokenizer(const InputFile& tokenizer_json);
  static Tokenizer from_json(std::string json);

  // Takes any bytes: ill-formed UTF-8 is read as `repair_utf8` would mend it.
  std::vector<int32_t> encode(std::string_view text, const EncodeOptions& options = {}) const;

  // A raw prompt, to be continued. Markers are read, BOS comes first unless the text itself begins with it,
  // and no end token follows. `bos` serves for files whose post-processor adds none.
  std::vector<int32_t> encode_prompt(std::string_view text, std::optional<int32_t> bos = std::nullopt) const;

  // Always valid UTF-8. Ids that name no token are ignored.
  std::string decode(std::span<const int32_t> tokens, const DecodeOptions& options = {}) const;

  // One more than the highest id. A model's embedding table may have more rows.
  int32_t size() const;

  // The token that the file spells as `text`, such as "<|im_end|>" or "Ġthe".
  std::optional<int32_t> token_id(std::string_view text) const;
  // The first token that the post-processor puts before a text, if it puts any.
  std::optional<int32_t> bos() const;

  // These four take any id. One that names no token has empty text and is neither special nor a marker.

  // The file's spelling of a token: "Ġthe", "▁the", "<0xE2>".
  std::string_view token_text(int32_t id) const;
  // What a token adds in the middle of a text, which may be part of a character: " the", "\xE2".
  std::string_view token_bytes(int32_t id) const;
  bool is_special(int32_t id) const;
  // Whether a token gives a prompt structure: a special token, or an added one such as "<think>".
  bool is_marker(int32_t id) const;

 private:
  friend class Detokenizer;
  struct Parts;

  explicit Tokenizer(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}
  static std::shared_ptr<const Parts> load(std::string json, std::string_view source);
  const tokenization::Decoder& decoder() const;

  std::shared_ptr<const Parts> parts_;
};

}  // namespace scoria
