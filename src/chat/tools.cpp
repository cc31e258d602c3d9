#include "chat/tools.h"

#include <algorithm>
#include <set>

#include "base/error.h"
#include "chat/template_input.h"
#include "text/dialects/literal_reader.h"
#include "text/dialects/schema.h"

namespace scoria::chat {
namespace {

using dialects::Literal;

void check_names(const ChatPrompt& prompt) {
  if (prompt.tools.size() > kMaxTools) {
    fail(ErrorKind::invalid_argument, "there are {} tools; expected at most {}", prompt.tools.size(),
         kMaxTools);
  }
  std::set<std::string_view> names;
  for (const Tool& tool : prompt.tools) {
    if (tool.name.empty() || tool.name.size() > dialects::kMaxToolNameBytes ||
        !std::ranges::all_of(tool.name, dialects::is_name_character)) {
      fail(ErrorKind::invalid_argument, "a tool is named {}; expected 1 to {} letters, digits and _ - . : /",
           printable(tool.name), dialects::kMaxToolNameBytes);
    }
    if (!names.insert(tool.name).second) {
      fail(ErrorKind::invalid_argument, "two tools are named {}; expected names to differ",
           printable(tool.name));
    }
  }
  const ToolChoice& choice = prompt.tool_choice;
  if (choice.kind == ToolChoice::Kind::named && !names.contains(choice.name)) {
    fail(ErrorKind::invalid_argument, "tool_choice names {}, which is not one of the tools",
         printable(choice.name));
  }
  if (choice.kind == ToolChoice::Kind::required && names.empty()) {
    fail(ErrorKind::invalid_argument, "tool_choice requires a call, but there are no tools");
  }
}

Literal schema_of(const Tool& tool) {
  const std::string_view text =
      tool.parameters.empty() ? std::string_view(R"({"type": "object", "properties": {}})") : tool.parameters;
  if (text.size() > kMaxSchemaBytes) {
    fail(ErrorKind::invalid_argument, "the parameters of the tool {} take {} bytes; expected at most {}",
         printable(tool.name), text.size(), kMaxSchemaBytes);
  }
  std::optional<dialects::ParsedLiteral> parsed = dialects::parse_literal(text);
  if (!parsed || !parsed->is_json || !parsed->value.is_object()) {
    fail(ErrorKind::invalid_argument,
         "the parameters of the tool {} must be a JSON object, at most {} levels deep and {} keys wide, not "
         "{}",
         printable(tool.name), dialects::kMaxLiteralDepth, dialects::kMaxLiteralKeys, printable(text));
  }
  return std::move(parsed->value);
}

// Some templates write a schema in a notation of their own, and lose or trip over what it lacks. For those, a
// schema is reduced to plain types, and a parameter that loses by it has its schema quoted in its
// description.
class SchemaReducer {
 public:
  explicit SchemaReducer(const TemplateTraits& traits) : traits_(traits) {}

  void reduce_function(Literal& function) const {
    const Literal schema = std::move(*function.find("parameters"));
    Literal reduced = Literal::object();
    reduced.add("type", Literal::string("object"));
    reduced.add("properties", all_properties(schema));
    for (Literal& parameter : reduced.items.back().items) {
      const std::string json = to_json(parameter);
      if (!reduce_property(parameter)) add_note(parameter, "Schema: " + json);
    }
    if (const Literal* required = required_of(schema)) reduced.add("required", *required);
    function.set("parameters", std::move(reduced));

    add_note(function, "");  // they cannot do without a description
    for (const char* keyword : {"$defs", "definitions"}) {
      if (const Literal* definitions = schema.find(keyword)) {
        add_note(function, formatted("{}: {}", keyword, to_json(*definitions)));
      }
    }
  }

 private:
  static void add_note(Literal& subject, const std::string& note) {
    const Literal* old = subject.find("description");
    const std::string text = old != nullptr ? old->text : "";
    subject.set("description", Literal::string(text + (text.empty() || note.empty() ? "" : " ") + note));
  }

  static Literal all_properties(const Literal& schema) {
    Literal all = Literal::object();
    for (const Literal* branch : dialects::branches_of(schema, schema)) {
      const Literal* properties = branch->find("properties");
      if (properties == nullptr || !properties->is_object()) continue;
      all.items.insert(all.items.end(), properties->items.begin(), properties->items.end());
    }
    all.merge_repeated_keys();
    return all;
  }

  // Of the schema, or of the one that it refers to.
  static const Literal* required_of(const Literal& schema) {
    const Literal* required = schema.find("required");
    if (required == nullptr && schema.find("$ref") != nullptr) {
      const std::vector<const Literal*> branches = dialects::branches_of(schema, schema);
      if (branches.size() > 1) required = branches[1]->find("required");
    }
    return required != nullptr && required->is_array() ? required : nullptr;
  }

