#include "text/dialects/replies.h"

#include <nlohmann/json.hpp>
#include <ostream>

namespace scoria::testing {
namespace {

using Json = nlohmann::ordered_json;

struct Recorder final : dialects::ReplySink {
  void add_reasoning(std::string_view text) override {
    parsed.parts.reasoning += text;
    parsed.order.append(text.size(), 'r');
  }
  void add_text(std::string_view text) override {
    parsed.parts.text += text;
    parsed.order.append(text.size(), 't');
  }
  void add_call(ToolCall call) override {
    parsed.parts.calls.push_back(call.name + " " + call.arguments);
    parsed.order += 'c';
  }

  Parsed parsed;
};

template <typename Item, size_t kSize>
const Item& one_of(const Item (&items)[kSize], std::mt19937& random) {
  return items[random() % kSize];
}

std::string awkward_text(std::mt19937& random) {
  // clang-format off
  static constexpr std::string_view kPieces[] = {
      "\n", "\n\n", "    ", "\t", "\r\n", "\"", "'", "\"\"\"", "\\", "\\n", "\\u0041", "{", "}", "[", "]", "(", ")",
      ",", ":", "=", "42", "true", "None", "null", "1e5", "ls -la", "é世🎉", "\x01", "`", "```", "<", "&amp;",
      "<tool_call>", "</tool_call>", "<function=f>", "</parameter>x", "<parameter=a>", "</function>x", "<think>",
      "</think>", "<|tool_call>", "<tool_call|>", "<channel|>", "<|end|>", "<|call|>", "<|channel|>",
      "<|tool_call_end|>", "<|python_tag|>", R"({"name": "f", "parameters": {}})"};
  // clang-format on
  std::string text;
  for (unsigned count = random() % 6; count > 0; --count) text += one_of(kPieces, random);
  return text;
}

Json made_up_value(std::mt19937& random, int depth);

Json made_up_object(std::mt19937& random, int depth) {
  static constexpr const char* kKeys[] = {"path",     "type", "description", "items", "properties", "name",
                                          "required", "from", "größe",       "Zeta",  "a-b",        "x.y"};
  Json object = Json::object();
  for (unsigned count = random() % 5; count > 0; --count) {
    object[one_of(kKeys, random)] = made_up_value(random, depth + 1);
  }
  return object;
}

Json made_up_value(std::mt19937& random, int depth) {
  static constexpr double kReals[] = {2.5, -0.125, 1e100, 1e-7, 100.0};
  static constexpr int64_t kIntegers[] = {0, -7, 42, INT64_MAX, INT64_MIN};
  switch (random() % (depth < 3 ? 10 : 8)) {
    case 0: return nullptr;
    case 1: return random() % 2 == 0;
    case 2: return one_of(kIntegers, random);
    case 3: return one_of(kReals, random);
    case 8: return made_up_object(random, depth);
    case 9: {
      Json array = Json::array();
      for (unsigned count = random() % 4; count > 0; --count)
        array.push_back(made_up_value(random, depth + 1));
      return array;
    }
    default: return awkward_text(random);
  }
}

}  // namespace

std::ostream& operator<<(std::ostream& out, const Parts& parts) {
  const Json shown = {{"reasoning", parts.reasoning}, {"text", parts.text}, {"calls", parts.calls}};
  return out << shown.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Parsed parse(const dialects::ParserOptions& options, std::string_view reply, dialects::Ending ending,
             size_t longest_piece, std::mt19937* random) {
  const std::unique_ptr<dialects::ReplyParser> parser = dialects::make_reply_parser(options);
  Recorder recorder;
  while (!reply.empty()) {
    const std::string_view piece =
        reply.substr(0, random != nullptr ? (*random)() % (longest_piece + 1) : longest_piece);
    parser ? parser->push(piece, recorder) : recorder.add_text(piece);
    reply.remove_prefix(piece.size());
  }
  recorder.parsed.before_end = recorder.parsed.parts;
  if (parser) parser->finish(ending, recorder);
  return recorder.parsed;
}

MadeUpCall make_up_call(const std::string& name, std::mt19937& random) {
  const Json arguments = made_up_object(random, 0);
  Json properties = Json::object();
  for (const auto& [key, value] : arguments.items()) {
    properties[key] = {{"type", value.is_number_integer() ? "integer" : value.type_name()}};
  }
  const Json schema = {{"type", "object"}, {"properties", properties}};
  return {.tool = {.name = name, .parameters = schema.dump()},
          .call = {.id = "id_" + name, .name = name, .arguments = arguments.dump()}};
}

bool is_json_object(std::string_view text) {
  return Json::parse(text, nullptr, false).is_object();
}

bool is_same_call(std::string_view parsed, const ToolCall& call, bool in_order) {
  if (!parsed.starts_with(call.name + " ")) return false;
  parsed.remove_prefix(call.name.size());
  // As text, since the library holds 100 and 100.0 equal.
  if (in_order) return Json::parse(parsed).dump() == Json::parse(call.arguments).dump();
  return nlohmann::json::parse(parsed).dump() == nlohmann::json::parse(call.arguments).dump();
}

}  // namespace scoria::testing
