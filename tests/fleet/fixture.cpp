#include "fleet/fixture.h"

#include "engine/core.h"
#include "fleet/subjects.h"

namespace scoria::testing {

using namespace std::chrono_literals;

class MemoryBroker::Connection final : public fleet::Bus {
 public:
  explicit Connection(MemoryBroker& broker) : broker_(broker) {}

  void subscribe(const std::string& pattern, Handler handler) override {
    const std::lock_guard lock(broker_.mutex_);
    broker_.subscriptions_.emplace_back(pattern, std::move(handler));
  }

  void publish(const std::string& subject, std::string_view bytes) override {
    EXPECT_LE(bytes.size(), kMaxPayload);
    const std::lock_guard lock(broker_.mutex_);
    if (broker_.is_lost_ && broker_.is_lost_(subject)) return;
    const auto fits = [](std::string_view wanted, std::string_view part) {
      return wanted == "*" || wanted == part;
    };
    for (const auto& [pattern, handler] : broker_.subscriptions_) {
      if (std::ranges::equal(fleet::parts_of(pattern), fleet::parts_of(subject), fits)) {
        handler(subject, std::string(bytes));
      }
    }
  }

  size_t max_payload() const override { return kMaxPayload; }
  std::optional<Error> fatal_error() const override { return std::nullopt; }

 private:
  MemoryBroker& broker_;
};

std::unique_ptr<fleet::Bus> MemoryBroker::connect() {
  return std::make_unique<Connection>(*this);
}

void MemoryBroker::lose(std::function<bool(const std::string&)> is_lost) {
  const std::lock_guard lock(mutex_);
  is_lost_ = std::move(is_lost);
}

FleetTest::FleetTest()
    : gateway{.models = {{{"tiny"}, fleet::hash_of(fleet::list_checkpoint(model.options()))}},
              .worker_timeout = 1h,
              .stall_timeout = 1h,
              .patience = 1h} {}

FleetTest::~FleetTest() {
  server.reset();
  for (Machine& machine : machines) machine.steps_allowed = kAllSteps;
}

fleet::Credentials FleetTest::credentials_of(const std::optional<std::string>& worker) const {
  const fleet::Secret secret = crypto::sha256(crypto::bytes_of(model.path().string()));
  return {worker, crypto::SigningKey::generate(), worker ? fleet::secret_of_worker(secret, *worker) : secret};
}

void FleetTest::start_gateway() {
  options.open_models = [this](server::Trace* trace) {
    return std::make_unique<fleet::Gateway>(broker.connect(), credentials_of({}), gateway, trace);
  };
  server.emplace(options);
}

Machine& FleetTest::add_machine(const std::string& name) {
  Machine& machine = machines.emplace_back();
  machine.name = name;
  machine.engine = model.options();
  machine.device.on_wait = [&machine] {
    while (machine.steps_allowed <= 0) std::this_thread::sleep_for(1ms);
    --machine.steps_allowed;
    if (machine.breaks) throw std::runtime_error("device lost");
  };
  return machine;
}

void FleetTest::switch_on(Machine& machine) {
  server::PoolOptions pool{.models = {{{"tiny"}, machine.engine}}, .restart_delay = 1h};
  if (machine.is_real) {
    pool.models[0].engine.device = "cpu";
    pool.models[0].engine.threads = 1;
  } else {
    pool.load = [&machine](const EngineOptions& settings) {
      return engine::Core::wrap(std::make_unique<engine::Core>(settings, make_backend(machine.device)));
    };
    pool.inspect = [load = pool.load](const EngineOptions& settings) { return load(settings).info(); };
  }
  server::Models& models = machine.pool.emplace(pool, nullptr);
  fleet::Offering offering = fleet::make_offering(*fleet::lease_now(models, models.find({})),
                                                  fleet::list_checkpoint(machine.engine));
  offering.offer.speed = 100;
  if (machine.lie) machine.lie(offering);
  machine.worker.emplace(broker.connect(), credentials_of(machine.name), models, std::vector{offering});
}

Machine& FleetTest::join(Machine& machine) {
  const auto before = static_cast<int>(metric(R"(fleet_workers{state="ready"})"));
  switch_on(machine);
  EXPECT_TRUE(has_workers("ready", before + 1) && becomes("model_ready", 1));
  return machine;
}

std::string FleetTest::answer_alone(const std::string& request) {
  start();
  const std::string answer = choices_in(post(kText, request).body);
  EXPECT_FALSE(answer.empty());
  server.reset();
  return answer;
}

bool FleetTest::has_workers(const std::string& state, int count) const {
  return becomes(formatted(R"(fleet_workers{{state="{}"}})", state), count);
}

std::string request_for(int tokens, std::string_view more) {
  return formatted(
      R"({{"prompt": "once upon a time", "max_tokens": {}, "seed": 7, "temperature": 1, "logprobs": 2,
                        "frequency_penalty": 0.5, "ignore_eos": true, "stream": true{}}})",
      tokens, more);
}

std::string choices_in(std::string_view response) {
  std::string choices;
  for (size_t at = 0; (at = response.find("\"choices\"", at)) != response.npos; ++at) {
    choices += response.substr(at, response.find('\n', at) + 1 - at);
  }
  return choices;
}

}  // namespace scoria::testing