  // "X or null" is how generated schemas say that X is optional.
  static void unwrap_optional(Literal& schema) {
    const auto is_null = [](const Literal& option) {
      const Literal* type = option.is_string() ? &option : option.find("type");
      return type != nullptr && type->text == "null";
    };
    for (const char* keyword : {"anyOf", "oneOf", "allOf", "type"}) {
      const Literal* options = schema.find(keyword);
      if (options == nullptr || !options->is_array()) continue;
      const size_t nulls = std::ranges::count_if(options->items, is_null);
      if (options->items.size() != nulls + 1) continue;
      Literal only = *std::ranges::find_if_not(options->items, is_null);
      schema.erase(keyword);
      if (only.is_object()) {
        schema.items.insert(schema.items.begin(), only.items.begin(), only.items.end());
        schema.merge_repeated_keys();
      } else if (only.is_string()) {
        schema.set("type", std::move(only));
      }
      if (nulls > 0) schema.set("nullable", {Literal::Kind::boolean, "true"});
    }
  }

  // These return whether nothing was lost.

  static bool keep_plain_keywords(Literal& schema) {
    const auto is_strings = [](const Literal& list) {
      return list.is_array() && std::ranges::all_of(list.items, &Literal::is_string);
    };
    const bool has_enum = schema.find("enum") != nullptr;
    const auto is_lost = [&](const Literal& member) {
      const std::string_view key = member.key;
      if (key == "type" || key == "description") return !member.is_string();
      if (key == "enum" || key == "required") return !is_strings(member);
      if (key == "properties" || key == "items") return !member.is_object();
      if (key == "default") return has_enum && !member.is_string();
      if (key == "additionalProperties") return !member.items.empty();
      return key == "$ref" || key.ends_with("Of") || key == "const" || key == "prefixItems" ||
             key == "patternProperties";
    };
    return std::erase_if(schema.items, is_lost) == 0;
  }

  bool reduce(Literal& schema) const {
    if (!schema.is_object()) schema = {.kind = Literal::Kind::object, .key = schema.key};
    unwrap_optional(schema);
    bool is_whole = keep_plain_keywords(schema);
    for (const auto& [keyword, type] :
         {std::pair{"properties", "object"}, {"items", "array"}, {"enum", "string"}}) {
      if (schema.find("type") == nullptr && schema.find(keyword) != nullptr) {
        schema.add("type", Literal::string(type));
      }
    }
    if (Literal* properties = schema.find("properties")) {
      for (Literal& property : properties->items) is_whole &= reduce_property(property);
    } else if (const Literal* type = schema.find("type"); type != nullptr && type->text == "object") {
      schema.add("properties", Literal::object());  // or its keywords are taken for them
    }
    if (Literal* items = schema.find("items")) {
      is_whole &= reduce(*items);
      const bool is_nested = items->find("items") != nullptr;
      is_whole &= !is_nested && (traits_.objects_in_arrays || items->find("properties") == nullptr);
    }
    return is_whole;
  }

  bool reduce_property(Literal& property) const {
    static const std::set<std::string_view> keywords{"description", "nullable", "properties", "required",
                                                     "type"};
    if (!traits_.keyword_parameters && keywords.contains(property.key)) property.key += kShield;
    return reduce(property);
  }

  const TemplateTraits& traits_;
};

}  // namespace

Literal declaration(std::string_view name, std::string_view description, Literal schema) {
  Literal function = Literal::object();
  function.add("name", Literal::string(name));
  if (!description.empty()) function.add("description", Literal::string(description));
  function.add("parameters", std::move(schema));
  Literal tool = Literal::object();
  tool.add("type", Literal::string("function"));
  tool.add("function", std::move(function));
  return tool;
}

std::vector<Literal> declare_tools(const ChatPrompt& prompt, const TemplateTraits& traits) {
  check_names(prompt);
  std::vector<Literal> declarations;
  for (const Tool& tool : prompt.tools) {
    declarations.push_back(declaration(tool.name, tool.description, schema_of(tool)));
    if (traits.tools && !traits.whole_schemas) {
      SchemaReducer(traits).reduce_function(*declarations.back().find("function"));
    }
  }
  if (prompt.tool_choice.kind == ToolChoice::Kind::none) declarations.clear();
  return declarations;
}

MarkedText describe_tools(std::span<const Literal> declarations, const dialects::CallForm& form) {
  MarkedText text{"# Tools\n\nYou can call these functions. Their parameters are given as JSON Schema.\n\n"};
  for (const Literal& tool : declarations)
    dialects::append_literal(text, to_json(*tool.find("function")) + "\n");
  text.text +=
      "\nTo call one, write the following and end your turn. The result comes in the next message.\n\n";
  dialects::WrittenCall example{.name = "function_name"};
  example.arguments.add("parameter_name", Literal::string("value"));
  form.write({&example, 1}, text);
  return text;
}

}  // namespace scoria::chat
