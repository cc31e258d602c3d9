#include "chat/chat_template.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "chat/template_files.h"
#include "text/jinja/from_json.h"
#include "text/jinja/template.h"

namespace scoria {
namespace {

using jinja::Entry;
using jinja::String;
using jinja::Value;

// Some templates build a marker from the role, as in '<|' + message.role + '|>'. These roles may take part in
// one; any other could spell a marker of its choosing, so it stays text.
constexpr std::string_view kKnownRoles[] = {"assistant", "developer",   "environment", "function", "ipython",
                                            "model",     "observation", "system",      "tool",     "user"};

Value with_trusted_role(const Value& message) {
  const jinja::Dict* fields = message.if_dict();
  if (fields == nullptr)
    fail(ErrorKind::invalid_argument, "a message must be an object, not {}", message.type_name());
  const Value* role = jinja::find_entry(fields->entries(), "role");
  if (role == nullptr || role->if_string() == nullptr ||
      std::ranges::count(kKnownRoles, role->string().view()) == 0) {
    return message;
  }
  std::vector<Entry> entries(fields->entries().begin(), fields->entries().end());
  jinja::set_entry(entries, String("role"), String(role->string().view(), jinja::Origin::trusted));
  return Value::dict(std::move(entries));
}

jinja::Variables standard_variables(const ChatTemplate::SpecialTokens& special_tokens, const Value& messages,
                                    const Value& tools, bool add_generation_prompt) {
  jinja::Variables variables;
  for (const auto& [name, text] : special_tokens) variables[name] = String(text, jinja::Origin::trusted);
  std::vector<Value> items;
  for (const Value& message : messages.if_list()->items()) items.push_back(with_trusted_role(message));
  variables["messages"] = Value::list(std::move(items));
  variables["tools"] = tools;
  variables["documents"] = jinja::None{};
  variables["add_generation_prompt"] = add_generation_prompt;
  return variables;
}

void add_variables(const OrderedJson& given, jinja::Variables& variables) {
  if (!given.is_object()) {
    fail(ErrorKind::invalid_argument, "the chat template's variables must be an object, not {}",
         given.type_name());
  }
  for (const auto& [name, value] : given.get_ref<const OrderedJson::object_t&>()) {
    if (name == "messages" || name == "tools" || name == "add_generation_prompt") {
      fail(ErrorKind::invalid_argument,
           "the chat template's variable '{}' comes from the request and cannot be set", name);
    }
    variables[name] = jinja::from_json(value);
  }
}

bool is_given(const OrderedJson* json) {
  return json != nullptr && !json->is_null();
}

}  // namespace

std::optional<ChatTemplate> ChatTemplate::load(const Folder& folder) {
  TemplateSources sources = read_template_files(folder);
  if (!sources.by_default) return std::nullopt;
  ChatTemplate result(*sources.by_default, std::move(sources.special_tokens));
  if (sources.tool_use) {
    result.tool_use_ = std::make_shared<const jinja::Template>(*sources.tool_use);
    result.source_ = std::make_shared<const std::string>(*sources.by_default + *sources.tool_use);
  }
  return result;
}

ChatTemplate::ChatTemplate(std::string_view source, SpecialTokens special_tokens)
    : default_(std::make_shared<const jinja::Template>(source)),
      special_tokens_(std::move(special_tokens)),
      source_(std::make_shared<const std::string>(source)) {}

std::string_view ChatTemplate::special_token(std::string_view name) const {
  const auto found = special_tokens_.find(name);
  return found != special_tokens_.end() ? std::string_view(found->second) : std::string_view();
}

MarkedText ChatTemplate::render(const OrderedJson& messages, const RenderOptions& options) const {
  const bool has_tools = is_given(options.tools);
  if (has_tools && !options.tools->is_array()) {
    fail(ErrorKind::invalid_argument, "the tools must be an array, not {}", options.tools->type_name());
  }
  if (!messages.is_array()) {
    fail(ErrorKind::invalid_argument, "the messages must be an array, not {}", messages.type_name());
  }
  jinja::Variables variables = standard_variables(
      special_tokens_, jinja::from_json(messages),
      has_tools ? jinja::from_json(*options.tools) : jinja::None{}, options.add_generation_prompt);
  if (is_given(options.variables)) add_variables(*options.variables, variables);

  const jinja::Template& chosen = has_tools && tool_use_ ? *tool_use_ : *default_;
  return chosen.render(variables, options.now.value_or(std::chrono::system_clock::now()));
}

MarkedText ChatTemplate::render(const Value& messages, const Value& tools, const Value& settings,
                                std::string_view variables_json, const jinja::Limits& limits,
                                std::optional<int64_t> time) const {
  jinja::Variables variables = standard_variables(special_tokens_, messages, tools, true);
  for (const auto& [name, value] : settings.if_dict()->entries()) {
    variables[std::string(name.string().view())] = value;
  }
  if (!variables_json.empty()) {
    const OrderedJson given =
        parse_ordered_json(variables_json, "the chat template's configuration", ErrorKind::invalid_argument);
    if (is_given(&given)) add_variables(given, variables);
  }
  const jinja::Template& chosen = !tools.is_none() && tool_use_ ? *tool_use_ : *default_;
  using Clock = std::chrono::system_clock;
  return chosen.render(variables, time ? Clock::from_time_t(*time) : Clock::now(), limits);
}

}  // namespace scoria
