#include "fleet/remote_runner.h"

#include <ctime>
#include <future>

#include "base/error.h"
#include "engine/text_codec.h"

namespace scoria::fleet {
namespace {

using Clock = std::chrono::steady_clock;

constexpr Time kLongestUpload = std::chrono::minutes(5);

}  // namespace

std::optional<Answer> RemoteRunner::ask_to_tokenize(const Prompt& prompt) const {
  const auto promise = std::make_shared<std::promise<std::optional<Answer>>>();
  std::future<std::optional<Answer>> future = promise->get_future();
  parts_.loop->post([this, promise, order = Order{.body = Tokenize{info_.model_hash, prompt}}]() mutable {
    PeerPtr chosen;
    for (const PeerPtr& peer : parts_.roster.peers()) {
      const OfferedModel* offer = peer->ready_offer_of(info_.model_hash);
      if (offer == nullptr || offer->max_image_tokens != info_.model.max_image_tokens) continue;
      if (!chosen || peer->load() < chosen->load()) chosen = peer;
    }
    if (!chosen) return promise->set_value(std::nullopt);
    try {
      parts_.roster.send(chosen, order, [this, promise, chosen](Answer* answer) {
        if (answer == nullptr) return promise->set_value(std::nullopt);
        parts_.roster.cancel(chosen, answer->id);  // whatever it is, there will be no second
        promise->set_value(std::move(*answer));
      });
    } catch (const std::exception&) {
      promise->set_exception(std::current_exception());
    }
  });
  const Clock::time_point deadline = Clock::now() + kLongestUpload;
  while (future.wait_for(kHeartbeat) != std::future_status::ready) {
    if (parts_.is_closed || Clock::now() > deadline) return std::nullopt;
  }
  return future.get();
}

std::vector<Token> RemoteRunner::tokenize(const Prompt& prompt) const {
  if (!has_images(prompt)) return codec_->encode(prompt);
  for (Time waited(0); waited <= parts_.patience && !parts_.is_closed; waited += kHeartbeat) {
    if (std::optional<Answer> answer = ask_to_tokenize(prompt)) {
      if (auto* tokenized = std::get_if<Tokenized>(&answer->body)) return std::move(tokenized->tokens);
      const auto* declined = std::get_if<Declined>(&answer->body);
      if (declined != nullptr && is_the_requests_fault(declined->kind)) {
        throw Error(declined->kind, declined->message);
      }
    }
    std::this_thread::sleep_for(kHeartbeat);
  }
  throw server::Refusal(parts_.is_closed ? server::shutting_down() : no_worker());
}

server::Ticket RemoteRunner::submit(const Request& request, std::vector<Token> tokens,
                                    server::Watcher watcher, Clock::time_point arrived) {
  const int context = info_.memory.context;
  if (std::ssize(tokens) > context) {
    throw ContextOverflow(formatted("the prompt has {} tokens, but the window holds {}; shorten the prompt",
                                    tokens.size(), context),
                          std::ssize(tokens), context);
  }
  Run run{info_.model_hash, request, std::move(tokens)};
  if (std::optional<uint64_t>& seed = run.request.sampling.seed; !seed) {
    crypto::fill_randomly(std::as_writable_bytes(std::span(&seed.emplace(), 1)));
  }
  if (auto* chat = std::get_if<ChatPrompt>(&run.request.prompt); chat != nullptr && !chat->time) {
    chat->time = std::time(nullptr);
  }
  const std::optional<Affinity> affinity = affinity_of(parts_.secret, run);
  const auto job =
      std::make_shared<Job>(Order{.body = std::move(run)}, &info_, affinity, std::move(watcher), arrived);
  Dispatcher& dispatcher = parts_.dispatcher;
  if (!parts_.loop->post([&dispatcher, job] { dispatcher.start(job); })) {
    throw server::Refusal(server::shutting_down());
  }
  const auto cancel = [&dispatcher, loop = parts_.loop, job] {
    loop->post([&dispatcher, job] { dispatcher.cancel(job); });
  };
  return {.cancel = cancel, .origin = [job] { return job->origin.value_or(server::Origin()); }};
}

}  // namespace scoria::fleet
