#pragma once

#include "server/serving/call.h"

namespace scoria::server::openai {

void complete_chat(const Call& call);
void complete_text(const Call& call);

}  // namespace scoria::server::openai
