#include "server/openai/completions.h"

#include <ctime>
#include <utility>

#include "base/error.h"
#include "server/adapter/fresh_id.h"
#include "server/adapter/images.h"
#include "server/openai/choice.h"
#include "server/openai/errors.h"
#include "server/openai/requests.h"
#include "server/serving/generation.h"

namespace scoria::server::openai {
namespace {

// What one response may hold in memory before it is sent.
constexpr size_t kMaxPendingBytes = size_t{256} << 20;

struct Endpoint {
  const char* id_prefix;
  const char* object;
  const char* chunk_object;
  CompletionRequest (*read)(const Field& body);
};

constexpr Endpoint kChat{"chatcmpl-", "chat.completion", "chat.completion.chunk", read_chat_request};
constexpr Endpoint kText{"cmpl-", "text_completion", "text_completion", read_text_request};

// The members that every chunk repeats.
std::string heading_of(const Endpoint& endpoint, bool stream, std::string_view model) {
  std::string text;
  JsonWriter json(text);
  json.member("id", fresh_id(endpoint.id_prefix));
  json.member("object", stream ? endpoint.chunk_object : endpoint.object);
  json.member("created", std::time(nullptr)).member("model", model);
  return text;
}

class CompletionResponder final : public Responder {
 public:
  CompletionResponder(Call call, std::string heading, const CompletionRequest& request,
                      std::vector<std::unique_ptr<Choice>> choices)
      : call_(std::move(call)),
        heading_(std::move(heading)),
        samples_(request.samples),
        stream_(request.stream),
        stream_usage_(request.stream_usage),
        choices_(std::move(choices)) {}

  void on_start() override {
    if (!stream_) return;
    call_.exchange->begin_stream();
    for (const std::unique_ptr<Choice>& choice : choices_) send_news(*choice);
  }

  void on_event(int sequence, const Event& event) override {
    Choice& choice = *choices_[sequence];
    pending_bytes_ -= choice.pending_bytes();
    choice.add(event);
    if (stream_) send_news(choice);
    pending_bytes_ += choice.pending_bytes();
    if (std::cmp_greater(pending_bytes_, kMaxPendingBytes)) {
      fail(ErrorKind::invalid_argument, "the response is over the limit of {} bytes; ask for less at once",
           kMaxPendingBytes);
    }
    if (event.is_last()) count(sequence, event.outcome.usage);
  }

  void on_silence() override { call_.exchange->write(": keep-alive\n\n"); }

  void on_finish() override {
    if (!stream_) {
      JsonWriter json = begin_message("");
      for (const std::unique_ptr<Choice>& choice : choices_) choice->take(json, false);
      end_with_usage(json);
      call_.respond_json(std::move(message_));
      return;
    }
    if (stream_usage_) {
      JsonWriter json = begin_message("data: ");
      end_with_usage(json);
      call_.exchange->write(message_ += "\n\n");
    }
    end_stream();
  }

  void on_failure(const Failure& failure) override {
    if (!call_.exchange->has_begun()) {
      call_.fail(failure);
      return;
    }
    call_.exchange->write("data: " + error_json(failure) + "\n\n");
    end_stream();
  }

 private:
  // A prompt counts once, however many choices it has.
  void count(int sequence, const Usage& usage) {
    generated_tokens_ += usage.generated_tokens;
    reasoning_tokens_ += usage.reasoning_tokens;
    if (sequence % samples_ != 0) return;
    prompt_tokens_ += usage.prompt_tokens;
    cached_tokens_ += usage.cached_tokens;
  }

  // Leaves the writer inside `choices`.
  JsonWriter begin_message(std::string_view prefix) {
    message_ = prefix;
    JsonWriter json(message_);
    json.object().raw(heading_).array("choices");
    return json;
  }

