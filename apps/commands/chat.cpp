#include <unistd.h>

#include <atomic>
#include <csignal>
#include <memory>

#include "apps/commands/commands.h"
#include "apps/input.h"
#include "apps/line_editor.h"
#include "apps/model_flags.h"
#include "apps/output.h"
#include "apps/reply.h"
#include "apps/request_flags.h"
#include "base/error.h"

namespace scoria::cli {
namespace {

constexpr int kDefaultMaxTokens = 256;
constexpr const char* kHelp =
    "Ctrl-C stops a reply, Alt-Enter starts another line; r resets, h helps, q or Ctrl-D quits.";

struct Options {
  ModelFlags model;
  RequestFlags request;
  std::optional<std::string> first_message;
  bool ignore_chat_template = false;
  bool json = false;
};

std::atomic<bool> interrupted;

// Without SA_RESTART, so that Ctrl-C also ends the line editor's read.
void catch_interrupts() {
  struct sigaction action{};
  action.sa_handler = [](int) { interrupted = true; };
  ::sigaction(SIGINT, &action, nullptr);
}

// Each turn sends the whole conversation; the engine's prefix cache spares it the earlier turns.
class Conversation {
 public:
  Conversation(Engine& engine, const Options& options) : engine_(engine), options_(options) {}

  const std::vector<JsonValue>& replies() const { return replies_; }
  void reset() { messages_.clear(); }

  // A turn that fails, or is stopped before it has any text, leaves the conversation as it was.
  void answer(const std::string& message) {
    std::vector<Message> messages = messages_;
    messages.push_back({.role = "user", .content = message});
    interrupted = false;
    const Reply reply = stream_reply(engine_, options_.request.request(prompt_of(messages)),
                                     {.print_text = !options_.json, .stop = &interrupted});
    if (reply.outcome.reason != FinishReason::cancelled || !reply.text.empty()) {
      messages.push_back({.role = "assistant", .content = reply.text, .reasoning = reply.reasoning});
      messages_ = std::move(messages);
    }
    if (options_.json) replies_.push_back(reply_json(engine_, reply));
    explain_length(engine_, reply.outcome);
    if (options_.request.verbose) print_note("[" + describe(reply.outcome) + "]");
  }

 private:
  Prompt prompt_of(const std::vector<Message>& messages) const {
    if (!options_.ignore_chat_template) return options_.request.chat_prompt(messages);
    TextPrompt transcript;
    for (const Message& message : options_.request.chat_prompt(messages).messages) {
      transcript.text +=
          (transcript.text.empty() || message.role == "assistant" ? "" : "\n") + message.content;
    }
    return transcript;
  }

  Engine& engine_;
  const Options& options_;
  std::vector<Message> messages_;
  std::vector<JsonValue> replies_;
};

// A person can recover from a full window; the rest of a script would be answered out of context.
void take_turn(Conversation& conversation, const std::string& message, bool interactive) {
  try {
    conversation.answer(message);
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::context_overflow || !interactive) throw;
    print_error(error.what());
    print_note("With that message the conversation no longer fits, so it was dropped. Type r to start over.");
  }
}

void converse(Conversation& conversation, const std::optional<std::string>& first_message, bool interactive) {
  if (first_message) {
    take_turn(conversation, *first_message == "-" ? read_all_input() : *first_message, interactive);
  }
  std::optional<LineEditor> editor;
  if (interactive) editor.emplace();
  while (const auto line = interactive ? editor->read() : read_input_line()) {
    if (*line == "q") break;
    if (*line == "h") {
      print_note(kHelp);
    } else if (*line == "r") {
      conversation.reset();
      print_note("The conversation starts over.");
    } else if (line->find_first_not_of(" \t\n") != std::string::npos) {
      take_turn(conversation, *line, interactive);
    }
  }
}

void run(const Options& options) {
  const bool has_images = !options.request.images.empty();
  if (has_images && options.ignore_chat_template)
    fail(ErrorKind::invalid_argument, "--image needs the chat template, but --ignore-chat-template is set");
  Engine engine(options.model.resolve(has_images));
  if (!options.ignore_chat_template && !engine.has_chat_template()) {
    fail(ErrorKind::unsupported,
         "{} has no chat template; choose an instruct model, or use `scoria generate`",
         printable(options.model.model));
  }
  const bool interactive = ::isatty(STDIN_FILENO) != 0;
  if (interactive || options.request.verbose) {
    print_note(formatted("{} on {}, with a window of {} tokens", options.model.model,
                         describe(engine.info().device), engine.info().memory.context));
  }
  if (interactive) {
    print_note(kHelp);
    catch_interrupts();
  }

  Conversation conversation(engine, options);
  try {
    converse(conversation, options.first_message, interactive);
  } catch (const Error&) {  // the replies so far took time to compute
    if (!conversation.replies().empty()) JsonValue(conversation.replies()).print();
    throw;
  }
  if (options.json) JsonValue(conversation.replies()).print();
}

}  // namespace

Action define_chat(Flags& flags) {
  const auto options = std::make_shared<Options>();
  options->model.define(flags);
  options->model.define_disk_cache(flags);
  flags.text("--prompt,-p", "TEXT", options->first_message,
             "The first message; - reads all of standard input");
  flags.toggle("--ignore-chat-template", options->ignore_chat_template,
               "Continue the conversation as plain text");
  options->request.define(flags, kDefaultMaxTokens);
  flags.json(options->json);
  return [options] { run(*options); };
}

}  // namespace scoria::cli
