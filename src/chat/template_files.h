// Finds a checkpoint's chat templates and special tokens in the files that transformers reads them from.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "chat/chat_template.h"

namespace scoria {

struct TemplateSources {
  std::optional<std::string> by_default;
  std::optional<std::string> tool_use;
  ChatTemplate::SpecialTokens special_tokens;
};

TemplateSources read_template_files(const Folder& folder);

}  // namespace scoria
