#include "fleet/dispatcher.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "engine/stall_probe.h"

namespace scoria::fleet {
namespace {

// A request that brings workers down must not go through the whole fleet.
constexpr int kMaxFruitlessMoves = 4;
// The least loaded are asked first, so more would hardly help.
constexpr int kMaxRefusalsForRoom = 3;
constexpr size_t kMaxWaiting = 16384;
constexpr int kMaxDenoisingSteps = 1 << 20;
constexpr double kMaxSeconds = 1e9;

int wanted_tokens(Job& job) {
  const int room = job.model->memory.context - static_cast<int>(job.run().tokens.size());
  return std::clamp(job.run().request.max_tokens.value_or(room), 0, room);
}

server::Failure queue_full() {
  return server::failure_of(Error(ErrorKind::overloaded, "the workers' queues are full; try again later"));
}

// Keeps those for which it holds, unless there are none.
template <typename Predicate>
void prefer(std::vector<PeerPtr>& peers, const Predicate& holds) {
  if (std::ranges::any_of(peers, holds)) std::erase_if(peers, std::not_fn(holds));
}

// Protocols rely on what an engine promises of its events, and a worker may be anybody's.
bool is_possible(const Event& event, Job& job) {
  const Request& request = job.run().request;
  if (event.error.has_value() != (event.kind == EventKind::failed)) return false;
  if (std::ssize(event.top_logprobs) > request.top_logprobs) return false;
  if (event.kind == EventKind::canvas) {
    return request.diffusion.previews && event.canvas.tokens.size() == event.canvas.settled.size();
  }
  if (event.kind == EventKind::prompt_token) {
    return request.score_prompt && event.logprob && event.position < std::ssize(job.run().tokens);
  }
  if (event.kind != EventKind::token) return event.error || job.tokens_heard >= job.tokens.size();
  if (job.tokens_heard < job.tokens.size()) return event.token == job.tokens[job.tokens_heard];
  return std::ssize(job.tokens) < wanted_tokens(job) && event.token >= 0 &&
         event.token < job.model->model.vocabulary &&
         event.logprob.has_value() == (request.logprobs || request.top_logprobs > 0);
}

// What the gateway knows for itself replaces the worker's word, and times count from the arrival here.
void correct(Outcome& outcome, Job& job) {
  Usage& usage = outcome.usage;
  usage.prompt_tokens = static_cast<int>(job.run().tokens.size());
  usage.generated_tokens = static_cast<int>(job.tokens.size());
  usage.cached_tokens = std::clamp(usage.cached_tokens, 0, usage.prompt_tokens);
  usage.image_tokens = std::clamp(usage.image_tokens, 0, usage.prompt_tokens);
  usage.reasoning_tokens = std::clamp(usage.reasoning_tokens, 0, usage.generated_tokens);
  usage.denoising_steps = std::clamp(usage.denoising_steps, 0, kMaxDenoisingSteps);
  for (double* time : {&outcome.timings.started, &outcome.timings.first_token}) {
    *time = *time > 0 && *time < kMaxSeconds ? *time + job.delay : 0;
  }
  outcome.timings.finished = engine::to_seconds(engine::Clock::now() - job.arrived);
}

}  // namespace

bool has_images(const Prompt& prompt) {
  const auto* chat = std::get_if<ChatPrompt>(&prompt);
  return chat != nullptr &&
         std::ranges::any_of(chat->messages, [](const Message& message) { return !message.images.empty(); });
}

bool is_the_requests_fault(ErrorKind kind) {
  return kind == ErrorKind::invalid_argument || kind == ErrorKind::context_overflow ||
         kind == ErrorKind::unsupported;
}

server::Failure no_worker() {
  return {.status = 503,
          .message = "no worker can serve this request now; try again later, and see `scoria fleet`",
          .code = "no_worker"};
}

void Dispatcher::start(const JobPtr& job) {
  if (is_closed_) return fail(job, server::shutting_down());
  if (waiting_.size() >= kMaxWaiting) return fail(job, queue_full());
  jobs_.insert(job);
  // Once the patience is spent, each new request fails at once.
  const std::string& hash = job->run().hash;
  const auto is_offering = [&](const PeerPtr& peer) { return peer->ready_offer_of(hash) != nullptr; };
  job->waiting_since = std::ranges::any_of(roster_.peers(), is_offering) ? loop_.now() : last_offered_[hash];
  if (spot_checks_.draw()) job->transcript.emplace();
  place(job);
}

std::vector<PeerPtr> Dispatcher::able_to_take(Job& job) const {
  const Run& run = job.run();
  const int64_t prompt = std::ssize(run.tokens);
  const int64_t whole = prompt + wanted_tokens(job);
  const int64_t least = std::min(prompt + std::ssize(job.tokens) + 1, whole);
  const bool needs_sight = has_images(run.request.prompt);
  std::vector<PeerPtr> peers;
  for (const PeerPtr& peer : roster_.peers()) {
    const OfferedModel* offer = peer->ready_offer_of(run.hash);
    if (offer == nullptr || offer->context < least || std::ranges::count(job.declined_by, peer) > 0) continue;
    if (!needs_sight || offer->max_image_tokens == job.model->model.max_image_tokens) peers.push_back(peer);
  }
  if (job.origin) {
    prefer(peers, [&](const PeerPtr& peer) { return peer->offer_of(run.hash)->origin == job.origin; });
  }
  if (run.request.max_tokens) {
    prefer(peers, [&](const PeerPtr& peer) { return peer->offer_of(run.hash)->context >= whole; });
  }
  return peers;
}

void Dispatcher::place(const JobPtr& job) {
  Run& run = job->run();
  const std::vector<PeerPtr> peers = able_to_take(*job);
  // One that has been accepted is never turned away for lack of room.
  if (!job->is_accepted && job->refusals_for_room >= (peers.empty() ? 1 : kMaxRefusalsForRoom)) {
    return fail(job, queue_full());
  }
  if (peers.empty()) {
    if (loop_.now() - job->waiting_since > patience_) return fail(job, no_worker());
    waiting_.push_back(job);
    return;
  }
  std::vector<Candidate> candidates;
  candidates.reserve(peers.size());
  for (const PeerPtr& peer : peers) {
    const OfferedModel& offer = *peer->offer_of(run.hash);
    candidates.push_back({peer->id, peer->load(), offer.seats, offer.speed});
  }
  const Router::Choice choice = router_.choose(candidates, job->affinity);
  const PeerPtr& peer = peers[choice.index];
  if (choice.is_news) roster_.share({job->affinity->conversation, peer->id});

  if (!job->tokens.empty()) {
    run.request.resumed_tokens = job->tokens;
    run.request.score_prompt = false;
  }
  job->tokens_heard = 0;
  job->delay = engine::to_seconds(engine::Clock::now() - job->arrived);
  try {
    roster_.send(peer, job->order, [this, job](Answer* answer) { take(job, answer); });
    job->peer = peer;
  } catch (const std::exception& error) {
    fail(job, server::failure_of(error));
  }
}

void Dispatcher::place_waiting_jobs() {
  for (const JobPtr& job : std::exchange(waiting_, {})) {
    if (!job->has_ended) place(job);
  }
}

void Dispatcher::on_heartbeat() {
  for (const PeerPtr& peer : roster_.peers()) {
    for (const std::string& hash : roster_.allowed_hashes()) {
      if (peer->ready_offer_of(hash) != nullptr) last_offered_[hash] = loop_.now();
    }
  }
  for (const JobPtr& job : waiting_) job->declined_by.clear();
  place_waiting_jobs();
}

int Dispatcher::waiting(const std::string& hash) const {
  return static_cast<int>(std::ranges::count_if(
      waiting_, [&](const JobPtr& job) { return !job->has_ended && job->model->model_hash == hash; }));
}

void Dispatcher::take(const JobPtr& job, Answer* answer) {
  if (answer == nullptr) return move(job);
  if (const auto* declined = std::get_if<Declined>(&answer->body)) return take_refusal(job, *declined);
  if (std::holds_alternative<Accepted>(answer->body)) {
    if (!std::exchange(job->is_accepted, true)) job->watcher.on_accepted();
    return;
  }
  auto* event = std::get_if<Event>(&answer->body);
  if (event != nullptr && job->is_accepted && is_possible(*event, *job)) {
    return take_event(job, std::move(*event));
  }
  job->declined_by.push_back(job->peer);
  move(job);
}

void Dispatcher::take_refusal(const JobPtr& job, const Declined& declined) {
  if (is_the_requests_fault(declined.kind)) {
    return fail(job, server::failure_of(Error(declined.kind, declined.message)));
  }
  job->declined_by.push_back(job->peer);
  if (declined.kind != ErrorKind::overloaded && declined.kind != ErrorKind::network) return move(job);
  job->refusals_for_room += declined.kind == ErrorKind::overloaded ? 1 : 0;
  job->peer = nullptr;
  job->waiting_since = loop_.now();
  place(job);
}

void Dispatcher::take_event(const JobPtr& job, Event event) {
  if (event.kind == EventKind::token && job->tokens_heard++ < job->tokens.size()) return;
  if (event.kind == EventKind::canvas && job->tokens_heard < job->tokens.size()) return;
  if (event.kind == EventKind::prompt_token) {
    if (event.position <= job->last_scored) return;
    job->last_scored = event.position;
  }
  if (event.kind == EventKind::token) {
    job->tokens.push_back(event.token);
    job->fruitless_moves = 0;
  }
  // The first thing that this worker adds.
  if (job->tokens_heard <= job->run().request.resumed_tokens.size() + 1) {
    const OfferedModel* offer = job->peer->offer_of(job->run().hash);
    const server::Origin origin = offer != nullptr ? offer->origin : server::Origin();
    if (!job->origin) job->origin = origin;
    if (job->origin != origin) job->origin->numerics.clear();
  }
  if (job->transcript) job->transcript->add(event);
  if (event.is_last()) return take_last_event(job, std::move(event));
  job->watcher.on_event(std::move(event));
}

void Dispatcher::take_last_event(const JobPtr& job, Event event) {
  if (!event.error && event.outcome.reason == FinishReason::cancelled) return move(job);
  // It has filled this worker's window, and another has a larger one.
  if (!event.error && event.outcome.reason == FinishReason::length &&
      std::ssize(job->tokens) < wanted_tokens(*job) && !able_to_take(*job).empty()) {
    return move(job);
  }
  correct(event.outcome, *job);
  if (job->transcript && !event.error) {
    spot_checks_.check(job->peer, job->run(), std::move(*job->transcript), job->model->model.weight_format);
  }
  end(job).on_event(std::move(event));
}

void Dispatcher::move(const JobPtr& job) {
  roster_.cancel(std::exchange(job->peer, nullptr), job->order.id);
  if (++job->fruitless_moves > kMaxFruitlessMoves) {
    return fail(
        job, {.status = 503,
              .message = formatted("{} workers in a row were lost with this request", job->fruitless_moves),
              .code = "no_worker"});
  }
  ++moves_;
  job->transcript.reset();
  job->waiting_since = loop_.now();
  place(job);
}

void Dispatcher::cancel(const JobPtr& job) {
  if (job->has_ended) return;
  if (!job->is_accepted) return fail(job, server::shutting_down());
  Event event{.kind = EventKind::finished, .outcome = {.reason = FinishReason::cancelled}};
  correct(event.outcome, *job);
  end(job).on_event(std::move(event));
}

void Dispatcher::cancel_all() {
  is_closed_ = true;
  for (const JobPtr& job : std::set(jobs_)) cancel(job);
  waiting_.clear();
}

void Dispatcher::fail(const JobPtr& job, const server::Failure& failure) {
  end(job).on_failure(failure);
}

// The watcher may hold the job, so the job must let go of it.
server::Watcher Dispatcher::end(const JobPtr& job) {
  if (job->peer) roster_.cancel(job->peer, job->order.id);
  job->has_ended = true;
  job->peer = nullptr;
  job->declined_by.clear();
  jobs_.erase(job);
  return std::exchange(job->watcher, {});
}

}  // namespace scoria::fleet
