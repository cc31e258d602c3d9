// Fits a conversation, as clients send it, to what a chat template can take.
#pragma once

#include "chat/chat_template.h"
#include "scoria/request.h"

namespace scoria {

// Leading system and developer messages become one. A later one stays where it stands. Where the template
// would refuse, drop or move one, it becomes marked text in the user's turn.
MarkedText render_conversation(const ChatTemplate& chat_template, const ChatPrompt& prompt);

}  // namespace scoria
