#include "engine/tiny_model.h"

#include <random>

#include "base/error.h"
#include "base/file.h"

namespace scoria::testing {

TinyModel::TinyModel(std::string_view family) {
  write("config.json", formatted(R"({{"model_type": "{}", "vocab_size": {}, "max_position_embeddings": {},
    "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2, "num_attention_heads": 2,
    "num_key_value_heads": 1, "head_dim": 64, "rms_norm_eps": 1e-6, "rope_theta": 10000,
    "tie_word_embeddings": false, "eos_token_id": {}}})",
                                 family, kVocabulary, kContext, kEndOfText));

  std::string vocabulary;
  for (int byte = 0; byte < 256; ++byte) vocabulary += formatted(R"("<0x{:02X}>": {}, )", byte, byte);
  write("tokenizer.json", R"({"model": {"type": "BPE", "byte_fallback": true, "merges": [], "vocab": {)" +
                              vocabulary + R"("<s>": 256, "</s>": 257, "<|end|>": 258}},
    "added_tokens": [{"id": 256, "content": "<s>", "special": true, "normalized": false},
                     {"id": 257, "content": "</s>", "special": true, "normalized": false},
                     {"id": 258, "content": "<|end|>", "special": true, "normalized": false}],
    "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}]}})");

  write("tokenizer_config.json",
        R"({"add_bos_token": true, "bos_token": "<s>", "eos_token": {"content": "<|end|>"}})");
  write("chat_template.jinja",
        "{{ bos_token }}{% for m in messages %}{{ m.role }}:{{ m.content }}<|end|>{% endfor %}"
        "{% if add_generation_prompt %}{{ name | default('bot') }}:{% endif %}");
}

void TinyModel::write(const char* file, std::string_view content) const {
  write_file_atomically(path() / file, content);
}

std::vector<Token> bytes_of(std::string_view text) {
  std::vector<Token> tokens;
  for (const char byte : text) tokens.push_back(static_cast<unsigned char>(byte));
  return tokens;
}

std::vector<Token> random_tokens(int count, unsigned seed) {
  std::mt19937 random(seed);
  std::vector<Token> tokens(count);
  for (Token& token : tokens) token = static_cast<Token>(random() % 256);
  return tokens;
}

std::vector<Event> all_events(EventStream& stream) {
  std::vector<Event> events;
  while (std::optional<Event> event = stream.next()) events.push_back(std::move(*event));
  return events;
}

}  // namespace scoria::testing
