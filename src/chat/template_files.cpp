#include "chat/template_files.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text_file.h"
#include "text/jinja/budget.h"

namespace scoria {
namespace {

namespace fs = std::filesystem;

// A link to nowhere is present: a damaged checkpoint must not pass for one without a template.
std::optional<std::string> read_source_if_present(const Folder& folder, const std::string& name) {
  if (!folder.lists(name)) return std::nullopt;
  return read_text_file(*folder.open(name), jinja::kMaxSourceBytes);
}

Json read_object_if_present(const Folder& folder, const std::string& name) {
  return folder.lists(name) ? read_json_object(*folder.open(name)) : Json::object();
}

// Null unless `json` is an object with a string under `key`.
const std::string* find_string(const Json& json, const char* key) {
  const auto found = json.find(key);
  return found != json.end() ? found->get_ptr<const std::string*>() : nullptr;
}

// Whether `config`, which was read from `path`, has a template or a list of named ones.
bool take_templates(const Json& config, const fs::path& path, TemplateSources& sources) {
  const auto templates = config.find("chat_template");
  if (templates == config.end() || templates->is_null()) return false;
  if (templates->is_string()) {
    sources.by_default = templates->get<std::string>();
    return true;
  }
  for (const Json& entry : *templates) {
    const std::string* name = find_string(entry, "name");
    const std::string* source = find_string(entry, "template");
    if (name == nullptr || source == nullptr) {
      fail(ErrorKind::invalid_model, "chat_template in {} must be a string, or a list of names and templates",
           printable(path.string()));
    }
    if (*name == "default") sources.by_default = *source;
    if (*name == "tool_use") sources.tool_use = *source;
  }
  return !templates->empty();
}

// A token is a string, or an object with the string as its "content".
void take_tokens(const Json& config, ChatTemplate::SpecialTokens& tokens) {
  for (const auto& [name, value] : config.get_ref<const Json::object_t&>()) {
    if (!name.ends_with("_token")) continue;
    const std::string* text =
        value.is_string() ? value.get_ptr<const std::string*>() : find_string(value, "content");
    if (text != nullptr) tokens[name] = *text;
  }
}

ChatTemplate::SpecialTokens read_special_tokens(const Folder& folder, const Json& config) {
  ChatTemplate::SpecialTokens tokens;
  take_tokens(config, tokens);
  const auto extra = config.find("extra_special_tokens");
  if (extra != config.end() && extra->is_object()) take_tokens(*extra, tokens);
  // The older file overrides the config, until the config describes the added tokens itself.
  if (!config.contains("added_tokens_decoder")) {
    take_tokens(read_object_if_present(folder, "special_tokens_map.json"), tokens);
  }
  return tokens;
}

}  // namespace

TemplateSources read_template_files(const Folder& folder) {
  const fs::path config_path = folder.path() / "tokenizer_config.json";
  const Json config = read_object_if_present(folder, config_path.filename());
  TemplateSources sources{
      .by_default = read_source_if_present(folder, "chat_template.jinja"),
      .tool_use = read_source_if_present(folder, "additional_chat_templates/tool_use.jinja"),
      .special_tokens = read_special_tokens(folder, config)};
  if (sources.by_default) return sources;

  const fs::path legacy_path = folder.path() / "chat_template.json";
  const bool has_templates =
      take_templates(read_object_if_present(folder, legacy_path.filename()), legacy_path, sources) ||
      take_templates(config, config_path, sources) || sources.tool_use;
  if (has_templates && !sources.by_default) {
    fail(ErrorKind::invalid_model, "{} has named chat templates, but none named 'default'",
         printable(folder.path().string()));
  }
  return sources;
}

}  // namespace scoria
