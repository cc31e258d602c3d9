#include <memory>

#include "apps/commands/commands.h"
#include "apps/input.h"
#include "apps/model_flags.h"
#include "apps/output.h"
#include "apps/reply.h"
#include "apps/request_flags.h"
#include "base/error.h"
#include "base/file.h"

namespace scoria::cli {
namespace {

constexpr int kDefaultMaxTokens = 100;
constexpr int64_t kMaxSchemaFileBytes = 1 << 20;

struct Options {
  ModelFlags model;
  RequestFlags request;
  std::string prompt = "hello";
  std::string json_schema;
  bool ignore_chat_template = false;
  bool json = false;
};

std::string read_schema(const std::string& given) {
  std::string schema = given.starts_with('@') ? read_file(given.substr(1), kMaxSchemaFileBytes) : given;
  if (schema.empty()) fail(ErrorKind::invalid_argument, "--json-schema is empty; expected a JSON object");
  return schema;
}

void refuse_template_flags(const RequestFlags& request, const char* why) {
  const std::pair<const char*, bool> flags[] = {
      {"--system-prompt", request.system_prompt.has_value()},
      {"--image", !request.images.empty()},
      {"--chat-template-config", !request.template_variables.empty()},
      {"--reasoning", request.reasoning.enabled == true},
      {"--no-reasoning", request.reasoning.enabled == false},
      {"--reasoning-effort", !request.reasoning.effort.empty()},
      {"--reasoning-budget", request.reasoning.budget.has_value()}};
  for (const auto& [flag, is_given] : flags) {
    if (is_given) fail(ErrorKind::invalid_argument, "{} needs the chat template, but {}", flag, why);
  }
}

Prompt make_prompt(const Options& options, const Engine& engine, const std::string& text) {
  if (!engine.has_chat_template()) refuse_template_flags(options.request, "this model has none");
  if (options.ignore_chat_template || !engine.has_chat_template()) return TextPrompt{text};
  return options.request.chat_prompt({{.role = "user", .content = text}});
}

void run(const Options& options) {
  if (options.ignore_chat_template) refuse_template_flags(options.request, "--ignore-chat-template is set");
  const std::string text = options.prompt == "-" ? read_all_input() : options.prompt;
  Engine engine(options.model.resolve(!options.request.images.empty()));
  Request request = options.request.request(make_prompt(options, engine, text));
  request.json_schema = options.json_schema;
  const Reply reply = stream_reply(engine, request, {.print_text = !options.json});
  if (options.json) reply_json(engine, reply).print();
  if (!options.request.verbose) return;
  explain_length(engine, reply.outcome);
  print_note(formatted("{}; on {}", describe(reply.outcome), describe(engine.info().device)));
}

}  // namespace

Action define_generate(Flags& flags) {
  const auto options = std::make_shared<Options>();
  options->model.define(flags);
  options->model.define_disk_cache(flags);
  flags.text("--prompt,-p", "TEXT", options->prompt, "The prompt; - reads standard input (default: hello)");
  flags.toggle("--ignore-chat-template", options->ignore_chat_template, "Continue the prompt as it is");
  flags.add(
      {.names = "--json-schema",
       .value = "JSON",
       .help = "A JSON Schema that the reply must fit, or @FILE for one in a file",
       .read = [&schema = options->json_schema](const std::string& given) { schema = read_schema(given); }});
  options->request.define(flags, kDefaultMaxTokens);
  flags.json(options->json);
  return [options] { run(*options); };
}

}  // namespace scoria::cli
