#include "engine/text_codec.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"

namespace scoria::engine {
namespace {

Json read_optional_object(const Folder& folder, const std::string& name) {
  return folder.has(name) ? read_json_object(*folder.open(name)) : Json::object();
}

// A special token is named by its text, or by an object that holds its text.
std::optional<Token> named_token(const Tokenizer& tokenizer, const Json& config, const char* key) {
  const auto found = config.find(key);
  if (found == config.end()) return std::nullopt;
  const Json& text = found->contains("content") ? found->at("content") : *found;
  return text.is_string() ? tokenizer.token_id(text.get_ref<const std::string&>()) : std::nullopt;
}

}  // namespace

TextCodec::TextCodec(const Folder& folder) : tokenizer_(*folder.open("tokenizer.json")) {
  Json config = read_optional_object(folder, "special_tokens_map.json");
  config.update(read_optional_object(folder, "tokenizer_config.json"));
  end_token_ = named_token(*tokenizer_, config, "eos_token");
  bos_ = tokenizer_->bos();
  // Many checkpoints name a BOS that they never use.
  if (!bos_ && config["add_bos_token"] == true) bos_ = named_token(*tokenizer_, config, "bos_token");
  try {
    if (std::optional<ChatTemplate> chat_template = ChatTemplate::load(folder)) {
      conversations_.emplace(std::move(*chat_template),
                             [&](std::string_view text) { return tokenizer_->token_id(text).has_value(); });
    }
  } catch (const Error& error) {
    template_error_ = error;
  }
}

const Tokenizer& TextCodec::tokenizer() const {
  if (!tokenizer_) {
    fail(ErrorKind::invalid_argument,
         "this model has no tokenizer.json, so it takes and gives tokens, not text");
  }
  return *tokenizer_;
}

std::vector<Token> TextCodec::encode(const Prompt& prompt) const {
  if (const auto* chat = std::get_if<ChatPrompt>(&prompt)) return with_one_bos(encode_chat(*chat));
  if (const auto* raw = std::get_if<TextPrompt>(&prompt)) return with_one_bos(tokenizer().encode(raw->text));
  return std::get<TokenPrompt>(prompt).tokens;
}

dialects::ReplyFormat TextCodec::reply_format(const Prompt& prompt,
                                              std::span<const Token> prompt_tokens) const {
  constexpr size_t kTailTokens = 64;  // enough for any marker, even a byte at a time
  const auto* chat = std::get_if<ChatPrompt>(&prompt);
  if (chat == nullptr || !conversations_) return {};
  std::string tail;
  for (const Token token : prompt_tokens.last(std::min(prompt_tokens.size(), kTailTokens))) {
    tail += tokenizer_->token_bytes(token);
  }
  return conversations_->reply_format(*chat, tail);
}

std::vector<Token> TextCodec::encode_chat(const ChatPrompt& prompt) const {
  const Tokenizer& encoder = tokenizer();
  if (template_error_) throw Error(*template_error_);
  if (!conversations_) {
    fail(ErrorKind::invalid_argument, "this model has no chat template; give it a raw prompt, not messages");
  }
  const MarkedText rendered = conversations_->render(prompt);
  return encoder.encode(rendered.text, {.literal = rendered.literal});
}

std::vector<Token> TextCodec::with_one_bos(std::vector<Token> tokens) const {
  if (!bos_) return tokens;
  tokens.erase(tokens.begin(), std::ranges::find_if(tokens, [&](Token token) { return token != *bos_; }));
  tokens.insert(tokens.begin(), *bos_);
  return tokens;
}

}  // namespace scoria::engine
