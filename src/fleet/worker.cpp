#include "fleet/worker.h"

#include <algorithm>
#include <utility>

#include "base/log.h"
#include "fleet/subjects.h"

namespace scoria::fleet {
namespace {

constexpr int kHelpers = 4;
// Until a silent gateway's requests are cancelled.
constexpr Time kGatewayTimeout = std::chrono::seconds(30);
// Answers that a gateway has not taken: a checkpoint's text files, or minutes of tokens.
constexpr size_t kMaxBacklogBytes = kMaxMessageBytes;

Declined declined_for(const std::exception& error) {
  const auto* typed = dynamic_cast<const Error*>(&error);
  return {typed != nullptr ? typed->kind() : ErrorKind::device, error.what()};
}

}  // namespace

Worker::Worker(std::unique_ptr<Bus> bus, const Credentials& credentials, server::Models& models,
               std::vector<Offering> offerings)
    : bus_(std::move(bus)),
      name_(credentials.worker.value()),
      instance_(fresh_name()),
      secret_(credentials.secret),
      models_(models),
      offerings_(std::move(offerings)),
      helpers_(std::make_shared<server::Workers>(kHelpers)),
      announcements_(secret_, announcement_subject(name_, instance_)) {
  loop_->subscribe(*bus_, order_subject(name_, instance_, "*.*"),
                   [this](const std::string& subject, const std::string& bytes) { receive(subject, bytes); });
  loop_->start({.on_heartbeat = [this] { on_heartbeat(); }, .after_tasks = [this] { flush(); }});
}

// Gateways hear first, because a helper may be stuck behind a device that hangs.
Worker::~Worker() {
  loop_->stop();
  announce(true);
  while (!sessions_.empty()) close(sessions_.begin());
  helpers_->finish();
}

void Worker::begin_drain() {
  loop_->post([this] {
    is_draining_ = true;
    announce(false);
  });
}

std::optional<Error> Worker::fatal_error() const {
  const std::optional<Error> error = models_.fatal_error();
  return error ? error : bus_->fatal_error();
}

void Worker::on_heartbeat() {
  announce(false);
  for (auto next = sessions_.begin(); next != sessions_.end();) {
    const auto session = next++;
    Link& link = session->second->link;
    link.ping();
    if (loop_->now() - link.heard_at() > kGatewayTimeout || link.backlog() > kMaxBacklogBytes) close(session);
  }
}

void Worker::flush() {
  bool is_idle = true;
  for (const auto& [subject, session] : sessions_) {
    session->link.flush(*bus_);
    is_idle &= session->jobs.empty() && session->link.backlog() == 0;
  }
  is_drained_ = is_draining_ && is_idle;
}

void Worker::announce(bool has_left) {
  Announcement announcement{.is_draining = is_draining_, .has_left = has_left};
  for (const server::ModelStatus& status : models_.statistics()) {
    OfferedModel& offer = announcement.models.emplace_back(offerings_[status.model->index].offer);
    offer.statistics = status.statistics;
    offer.health = status.health;
  }
  bus_->publish(announcements_.subject(), announcements_.seal(encode(announcement)));
}

void Worker::receive(const std::string& subject, const std::string& envelope) {
  auto found = sessions_.find(subject);
  if (found == sessions_.end()) {
    if (closed_.contains(subject) || !Opener(secret_, subject).open(envelope)) return;
    const std::string link = subject.substr(order_subject(name_, instance_, "").size());
    const auto session =
        std::make_shared<Session>(Link(secret_, answer_subject(name_, link), subject, loop_->now()));
    found = sessions_.emplace(subject, session).first;
  }
  const std::shared_ptr<Session> session = found->second;
  try {
    for (const std::string& message : session->link.receive(envelope, loop_->now())) {
      take(session, decode<Order>(message));
    }
    if (!session->link.is_broken()) return;
  } catch (const std::exception& error) {
    warn(formatted("dropped a gateway: {}", error.what()));
  }
  close(found);
}

void Worker::close(Sessions::iterator session) {
  for (const auto& [id, job] : session->second->jobs) cancel(*job);
  session->second->link.close(*bus_);
  closed_.insert(session->first);
  sessions_.erase(session);
}

void Worker::cancel(Job& job) {
  job.is_cancelled = true;
  if (job.cancel) job.cancel();
}

void Worker::take(const std::shared_ptr<Session>& session, Order order) {
  if (const auto earlier = session->jobs.extract(order.id)) cancel(*earlier.mapped());
  if (std::holds_alternative<Cancel>(order.body)) return;
  const auto job = std::make_shared<Job>(false, std::move(order), session);
  session->jobs[job->order.id] = job;
  try {
    start(job);
  } catch (const std::exception& error) {
    answer(job, declined_for(error));
  }
}

void Worker::start(const JobPtr& job) {
  const auto& body = job->order.body;
  if (const auto* run = std::get_if<Run>(&body)) {
    if (is_draining_) fail(ErrorKind::network, "the worker is draining");
    with_model(job, run->hash, [this, job](const server::LeasePtr& lease) { submit(job, lease); });
  } else if (const auto* describe = std::get_if<Describe>(&body)) {
    answer(job, offerings_[index_of(describe->hash)].description);
  } else if (const auto* tokenize = std::get_if<Tokenize>(&body)) {
    with_model(job, tokenize->hash, [tokenize, tell = answerer(job)](const server::LeasePtr& lease) {
      tell(Tokenized{lease->engine.tokenize(tokenize->prompt)});
    });
  } else {
    helpers_->post([this, tenant = std::get<DropCache>(body).tenant, tell = answerer(job)] {
      try {
        models_.drop_caches(tenant);
        tell(Dropped());
      } catch (const std::exception& error) {
        tell(declined_for(error));
      }
    });
  }
}

size_t Worker::index_of(const std::string& hash) const {
  const auto found =
      std::ranges::find_if(offerings_, [&](const Offering& o) { return o.offer.hash == hash; });
  if (found == offerings_.end()) fail(ErrorKind::not_found, "the worker has no model {}", printable(hash));
  return found - offerings_.begin();
}

// Runs `step` on a helper. What it throws becomes the answer.
void Worker::with_model(const JobPtr& job, const std::string& hash,
                        std::function<void(const server::LeasePtr&)> step) {
  const std::function<void(Body)> tell = answerer(job);
  auto on_ready = [helpers = helpers_, job, tell, step = std::move(step)](server::LeasePtr lease) {
    helpers->post([job, tell, step, lease = std::move(lease)] {
      try {
        if (!job->is_cancelled) step(lease);
      } catch (const std::exception& error) {
        tell(declined_for(error));
      }
    });
  };
  models_.acquire(
      *models_.status()[index_of(hash)].model,
      {.is_abandoned = [job] { return job->is_cancelled.load(); },
       .on_ready = std::move(on_ready),
       .on_failure =
           [tell](const server::Failure& failure) { tell(Declined{ErrorKind::device, failure.message}); }});
}

void Worker::submit(const JobPtr& job, const server::LeasePtr& lease) {
  Run run = std::move(std::get<Run>(job->order.body));
  const std::function<void(Body)> tell = answerer(job);
  // The callback holds the lease for as long as the engine has the request.
  const server::Ticket ticket = lease->engine.submit(
      run.request, std::move(run.tokens),
      {.on_accepted = [tell] { tell(Accepted()); },
       .on_event = [tell, lease](Event event) { tell(std::move(event)); },
       .on_failure =
           [tell](const server::Failure& failure) { tell(Declined{ErrorKind::device, failure.message}); }},
      std::chrono::steady_clock::now());
  const bool is_posted = loop_->post([job, ticket] {
    job->cancel = ticket.cancel;
    if (job->is_cancelled) ticket.cancel();
  });
  if (!is_posted) ticket.cancel();
}

std::function<void(Worker::Body)> Worker::answerer(const JobPtr& job) {
  return [this, loop = loop_, job](Body body) {
    loop->post([this, job, body = std::move(body)]() mutable { answer(job, std::move(body)); });
  };
}

void Worker::answer(const JobPtr& job, Body body) {
  const std::shared_ptr<Session> session = job->session.lock();
  if (!session || job->is_cancelled) return;
  const Event* event = std::get_if<Event>(&body);
  const bool is_acceptance = std::holds_alternative<Accepted>(body);
  if ((is_acceptance || event != nullptr) && !std::exchange(job->is_accepted, true)) {
    session->link.write(encode(Answer{job->order.id, Accepted()}));
  }
  if (is_acceptance) return;
  const bool is_last = event == nullptr || event->is_last();
  // Another worker can go on where a device has failed, but not where the request has.
  const auto has_failed = [](const server::ModelStatus& status) { return !status.health.healthy; };
  if (event != nullptr && event->error && std::ranges::any_of(models_.status(), has_failed)) {
    body = Declined{ErrorKind::device, event->error->what()};
  }
  // So that the gateway's metrics are true by the time that its client hears.
  if (std::holds_alternative<Dropped>(body)) announce(false);
  session->link.write(encode(Answer{job->order.id, std::move(body)}));
  if (is_last) session->jobs.erase(job->order.id);
}

}  // namespace scoria::fleet
