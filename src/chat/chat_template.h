// A checkpoint's own chat template, which turns a conversation into a prompt as transformers does.
#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/folder.h"
#include "base/json.h"
#include "text/marked_text.h"

namespace scoria {

namespace jinja {
class Template;
class Value;
struct Limits;
}  // namespace jinja

struct RenderOptions {
  // An array of tool schemas. Null or absent is not the same as empty: some templates treat `[]` as tool
  // mode.
  const OrderedJson* tools = nullptr;
  // An object of further variables, such as {"enable_thinking": false}.
  const OrderedJson* variables = nullptr;
  bool add_generation_prompt = true;
  // The time that the template sees; the clock's if absent.
  std::optional<std::chrono::system_clock::time_point> now;
};

// Immutable, cheap to copy, and safe to use from several threads.
class ChatTemplate {
 public:
  // By variable name, such as "bos_token".
  using SpecialTokens = std::map<std::string, std::string, std::less<>>;

  // Nothing if the checkpoint has no template. A damaged file or template is an invalid_model Error.
  static std::optional<ChatTemplate> load(const Folder& folder);

  explicit ChatTemplate(std::string_view source, SpecialTokens special_tokens = {});

  // Empty if the checkpoint names none.
  std::string_view bos_token() const { return special_token("bos_token"); }
  std::string_view eos_token() const { return special_token("eos_token"); }

  // `messages` is an array of objects. Text from messages, tools and variables comes back as literal ranges.
  // A template that raises, or cannot handle the conversation, is an invalid_argument Error.
  MarkedText render(const OrderedJson& messages, const RenderOptions& options = {}) const;

  // The same, with a generation prompt, for values whose strings already carry their origins. `tools` is a
  // list or none, and `variables_json` a JSON object or empty, which overrides the dict `settings`.
  MarkedText render(const jinja::Value& messages, const jinja::Value& tools, const jinja::Value& settings,
                    std::string_view variables_json, const jinja::Limits& limits,
                    std::optional<int64_t> time = {}) const;

  // Followed by that of the template for tools, if there is one.
  std::string_view source() const { return *source_; }

 private:
  std::string_view special_token(std::string_view name) const;

  std::shared_ptr<const jinja::Template> default_;
  std::shared_ptr<const jinja::Template> tool_use_;  // if present, used whenever tools are given
  SpecialTokens special_tokens_;
  std::shared_ptr<const std::string> source_;
};

}  // namespace scoria
