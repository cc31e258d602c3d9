#include "scoria/engine.h"

#include "base/error.h"
#include "engine/core.h"
#include "engine/mailbox.h"
#include "engine/validation.h"

namespace scoria {

void RequestHandle::cancel() const {
  if (control_) control_->cancel();
}

EventStream& EventStream::operator=(EventStream&& other) noexcept {
  if (this == &other) return *this;
  cancel();
  handle_ = std::move(other.handle_);
  mailbox_ = std::move(other.mailbox_);
  return *this;
}

EventStream::~EventStream() {
  cancel();
}

std::optional<Event> EventStream::next() {
  return mailbox_ ? mailbox_->take(std::nullopt) : std::nullopt;
}

std::optional<Event> EventStream::next(std::chrono::milliseconds timeout) {
  return mailbox_ ? mailbox_->take(timeout) : std::nullopt;
}

Engine::Engine(const EngineOptions& options) : Engine(std::make_unique<engine::Core>(options, nullptr)) {}
Engine::Engine(std::unique_ptr<engine::Core> core) : core_(std::move(core)) {}
Engine::~Engine() = default;
Engine::Engine(Engine&&) noexcept = default;
Engine& Engine::operator=(Engine&&) noexcept = default;

// Rendering, tokenizing, decoding and checking run on the caller's thread, where they hold up nobody else.
RequestHandle Engine::submit(const Request& request, EventCallback on_event) {
  const auto submitted = engine::Clock::now();
  if (!on_event) fail(ErrorKind::invalid_argument, "the event callback is empty; expected a function");
  return core_->submit(request, tokenize(request.prompt), std::move(on_event), submitted);
}

EventStream Engine::submit(const Request& request) {
  EventStream stream;
  stream.mailbox_ = std::make_shared<engine::Mailbox>();
  stream.handle_ =
      submit(request, [mailbox = stream.mailbox_](Event event) { mailbox->put(std::move(event)); });
  return stream;
}

Reply Engine::generate(const Request& request) {
  Reply reply;
  EventStream stream = submit(request);
  while (std::optional<Event> event = stream.next()) {
    if (event->error) throw Error(*event->error);
    reply.reasoning += event->reasoning;
    reply.text += event->text;
    for (ToolCall& call : event->tool_calls) reply.tool_calls.push_back(std::move(call));
    if (event->kind == EventKind::token) reply.tokens.push_back(event->token);
    if (event->kind == EventKind::finished) reply.outcome = std::move(event->outcome);
  }
  return reply;
}

void Engine::drop_cache(const std::string& tenant) {
  core_->loop->drop_cache(tenant);
}

std::vector<Token> Engine::tokenize(const Prompt& prompt) const {
  core_->image_intake.check(prompt);
  return core_->image_intake.expand(prompt, core_->codec.encode(prompt));
}

std::string Engine::detokenize(std::span<const Token> tokens) const {
  engine::validate_tokens(tokens, core_->info.model.vocabulary, "the text to decode");
  return core_->codec.tokenizer().decode(tokens);
}

bool Engine::has_tokenizer() const {
  return core_->codec.has_tokenizer();
}

bool Engine::has_chat_template() const {
  return core_->codec.has_chat_template();
}

const EngineInfo& Engine::info() const {
  return core_->info;
}

Statistics Engine::statistics() const {
  return core_->loop->statistics();
}

Health Engine::health() const {
  return core_->loop->health();
}

}  // namespace scoria
