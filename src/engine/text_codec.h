#pragma once

#include <filesystem>
#include <optional>
#include <span>
#include <vector>

#include "chat/conversation.h"
#include "scoria/request.h"
#include "text/tokenizer/tokenizer.h"

namespace scoria::engine {

// A checkpoint's tokenizer and chat template, and what they say about BOS and the end of a turn. Immutable.
class TextCodec {
 public:
  // Knows no text: it takes only prompts given as tokens.
  TextCodec() = default;
  explicit TextCodec(const Folder& folder);

  std::vector<Token> encode(const Prompt& prompt) const;

  // How the model will write its reply. `prompt_tokens` are what `encode` made of the prompt.
  dialects::ReplyFormat reply_format(const Prompt& prompt, std::span<const Token> prompt_tokens) const;

  bool has_tokenizer() const { return tokenizer_.has_value(); }
  // One that cannot be used counts, so that a caller hears why instead of falling back to raw text.
  bool has_chat_template() const { return conversations_ || template_error_; }
  // Throws if there is none.
  const Tokenizer& tokenizer() const;
  std::optional<Token> end_token() const { return end_token_; }

 private:
  std::vector<Token> encode_chat(const ChatPrompt& prompt) const;
  std::vector<Token> with_one_bos(std::vector<Token> tokens) const;

  std::optional<Tokenizer> tokenizer_;
  std::optional<chat::ConversationRenderer> conversations_;
  std::optional<Error> template_error_;  // kept for chat prompts, so that raw ones still work
  std::optional<Token> bos_;             // only if the model uses it
  std::optional<Token> end_token_;
};

}  // namespace scoria::engine
