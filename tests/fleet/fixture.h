// A gateway behind a real server, and workers on devices that tests can hold up, all on a broker in memory.
#pragma once

#include <deque>
#include <mutex>

#include "fleet/gateway.h"
#include "fleet/worker.h"
#include "server/fixture.h"
#include "server/serving/model_pool.h"

namespace scoria::testing {

class MemoryBroker {
 public:
  static constexpr size_t kMaxPayload = 4096;

  std::unique_ptr<fleet::Bus> connect();
  // From now on a message is lost if this holds for its subject. It is called under a lock.
  void lose(std::function<bool(const std::string&)> is_lost);

 private:
  class Connection;

  std::mutex mutex_;
  std::vector<std::pair<std::string, fleet::Bus::Handler>> subscriptions_;
  std::function<bool(const std::string&)> is_lost_;
};

struct Machine {
  std::string name;
  HashDevice device;
  EngineOptions engine;
  bool is_real = false;  // on the CPU, not on `device`
  std::function<void(fleet::Offering&)> lie;

  std::atomic<int64_t> steps_allowed = kAllSteps;
  std::atomic<bool> breaks = false;
  std::optional<server::ModelPool> pool;
  std::optional<fleet::Worker> worker;

  Statistics statistics() const { return pool->statistics()[0].statistics; }
};

// No timeout is short unless a test makes it so.
class FleetTest : public ServerTest {
 protected:
  FleetTest();
  ~FleetTest() override;

  void start_gateway();
  Machine& add_machine(const std::string& name);
  void switch_on(Machine& machine);
  // Also waits until the gateway can use it.
  Machine& join(Machine& machine);
  Machine& join(const std::string& name) { return join(add_machine(name)); }

  // What a server with a model of its own answers. Call it before start_gateway().
  std::string answer_alone(const std::string& request);
  bool has_workers(const std::string& state, int count) const;
  fleet::Credentials credentials_of(const std::optional<std::string>& worker) const;

  MemoryBroker broker;
  fleet::GatewayOptions gateway;
  std::deque<Machine> machines;
};

// Seeded, with scores.
std::string request_for(int tokens, std::string_view more = "");
// Every choice of every chunk, digit for digit.
std::string choices_in(std::string_view response);

}  // namespace scoria::testing
