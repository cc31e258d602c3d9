#include "server/serving/generation.h"

#include "base/error.h"
#include "base/random.h"
#include "engine/stall_probe.h"
#include "server/serving/signing.h"

namespace scoria::server {
namespace {

using engine::Clock;
using engine::to_seconds;

const char* ending_of(const Event& event) {
  if (event.kind == EventKind::failed) return "failed";
  return event.outcome.reason == FinishReason::cancelled ? "cancelled" : "finished";
}

// Owned by the callbacks of its sequences, so the model stays loaded until the last has ended.
class Generation {
 public:
  Generation(const Call& call, LeasePtr lease, std::unique_ptr<Responder> responder, size_t sequences)
      : exchange_(call.exchange),
        format_(call.format),
        lease_(std::move(lease)),
        responder_(std::move(responder)),
        arrived_(call.exchange->arrived),
        last_token_(sequences),
        unaccepted_(sequences),
        unfinished_(sequences) {}

  // If the client has asked for one. Until hold(), only the submitting thread uses it.
  std::optional<ReceiptWriter> receipt;

  // Every sequence has been submitted.
  void hold(std::vector<Ticket> tickets) {
    const std::lock_guard lock(mutex_);
    tickets_ = std::move(tickets);
    start_if_due();
  }

  void accept() {
    const std::lock_guard lock(mutex_);
    --unaccepted_;
    start_if_due();
  }

  void fail(const Failure& failure) {
    const std::lock_guard lock(mutex_);
    if (has_started_) {
      if (!has_failed_) ++lease_->model.measures->failed;
      guarded([&] { throw Refusal(failure); });
    } else if (!refusal_) {
      refusal_ = failure;
      start_if_due();
    }
  }

  void take(int sequence, Event event) {
    measure(sequence, event);
    const std::lock_guard lock(mutex_);
    if (has_started_) {
      deliver(sequence, event);
    } else {
      early_events_.emplace_back(sequence, std::move(event));
    }
  }

  void break_silence() {
    const std::lock_guard lock(mutex_);
    if (unfinished_ > 0) guarded([&] { responder_->on_silence(); });
  }

 private:
  // Events that came before every sequence was accepted have waited for this.
  void start_if_due() {
    if (tickets_.empty() || has_started_ || (unaccepted_ > 0 && !refusal_)) return;
    has_started_ = true;
    if (refusal_) {
      give_up();
      respond_with_failure(*exchange_, format_, *refusal_);
    }
    guarded([&] { responder_->on_start(); });
    for (auto& [sequence, event] : early_events_) deliver(sequence, event);
    early_events_ = {};
  }

  void give_up() {
    has_failed_ = true;
    for (const Ticket& ticket : tickets_) ticket.cancel();
  }

  void measure(int sequence, const Event& event) {
    Measures& model = *lease_->model.measures;
    if (event.kind == EventKind::token) {
      const Clock::time_point now = Clock::now();
      const std::optional<Clock::time_point> previous = std::exchange(last_token_[sequence], now);
      Histogram& histogram = previous ? model.time_between_tokens : model.time_to_first_token;
      histogram.observe(to_seconds(now - previous.value_or(arrived_)));
    }
    if (!event.is_last()) return;
    const Timings& timings = event.outcome.timings;
    if (timings.started > 0) model.queue_time.observe(timings.started);
    model.duration.observe(timings.finished);
    if (event.kind == EventKind::failed) ++model.failed;
    if (event.outcome.reason == FinishReason::cancelled) ++model.cancelled;
    if (lease_->trace != nullptr) {
      lease_->trace->record_request(lease_->model.index, arrived_, event.outcome, ending_of(event));
    }
  }

  void deliver(int sequence, Event& event) {
    guarded([&] {
      if (event.error) throw Error(*event.error);
      // A client that is still there to read this was not the one who cancelled.
      if (event.outcome.reason == FinishReason::cancelled) throw Refusal(shutting_down());
      if (receipt) receipt->take(sequence, event);
      responder_->on_event(sequence, event);
      if (!event.is_last() || --unfinished_ > 0) return;
      if (receipt) receipt->attach(tickets_);
      responder_->on_finish();
    });
  }

  template <typename Action>
  void guarded(const Action& action) {
    if (has_failed_) return;
    try {
      action();
    } catch (const std::exception& error) {
      give_up();
      responder_->on_failure(failure_of(error));
    }
  }

  const std::shared_ptr<http::Exchange> exchange_;
  const FailureFormat format_;
  const LeasePtr lease_;
  const std::unique_ptr<Responder> responder_;
  const Clock::time_point arrived_;
  std::vector<std::optional<Clock::time_point>>
      last_token_;  // by sequence; for the thread that brings events

  std::mutex mutex_;
  std::vector<Ticket> tickets_;
  std::optional<Failure> refusal_;  // from before the start
  std::vector<std::pair<int, Event>> early_events_;
  size_t unaccepted_;
  size_t unfinished_;
  bool has_started_ = false;
  bool has_failed_ = false;
};

template <typename Action>
void for_each_sequence(std::vector<TokenizedRequest>& requests, int samples, const Action& action) {
  int sequence = 0;
  for (TokenizedRequest& each : requests) {
    const std::optional<uint64_t> seed = each.request.sampling.seed;
    for (int sample = 0; sample < samples; ++sample) {
      if (seed && sample > 0) each.request.sampling.seed = keyed_random(~*seed, sample);
      action(each, sequence++);
    }
  }
}

}  // namespace

void check_sequence_count(const ServedModel& model, size_t count) {
  const int64_t room = int64_t{model.plan.engine.max_batch} + model.plan.engine.max_queue;
  if (count <= room) return;
  fail(ErrorKind::invalid_argument, "the request asks for {} sequences; this server takes {} at once", count,
       room);
}

void generate(const Call& call, const LeasePtr& lease, std::vector<TokenizedRequest> requests, int samples,
              std::unique_ptr<Responder> responder) {
  const size_t count = requests.size() * samples;
  if (call.divert) {
    for_each_sequence(requests, samples, [&](const TokenizedRequest& next, int sequence) {
      call.divert(lease, next, sequence + 1 == count);
    });
    return;
  }
  for (TokenizedRequest& each : requests) each.request.tenant = call.tenant;
  const auto generation = std::make_shared<Generation>(call, lease, std::move(responder), count);
  std::optional<ReceiptWriter>& receipt = generation->receipt;
  if (call.signing_key != nullptr) receipt.emplace(call, *lease);
  std::vector<Ticket> tickets;
  tickets.reserve(count);
  try {
    for_each_sequence(requests, samples, [&](const TokenizedRequest& next, int sequence) {
      const auto submit = [&](const Request& request) {
        return lease->engine.submit(
            request, next.tokens,
            {.on_accepted = [generation] { generation->accept(); },
             .on_event = [generation,
                          sequence](Event event) { generation->take(sequence, std::move(event)); },
             .on_failure = [generation](const Failure& failure) { generation->fail(failure); }},
            call.exchange->arrived);
      };
      tickets.push_back(receipt ? submit(receipt->begin_output(next)) : submit(next.request));
    });
  } catch (...) {
    for (const Ticket& ticket : tickets) ticket.cancel();
    throw;
  }
  call.exchange->on_abandoned([tickets] {
    for (const Ticket& ticket : tickets) ticket.cancel();
  });
  call.exchange->on_silence([weak = std::weak_ptr(generation)] {
    if (const auto running = weak.lock()) running->break_silence();
  });
  generation->hold(std::move(tickets));
}

}  // namespace scoria::server
