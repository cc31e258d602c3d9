#include "engine/tiny_model.h"

#include <map>
#include <random>

#include "base/error.h"
#include "base/file.h"

namespace scoria::testing {
namespace {

// What a family's config has beyond a dense model's. They share their widths, because a software GPU compiles
// a kernel for each shape.
std::string_view settings_of(std::string_view family) {
  static const std::map<std::string_view, std::string_view> kSettings = {
      {"qwen3_moe", R"("num_hidden_layers": 2, "num_experts": 4, "norm_topk_prob": true)"},
      {"qwen3_5_moe", R"("num_hidden_layers": 3, "num_experts": 4, "shared_expert_intermediate_size": 96,
        "layer_types": ["linear_attention", "full_attention", "linear_attention"],
        "linear_num_key_heads": 1, "linear_num_value_heads": 2,
        "linear_key_head_dim": 64, "linear_value_head_dim": 64)"},
      {"gemma4", R"("num_hidden_layers": 4, "num_kv_shared_layers": 2, "sliding_window": 40,
        "layer_types": ["sliding_attention", "full_attention", "sliding_attention", "full_attention"],
        "global_head_dim": 64, "hidden_size_per_layer_input": 64, "final_logit_softcapping": 30,
        "rope_parameters": {"sliding_attention": {"rope_theta": 10000}, "full_attention":
          {"rope_type": "proportional", "rope_theta": 1000000, "partial_rotary_factor": 0.25}})"},
      {"diffusion_gemma", R"("num_hidden_layers": 2, "sliding_window": 40, "canvas_length": 40,
        "layer_types": ["sliding_attention", "full_attention"], "global_head_dim": 64,
        "num_global_key_value_heads": 1, "num_experts": 4, "top_k_experts": 2,
        "generation_config": {"max_denoising_steps": 3, "sampler_config": {"entropy_bound": 20}},
        "rope_parameters": {"sliding_attention": {"rope_theta": 10000}, "full_attention":
          {"rope_type": "proportional", "rope_theta": 1000000, "partial_rotary_factor": 0.25}})"},
      {"gpt_oss", R"("num_hidden_layers": 2, "num_local_experts": 4, "sliding_window": 40,
        "rope_scaling": {"rope_type": "yarn", "factor": 32, "original_max_position_embeddings": 64})"},
      {"lfm2", R"("num_hidden_layers": 3, "layer_types": ["conv", "full_attention", "conv"],
        "block_auto_adjust_ff_dim": false)"},
  };
  const auto found = kSettings.find(family);
  return found == kSettings.end() ? R"("num_hidden_layers": 2)" : found->second;
}

}  // namespace

TinyModel::TinyModel(std::string_view family) : family_(family) {
  write("config.json", formatted(R"({{"model_type": "{}", "vocab_size": {}, "max_position_embeddings": {},
    "hidden_size": 64, "intermediate_size": 96, "moe_intermediate_size": 96, "num_experts_per_tok": 2,
    "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64, "rms_norm_eps": 1e-6,
    "rope_theta": 10000, "tie_word_embeddings": {}, "eos_token_id": {}, {}}})",
                                 family, kVocabulary, kContext, family == "diffusion_gemma", kEndOfText,
                                 settings_of(family)));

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

void TinyModel::add_vision_tower() const {
  const bool is_qwen = family_.starts_with("qwen");
  const char* tower = is_qwen ? R"("vision_start_token_id": 260, "vision_end_token_id": 261, "vision_config":
      {"depth": 1, "hidden_size": 64, "num_heads": 1, "intermediate_size": 96, "num_position_embeddings": 49,
       "out_hidden_size": 64})"
                              : R"("boi_token_id": 260, "eoi_token_id": 261, "vision_config":
      {"num_hidden_layers": 1, "hidden_size": 64, "num_attention_heads": 1, "head_dim": 64,
       "intermediate_size": 96, "position_embedding_size": 256}, "use_bidirectional_attention": "vision")";
  replace_in("config.json", "{", formatted(R"({{"image_token_id": {}, {}, )", kImage, tower));
  write("preprocessor_config.json",
        is_qwen ? R"({"min_pixels": 4096, "max_pixels": 71680})" : R"({"max_soft_tokens": 70})");
  replace_in("tokenizer.json", R"(}],)",
             R"(}, {"id": 259, "content": "<image>", "special": true, "normalized": false}],)");
  replace_in("chat_template.jinja", "{{ m.content }}",
             "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}"
             "{{ '<image>' if part.type == 'image' else part.text }}{% endfor %}{% endif %}");
}

void TinyModel::replace_in(const char* file, std::string_view old_text, std::string_view new_text) const {
  std::string content = read_file(path() / file, 1 << 20);
  write(file, content.replace(content.find(old_text), old_text.size(), new_text));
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
