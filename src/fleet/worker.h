// Runs the orders of any number of gateways on this machine's models.
#pragma once

#include <atomic>
#include <map>
#include <set>

#include "fleet/link.h"
#include "fleet/offering.h"
#include "server/serving/workers.h"

namespace scoria::fleet {

class Worker {
 public:
  // There is an offering for each of the models, which must outlive the worker.
  Worker(std::unique_ptr<Bus> bus, const Credentials& credentials, server::Models& models,
         std::vector<Offering> offerings);
  // Hands the requests that remain back to their gateways.
  ~Worker();
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  // Takes no more requests, and lets those under way finish.
  void begin_drain();
  bool is_drained() const { return is_drained_; }

  std::optional<Error> fatal_error() const;

 private:
  struct Session;
  // One order, until its last answer. Other threads hold it too, but use only its first two members.
  struct Job {
    std::atomic<bool> is_cancelled = false;
    Order order;
    std::weak_ptr<Session> session;
    std::function<void()> cancel;
    bool is_accepted = false;
  };
  using JobPtr = std::shared_ptr<Job>;
  struct Session {
    Link link;
    std::map<uint64_t, JobPtr> jobs;
  };
  using Sessions = std::map<std::string, std::shared_ptr<Session>>;  // by subject
  using Body = decltype(Answer::body);

  void on_heartbeat();
  void flush();
  void announce(bool has_left);
  void receive(const std::string& subject, const std::string& envelope);
  void close(Sessions::iterator session);
  static void cancel(Job& job);

  void take(const std::shared_ptr<Session>& session, Order order);
  void start(const JobPtr& job);
  size_t index_of(const std::string& hash) const;
  void with_model(const JobPtr& job, const std::string& hash,
                  std::function<void(const server::LeasePtr&)> step);
  void submit(const JobPtr& job, const server::LeasePtr& lease);
  void answer(const JobPtr& job, Body body);
  // A function that any thread may call, even once the worker has gone.
  std::function<void(Body)> answerer(const JobPtr& job);

  const std::unique_ptr<Bus> bus_;
  const std::string name_;
  const std::string instance_;
  const Secret secret_;
  server::Models& models_;
  const std::vector<Offering> offerings_;
  const std::shared_ptr<Loop> loop_ = std::make_shared<Loop>();
  const std::shared_ptr<server::Workers> helpers_;  // for what must not hold up the loop
  std::atomic<bool> is_drained_ = false;

  // The loop's own.
  Sealer announcements_;
  Sessions sessions_;
  std::set<std::string> closed_;  // so that no link is played again
  bool is_draining_ = false;
};

}  // namespace scoria::fleet
