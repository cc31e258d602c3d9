// A fleet's models, for a Server to offer as if they were its own.
#pragma once

#include <deque>
#include <list>
#include <mutex>

#include "fleet/remote_runner.h"
#include "server/serving/models.h"
#include "server/serving/workers.h"

namespace scoria::fleet {

// Workers with any other hash, or none, get no work.
struct AllowedModel {
  std::vector<std::string> names;
  std::string hash;
};

struct GatewayOptions {
  std::vector<AllowedModel> models;
  Time worker_timeout = std::chrono::seconds(5);  // of silence, until a worker's requests move
  Time stall_timeout = std::chrono::minutes(1);   // likewise, of one device step
  Time patience = std::chrono::seconds(15);       // without a worker, until requests fail
  SpotCheckOptions spot_checks;
};

class Gateway final : public server::Models {
 public:
  // `trace` may be null.
  Gateway(std::unique_ptr<Bus> bus, const Credentials& credentials, const GatewayOptions& options,
          server::Trace* trace);
  ~Gateway() override;
  Gateway(const Gateway&) = delete;
  Gateway& operator=(const Gateway&) = delete;

  void acquire(const server::ServedModel& model, Claim claim) override;
  bool drop_caches(const std::string& tenant) override;
  std::vector<server::ModelStatus> status() const override;
  std::vector<server::ModelStatus> statistics() const override { return status(); }
  void add_metrics(server::MetricsPage& page) const override;
  std::optional<Error> fatal_error() const override { return bus_->fatal_error(); }
  void close() override;
  void unload_all() override;

 private:
  // A model's window and places are the largest that a worker has offered. Other threads read them without a
  // lock, so a larger offer makes a new edition.
  struct Edition {
    server::ServedModel model;
    std::optional<RemoteRunner> runner;  // once a worker has described the model
  };
  struct Slot {
    std::string hash;
    std::deque<Edition> editions;
    ModelInfo info;
    std::shared_ptr<const engine::TextCodec> codec;
    std::set<std::string> asked;  // instances, for a description
    Time next_asking{0};
    std::list<Claim> claims;
    Statistics counters;
  };
  // What other threads see.
  struct View {
    std::vector<server::ModelStatus> statuses;
    std::vector<server::LeasePtr> leases;  // null until described
    std::map<Standing, int> workers;
    std::vector<std::pair<std::string, int64_t>> loads;  // by worker
    int64_t moves = 0;
    std::array<int64_t, SpotChecks::kResultNames.size()> spot_checks{};
  };

  void refresh();
  void ask_for_description(Slot& slot);
  void take_description(Slot& slot, const std::string& worker, const Description& description);
  void update_edition(Slot& slot);
  void answer_claims(Slot& slot, const server::LeasePtr& lease);
  void count(const Peer& peer, const Announcement& next);
  server::ModelStatus status_of(const Slot& slot) const;

  const std::unique_ptr<Bus> bus_;
  const Secret secret_;
  const Time patience_;
  server::Trace* const trace_;
  const std::shared_ptr<Loop> loop_ = std::make_shared<Loop>();
  std::atomic<bool> is_closed_ = false;
  server::Workers helper_{1};  // loads tokenizers

  // The loop's own.
  std::deque<Slot> slots_;
  Roster roster_;
  SpotChecks spot_checks_;
  Dispatcher dispatcher_;
  bool has_news_ = false;

  mutable std::mutex mutex_;
  View view_;
};

}  // namespace scoria::fleet
