#include "fleet/gateway.h"

#include <algorithm>
#include <future>
#include <utility>

#include "base/error.h"
#include "base/log.h"
#include "fleet/offering.h"

namespace scoria::fleet {
namespace {

// For a description, until another worker is asked too.
constexpr Time kAskingInterval = std::chrono::seconds(5);
constexpr Time kLongestDrop = std::chrono::minutes(1);
constexpr size_t kMaxEditions = 1024;
constexpr int64_t kLargestCount = int64_t{1} << 48;

constexpr std::array kGauges = {&Statistics::queued,       &Statistics::running,
                                &Statistics::batch_size,   &Statistics::pages,
                                &Statistics::pages_in_use, &Statistics::pages_cached,
                                &Statistics::window_pages, &Statistics::window_pages_in_use,
                                &Statistics::states,       &Statistics::states_in_use,
                                &Statistics::snapshots};

// Whatever a worker claims, nothing overflows or goes down.
template <typename Number>
void add_to(Number& total, int64_t amount) {
  const int64_t room = std::numeric_limits<Number>::max() - total;
  total += static_cast<Number>(std::clamp<int64_t>(amount, 0, room));
}

RosterOptions roster_options(const GatewayOptions& options) {
  RosterOptions roster{.worker_timeout = options.worker_timeout, .stall_timeout = options.stall_timeout};
  for (const AllowedModel& model : options.models) roster.allowed_hashes.insert(model.hash);
  return roster;
}

}  // namespace

Gateway::Gateway(std::unique_ptr<Bus> bus, const Credentials& credentials, const GatewayOptions& options,
                 server::Trace* trace)
    : bus_(std::move(bus)),
      secret_(credentials.secret),
      patience_(options.patience),
      trace_(trace),
      roster_(*bus_, *loop_, secret_, roster_options(options),
              {.on_news = [this] { has_news_ = true; },
               .on_announcement = std::bind_front(&Gateway::count, this),
               .on_placement = [this](const Placement& placement) { dispatcher_.remember(placement); }}),
      spot_checks_(roster_, options.spot_checks),
      dispatcher_(roster_, *loop_, spot_checks_, options.patience) {
  for (const AllowedModel& allowed : options.models) {
    server::ServedModel& model = slots_.emplace_back(allowed.hash).editions.emplace_back().model;
    model.index = static_cast<int>(slots_.size()) - 1;
    model.plan.names = allowed.names;
    model.plan.engine.max_batch = model.plan.engine.max_queue = 0;
    if (trace != nullptr) trace->name_model(model.index, model.name());
  }
  refresh();
  const auto on_heartbeat = [this] {
    roster_.on_heartbeat();
    dispatcher_.on_heartbeat();
    has_news_ = true;
  };
  const auto after_tasks = [this] {
    if (std::exchange(has_news_, false)) refresh();
    roster_.flush();
  };
  loop_->start({on_heartbeat, after_tasks});
}

Gateway::~Gateway() {
  close();
  unload_all();
}

void Gateway::close() {
  is_closed_ = true;
  loop_->post([this] { has_news_ = true; });
}

void Gateway::unload_all() {
  helper_.finish();
  loop_->stop();
  dispatcher_.cancel_all();
  roster_.close_links();
}

void Gateway::refresh() {
  View view{.moves = dispatcher_.moves(), .spot_checks = spot_checks_.results()};
  dispatcher_.place_waiting_jobs();
  for (Slot& slot : slots_) {
    slot.codec ? update_edition(slot) : ask_for_description(slot);
    Edition& edition = slot.editions.back();
    view.leases.push_back(
        edition.runner ? std::make_shared<server::Lease>(edition.model, *edition.runner, trace_) : nullptr);
    answer_claims(slot, view.leases.back());
    view.statuses.push_back(status_of(slot));
  }
  std::map<std::string, int64_t> loads;
  for (const PeerPtr& peer : roster_.peers()) {
    ++view.workers[peer->standing];
    loads[peer->name] += std::ssize(peer->orders);
  }
  view.loads.assign(loads.begin(), loads.end());
  const std::lock_guard lock(mutex_);
  view_ = std::move(view);
}

void Gateway::ask_for_description(Slot& slot) {
  if (loop_->now() < slot.next_asking) return;
  for (const PeerPtr& peer : roster_.peers()) {
    if (peer->ready_offer_of(slot.hash) == nullptr || !slot.asked.insert(peer->instance).second) continue;
    slot.next_asking = loop_->now() + kAskingInterval;
    Order order{.body = Describe{slot.hash}};
    roster_.send(peer, order, [this, &slot, peer](Answer* answer) {
      auto* description = answer != nullptr ? std::get_if<Description>(&answer->body) : nullptr;
      if (description == nullptr) {
        slot.asked.erase(peer->instance);
        slot.next_asking = {};
        return;
      }
      helper_.post([this, &slot, name = peer->name, given = std::move(*description)] {
        take_description(slot, name, given);
      });
    });
    return;
  }
}

// On the helper's thread.
void Gateway::take_description(Slot& slot, const std::string& worker, const Description& description) {
  try {
    if (!is_genuine(description.files, slot.hash)) {
      loop_->post([this, &slot, worker] {
        roster_.retire(worker, "its files do not have the hash that it announces");
        slot.next_asking = {};
        has_news_ = true;
      });
      return;
    }
    loop_->post([this, &slot, info = description.model, codec = open_codec(description.files)] {
      if (slot.codec) return;
      slot.info = info;
      std::ranges::sort(slot.info.end_tokens);
      slot.codec = codec;
      has_news_ = true;
    });
  } catch (const std::exception& error) {
    warn(formatted("cannot read the tokenizer of the model {}: {}", slot.hash, error.what()));
  }
}

void Gateway::update_edition(Slot& slot) {
  const server::ServedModel& last = slot.editions.back().model;
  int context = last.plan.info.memory.context;
  int places = last.plan.engine.max_queue;
  int image_tokens = last.plan.info.model.max_image_tokens;
  const auto before = std::tuple(context, places, image_tokens);
  for (const PeerPtr& peer : roster_.peers()) {
    const OfferedModel* offer = peer->ready_offer_of(slot.hash);
    if (offer == nullptr) continue;
    context = std::max(context, offer->context);
    places = std::max(places, offer->places);
    image_tokens = std::max(image_tokens, offer->max_image_tokens);
  }
  if (before == std::tuple(context, places, image_tokens) || slot.editions.size() >= kMaxEditions) return;

  Edition& edition = slot.editions.emplace_back(last);
  EngineInfo& info = edition.model.plan.info;
  info = {.model = slot.info, .memory = {.context = context}, .model_hash = slot.hash};
  info.model.max_image_tokens = image_tokens;
  edition.model.plan.engine.max_queue = places;
  edition.runner.emplace(RemoteRunner::Parts{loop_, roster_, dispatcher_, secret_, patience_, is_closed_},
                         info, slot.codec);
}

void Gateway::acquire(const server::ServedModel& model, Claim claim) {
  std::unique_lock lock(mutex_);
  server::LeasePtr lease = view_.leases[model.index];
  lock.unlock();
  if (lease && !is_closed_) return claim.on_ready(std::move(lease));
  const bool is_posted = loop_->post([this, index = model.index, claim = std::move(claim)] {
    slots_[index].claims.push_back(claim);
    has_news_ = true;
  });
  if (!is_posted) throw server::Refusal(server::shutting_down());
}

// They wait only for a model that no worker has described since the gateway started.
void Gateway::answer_claims(Slot& slot, const server::LeasePtr& lease) {
  const bool is_expected = !slot.asked.empty() && loop_->now() < slot.next_asking + patience_;
  std::erase_if(slot.claims, [&](const Claim& claim) {
    if (is_closed_) {
      claim.on_failure(server::shutting_down());
    } else if (lease) {
      claim.on_ready(lease);
    } else if (loop_->now() > patience_ && !is_expected) {
      claim.on_failure(no_worker());
    } else {
      return claim.is_abandoned();
    }
    return true;
  });
}

bool Gateway::drop_caches(const std::string& tenant) {
  // Says whether all have answered, when the last handler lets go of it.
  const auto promise = std::make_shared<std::promise<bool>>();
  std::future<bool> future = promise->get_future();
  const bool is_posted = loop_->post([this, promise, tenant] {
    const std::shared_ptr<bool> all_dropped(new bool(true), [promise](const bool* result) {
      promise->set_value(*result);
      delete result;
    });
    for (const PeerPtr& peer : roster_.peers()) {
      if (peer->standing == Standing::refused || peer->standing == Standing::retired) continue;
      *all_dropped &= peer->link.has_value();
      if (!peer->link) continue;
      Order order{.body = DropCache{tenant}};
      roster_.send(peer, order, [this, all_dropped](const Answer* answer) {
        const bool has_dropped = answer != nullptr && std::holds_alternative<Dropped>(answer->body);
        *all_dropped &= has_dropped;
        if (has_dropped && all_dropped.use_count() == 1) refresh();
      });
    }
  });
  return is_posted && future.wait_for(kLongestDrop) == std::future_status::ready && future.get();
}

// Counters go on from what they were, however workers come and go.
void Gateway::count(const Peer& peer, const Announcement& next) {
  for (Slot& slot : slots_) {
    const OfferedModel* before = peer.offer_of(slot.hash);
    const auto after = std::ranges::find(next.models, slot.hash, &OfferedModel::hash);
    if (before == nullptr || after == next.models.end() || peer.standing == Standing::retired) continue;
    for (const auto counter : server::statistics_counters()) {
      const auto read = [&](const OfferedModel& offer) {
        return std::clamp<int64_t>(offer.statistics.*counter, 0, kLargestCount);
      };
      add_to(slot.counters.*counter, read(*after) - read(*before));
    }
  }
}

server::ModelStatus Gateway::status_of(const Slot& slot) const {
  const Edition& edition = slot.editions.back();
  server::ModelStatus status{
      .model = &edition.model, .state = server::ModelState::without_worker, .statistics = slot.counters};
  status.statistics.queued = dispatcher_.waiting(slot.hash) + static_cast<int>(slot.claims.size());
  status.loads = edition.runner ? 1 : 0;
  Health& health = status.health;
  for (const PeerPtr& peer : roster_.peers()) {
    const OfferedModel* offer = peer->offer_of(slot.hash);
    if (offer == nullptr || (peer->standing != Standing::ready && peer->standing != Standing::draining))
      continue;
    if (edition.runner && peer->ready_offer_of(slot.hash) != nullptr)
      status.state = server::ModelState::ready;
    for (const auto gauge : kGauges) add_to(status.statistics.*gauge, offer->statistics.*gauge);
    health.step_in_flight |= offer->health.step_in_flight;
    health.step_seconds = std::max(health.step_seconds, offer->health.step_seconds);
    health.longest_step_seconds = std::max(health.longest_step_seconds, offer->health.longest_step_seconds);
  }
  return status;
}

std::vector<server::ModelStatus> Gateway::status() const {
  const std::lock_guard lock(mutex_);
  return view_.statuses;
}

void Gateway::add_metrics(server::MetricsPage& page) const {
  const std::lock_guard lock(mutex_);
  page.begin("scoria_fleet_workers", "gauge", "Workers, by their standing with this gateway.");
  for (int i = 0; i <= static_cast<int>(Standing::retired); ++i) {
    const auto found = view_.workers.find(static_cast<Standing>(i));
    page.add(server::label("state", name_of(static_cast<Standing>(i))),
             found == view_.workers.end() ? 0 : found->second);
  }
  page.begin("scoria_fleet_sequences", "gauge", "Sequences that this gateway has at each worker.");
  for (const auto& [name, load] : view_.loads)
    page.add(server::label("worker", name), static_cast<double>(load));
  page.begin("scoria_fleet_moves_total", "counter", "Times that a sequence had to go on elsewhere.");
  page.add("", static_cast<double>(view_.moves));
  page.begin("scoria_fleet_spot_checks_total", "counter", "Spot checks, by result.");
  for (size_t i = 0; i < view_.spot_checks.size(); ++i) {
    page.add(server::label("result", SpotChecks::kResultNames[i]), static_cast<double>(view_.spot_checks[i]));
  }
}

}  // namespace scoria::fleet