  void end_with_usage(JsonWriter& json) const {
    json.end().object("usage").member("prompt_tokens", prompt_tokens_);
    json.member("completion_tokens", generated_tokens_)
        .member("total_tokens", prompt_tokens_ + generated_tokens_);
    json.object("prompt_tokens_details").member("cached_tokens", cached_tokens_).end();
    json.object("completion_tokens_details").member("reasoning_tokens", reasoning_tokens_).end_all();
  }

  void send_news(Choice& choice) {
    if (!choice.has_news()) return;
    JsonWriter json = begin_message("data: ");
    choice.take(json, true);
    json.end();
    if (stream_usage_) json.member("usage", nullptr);
    json.end();
    call_.exchange->write(message_ += "\n\n");
  }

  void end_stream() const {
    call_.exchange->write("data: [DONE]\n\n");
    call_.exchange->end_stream();
  }

  const Call call_;
  const std::string heading_;
  const int samples_;
  const bool stream_;
  const bool stream_usage_;
  const std::vector<std::unique_ptr<Choice>> choices_;
  std::string message_;  // reused, so that a chunk allocates nothing
  int64_t pending_bytes_ = 0;
  int64_t prompt_tokens_ = 0;
  int64_t cached_tokens_ = 0;
  int64_t generated_tokens_ = 0;
  int64_t reasoning_tokens_ = 0;
};

PromptText text_of(const TokenizedRequest& prompt, const Runner& engine, bool is_needed) {
  // Anything wrong with the prompt is the engine's to report.
  if (!is_needed || prompt.tokens.empty() || prompt.tokens.size() > engine.info().memory.context) return {};
  PromptText result{.first_token = prompt.tokens[0]};
  if (const auto* raw = std::get_if<TextPrompt>(&prompt.request.prompt)) {
    result.text = raw->text;
  } else if (engine.has_tokenizer()) {
    result.text = engine.detokenize(prompt.tokens);
  }
  return result;
}

void start(const Call& call, const LeasePtr& lease, const Endpoint& endpoint, CompletionRequest& request) {
  check_sequence_count(lease->model, request.prompts.size() * request.samples);
  const Vocabulary vocabulary(lease->engine);
  const Request& settings = request.settings;
  std::vector<TokenizedRequest> prompts;
  std::vector<std::unique_ptr<Choice>> choices;
  size_t echoed_bytes = 0;
  for (Prompt& given : request.prompts) {
    TokenizedRequest& prompt = prompts.emplace_back(settings, load_and_tokenize(call, lease, given));
    prompt.request.prompt = std::move(given);
    const bool is_chat = &endpoint == &kChat;
    const PromptText text = text_of(prompt, lease->engine, !is_chat && (request.echo || settings.logprobs));
    echoed_bytes += request.echo ? text.text.size() * request.samples : 0;
    if (echoed_bytes > kMaxPendingBytes) {
      fail(ErrorKind::invalid_argument,
           "the echoed prompts are over the limit of {} bytes; ask for less at once", kMaxPendingBytes);
    }
    for (int sample = 0; sample < request.samples; ++sample) {
      const auto index = static_cast<int>(choices.size());
      choices.push_back(is_chat ? make_chat_choice(index, vocabulary, settings)
                                : make_text_choice(index, vocabulary, settings, text, request.echo));
    }
  }
  generate(call, lease, std::move(prompts), request.samples,
           std::make_unique<CompletionResponder>(
               call, heading_of(endpoint, request.stream, lease->model.name()), request, std::move(choices)));
}

void complete(const Call& call, const Endpoint& endpoint) {
  const auto request = std::make_shared<CompletionRequest>(endpoint.read(call.take_json_body()));
  call.with_model(request->model, [request, &endpoint](const Call& same, const LeasePtr& lease) {
    start(same, lease, endpoint, *request);
  });
}

}  // namespace

void complete_chat(const Call& call) {
  complete(call, kChat);
}

void complete_text(const Call& call) {
  complete(call, kText);
}

}  // namespace scoria::server::openai
