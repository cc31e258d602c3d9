#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "scoria/engine.h"
#include "support/temporary_folder.h"

namespace scoria::testing {

// A checkpoint without weights. Its tokens are the 256 bytes, three markers, and some that have no text.
class TinyModel {
 public:
  static constexpr Token kBos = 256;        // <s>
  static constexpr Token kEndOfText = 257;  // </s>, named by config.json
  static constexpr Token kEndOfTurn = 258;  // <|end|>, named only by tokenizer_config.json
  static constexpr Token kImage = 259;      // <image>, with a vision tower
  static constexpr int kVocabulary = 288;
  static constexpr int kContext = 2048;

  // Sliding windows, in the families that have them, are 40 tokens long.
  explicit TinyModel(std::string_view family = "llama");

  // For the families that may have one. Its images have up to 70 tokens, which in Gemma see ahead.
  void add_vision_tower() const;

  const std::filesystem::path& path() const { return folder_.path(); }
  void write(const char* file, std::string_view content) const;
  EngineOptions options() const { return {.model = path(), .random_weights = true}; }

 private:
  void replace_in(const char* file, std::string_view old_text, std::string_view new_text) const;

  TemporaryFolder folder_;
  std::string family_;
};

std::vector<Token> bytes_of(std::string_view text);
std::vector<Token> random_tokens(int count, unsigned seed);
std::vector<Event> all_events(EventStream& stream);

}  // namespace scoria::testing
