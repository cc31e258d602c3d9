// Turns a conversation, as clients send it, into the prompt that a checkpoint expects.
#pragma once

#include "chat/chat_template.h"
#include "chat/template_traits.h"
#include "scoria/request.h"
#include "text/dialects/recognition.h"

namespace scoria::chat {

// Immutable, and safe to use from several threads.
class ConversationRenderer {
 public:
  // Recognises the dialect and probes the template.
  ConversationRenderer(ChatTemplate chat_template, const dialects::HasMarker& has_marker);

  dialects::ReplyFormat dialect() const { return dialect_; }

  // Throws `invalid_argument` for a bad prompt, and for one that the template refuses however it is fitted.
  MarkedText render(const ChatPrompt& prompt) const;

  // `tail` is the end of the rendered prompt. A checkpoint with no syntax for calls is taught tagged JSON.
  dialects::ReplyFormat reply_format(const ChatPrompt& prompt, std::string_view tail) const;

 private:
  void begin_reply(const ChatPrompt& prompt, MarkedText& rendered) const;

  ChatTemplate template_;
  dialects::ReplyFormat dialect_;
  TemplateTraits without_tools_;
  TemplateTraits with_tools_;
};

}  // namespace scoria::chat
