// Sees each sequence through to its end, on as many workers as that takes. It lives on the gateway's loop.
#pragma once

#include <list>

#include "fleet/router.h"
#include "fleet/spot_checks.h"

namespace scoria::fleet {

// One sequence. Its request has a seed and a time, so it is the same request wherever it goes on.
struct Job {
  Order order;  // a Run
  const EngineInfo* model = nullptr;
  std::optional<Affinity> affinity;
  server::Watcher watcher;
  std::chrono::steady_clock::time_point arrived;
  std::optional<server::Origin> origin;  // of its tokens

  // The dispatcher's own.
  PeerPtr peer;               // null while it waits
  std::vector<Token> tokens;  // that the watcher has had
  size_t tokens_heard = 0;    // from this worker, which repeats those
  int last_scored = 0;        // position in the prompt
  int fruitless_moves = 0;    // since its last token
  bool is_accepted = false;
  bool has_ended = false;
  std::vector<PeerPtr> declined_by;
  int refusals_for_room = 0;
  Time waiting_since{0};
  double delay = 0;                      // seconds from its arrival until it was sent to this worker
  std::optional<Transcript> transcript;  // for a spot check

  Run& run() { return std::get<Run>(order.body); }
};
using JobPtr = std::shared_ptr<Job>;

bool has_images(const Prompt& prompt);
// Then any other worker would decline too.
bool is_the_requests_fault(ErrorKind kind);
server::Failure no_worker();

class Dispatcher {
 public:
  // A job fails once no worker has been able to take it for `patience`.
  Dispatcher(Roster& roster, const Loop& loop, SpotChecks& spot_checks, Time patience)
      : roster_(roster), loop_(loop), spot_checks_(spot_checks), patience_(patience) {}

  void start(const JobPtr& job);
  void cancel(const JobPtr& job);
  // And those that are started later.
  void cancel_all();

  void remember(const Placement& placement) { router_.remember(placement); }
  void place_waiting_jobs();
  void on_heartbeat();

  int64_t moves() const { return moves_; }
  // For a worker of that model.
  int waiting(const std::string& hash) const;

 private:
  std::vector<PeerPtr> able_to_take(Job& job) const;
  void place(const JobPtr& job);
  void take(const JobPtr& job, Answer* answer);
  void take_refusal(const JobPtr& job, const Declined& declined);
  void take_event(const JobPtr& job, Event event);
  void take_last_event(const JobPtr& job, Event event);
  void move(const JobPtr& job);
  void fail(const JobPtr& job, const server::Failure& failure);
  server::Watcher end(const JobPtr& job);

  Roster& roster_;
  const Loop& loop_;
  SpotChecks& spot_checks_;
  const Time patience_;
  Router router_;
  std::set<JobPtr> jobs_;
  std::list<JobPtr> waiting_;                 // in order
  std::map<std::string, Time> last_offered_;  // by hash
  int64_t moves_ = 0;
  bool is_closed_ = false;
};

}  // namespace scoria::fleet
