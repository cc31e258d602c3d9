// Fits messages, as clients send them, to what a chat template can take. docs/chat-templates.md has the
// rules.
#pragma once

#include <span>
#include <vector>

#include "chat/template_input.h"
#include "chat/template_traits.h"
#include "scoria/request.h"

namespace scoria::chat {

// With its arguments parsed, and with reasoning that a client replays in the content taken out of it.
Turn turn_of(const Message& message, dialects::ReasoningSyntax syntax);

struct HistoryRules {
  const ChatTemplate& chat_template;
  const TemplateTraits& traits;
  dialects::ReasoningSyntax reasoning;
  const dialects::CallForm& call_form;  // for the calls that the template does not render
};

// `instructions` are added to the leading system message.
std::vector<Turn> fit_history(std::span<const Message> messages, const MarkedText& instructions,
                              const HistoryRules& rules);

// Puts the preambles of `turns` before their calls in `rendered`.
MarkedText with_preambles(MarkedText rendered, std::span<const Turn> turns, const PreambleForm& form);

}  // namespace scoria::chat
