// What a gateway costs: fleet_benchmark [WORKERS [STREAMS [SECONDS]]]. The broker and `scoria gateway` are
// real processes. The workers, in this one, are real but for their engines, which say a token every 25 ms.
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <fstream>
#include <iostream>
#include <iterator>
#include <list>
#include <map>
#include <sstream>

#include "base/error.h"
#include "engine/stall_probe.h"
#include "engine/text_codec.h"
#include "engine/tiny_model.h"
#include "fleet/local_broker.h"
#include "fleet/worker.h"
#include "server/http/client.h"
#include "server/server.h"

namespace scoria::testing {
namespace {

using namespace std::chrono_literals;
using engine::Clock;
using engine::to_seconds;

constexpr auto kTokenInterval = 25ms;
constexpr int kLatencyTrials = 500;
constexpr int kSeats = 64;

// Gives a sequence its first token at once, and the others at its machine's steps. One thread takes the steps
// of all machines, which are spread over the interval.
class Simulation {
 public:
  explicit Simulation(const TinyModel& model)
      : info(inspect(model.options())), codec(model.path()), thread_([this](const std::stop_token& stop) {
          for (auto due = Clock::now(); !stop.stop_requested(); std::this_thread::sleep_until(due += 1ms))
            advance();
        }) {}

  void add(int machine, EventCallback on_event, int tokens) {
    Sequence sequence{std::move(on_event), tokens};
    if (sequence.say()) return;
    const std::lock_guard lock(mutex_);
    groups_[machine % groups_.size()][machine].push_back(std::move(sequence));
  }

  const EngineInfo info;
  const engine::TextCodec codec;

 private:
  struct Sequence {
    EventCallback on_event;
    int left;

    // Returns whether that was all.
    bool say() {
      on_event({.text = " word", .token = 'w'});
      if (--left <= 0) on_event({.kind = EventKind::finished});
      return left <= 0;
    }
  };

  void advance() {
    const std::lock_guard lock(mutex_);
    for (auto& [machine, batch] : groups_[turn_++ % groups_.size()])
      batch.remove_if([](Sequence& sequence) { return sequence.say(); });
  }

  std::mutex mutex_;
  std::array<std::map<int, std::list<Sequence>>, kTokenInterval / 1ms> groups_;
  size_t turn_ = 0;
  std::jthread thread_;
};

class SimulatedRunner final : public server::Runner {
 public:
  SimulatedRunner(Simulation& simulation, int machine) : simulation_(simulation), machine_(machine) {}

  const EngineInfo& info() const override { return simulation_.info; }
  const engine::TextCodec& codec() const override { return simulation_.codec; }
  std::vector<Token> tokenize(const Prompt& prompt) const override { return codec().encode(prompt); }

  server::Ticket submit(const Request& request, std::vector<Token> /*tokens*/, server::Watcher watcher,
                        Clock::time_point /*arrived*/) override {
    watcher.on_accepted();
    simulation_.add(machine_, std::move(watcher.on_event), request.max_tokens.value_or(1));
    return {.cancel = [] {}, .origin = [] { return server::Origin(); }};
  }

 private:
  Simulation& simulation_;
  const int machine_;
};

class SimulatedModels final : public server::Models {
 public:
  SimulatedModels(Simulation& simulation, int machine)
      : runner_(simulation, machine), lease(std::make_shared<server::Lease>(model_, runner_)) {}

  void acquire(const server::ServedModel&, Claim claim) override { claim.on_ready(lease); }
  bool drop_caches(const std::string&) override { return true; }
  std::vector<server::ModelStatus> status() const override { return {{&model_, server::ModelState::ready}}; }
  std::vector<server::ModelStatus> statistics() const override { return status(); }
  std::optional<Error> fatal_error() const override { return std::nullopt; }
  void close() override {}
  void unload_all() override {}

 private:
  const server::ServedModel model_{.plan = {{.names = {"simulated"}}}};
  SimulatedRunner runner_;

 public:
  const server::LeasePtr lease;
};

http::Url url_of(int port) {
  return http::parse_url(formatted("http://127.0.0.1:{}", port));
}

http::Request chat(int number, int tokens) {
  return {.method = "POST",
          .path = "/v1/chat/completions",
          .body = formatted(R"({{"messages": [{{"role": "user", "content": "Question {} {:500}"}}], )"
                            R"("max_tokens": {}, "stream": true}})",
                            number, "", tokens)};
}

double milliseconds_to_first_token(int port, int number) {
  const Clock::time_point start = Clock::now();
  std::optional<double> elapsed;
  const auto on_body = [&](size_t, std::string_view bytes) {
    if (!elapsed && bytes.find(" word") != bytes.npos) elapsed = 1e3 * to_seconds(Clock::now() - start);
  };
  http::fetch_all(url_of(port), std::array{chat(number, 1)}, {.on_body = on_body});
  return elapsed.value();
}

void measure_latency(int direct_port, int gateway_port) {
  std::vector<double> direct;
  std::vector<double> relayed;
  for (int trial = 0; trial < kLatencyTrials; ++trial) {
    direct.push_back(milliseconds_to_first_token(direct_port, trial));
    relayed.push_back(milliseconds_to_first_token(gateway_port, trial));
  }
  std::ranges::sort(direct);
  std::ranges::sort(relayed);
  for (const int percent : {50, 99}) {
    const size_t at = kLatencyTrials * percent / 100;
    std::cout << formatted(
        "first token, p{}: {:.2f} ms direct, {:.2f} ms through the gateway, {:.2f} ms added\n", percent,
        direct[at], relayed[at], relayed[at] - direct[at]);
  }
}

double cpu_seconds(pid_t process) {
  std::ifstream file(formatted("/proc/{}/stat", process));
  const std::vector<std::string> fields{std::istream_iterator<std::string>(file), {}};
  return (std::stod(fields.at(13)) + std::stod(fields.at(14))) / static_cast<double>(::sysconf(_SC_CLK_TCK));
}

void measure_throughput(int port, pid_t gateway, int streams, int seconds) {
  const int tokens = seconds * (1s / kTokenInterval);
  std::vector<http::Request> requests;
  requests.reserve(streams);
  for (int i = 0; i < streams; ++i) requests.push_back(chat(i, tokens));
  std::vector<http::EventReader> readers(streams);
  int64_t received = 0;
  const std::function<void(std::string_view)> count = [&](std::string_view data) {
    received += data.find(" word") != data.npos ? 1 : 0;
  };
  const double cpu_before = cpu_seconds(gateway);
  const Clock::time_point start = Clock::now();
  http::fetch_all(url_of(port), requests, {.on_body = [&](size_t stream, std::string_view bytes) {
                    readers[stream].feed(bytes, count);
                  }});
  const double elapsed = to_seconds(Clock::now() - start);
  if (received != int64_t{streams} * tokens) {
    fail(ErrorKind::network, "{} tokens arrived; expected {}", received, int64_t{streams} * tokens);
  }
  std::cout << formatted(
      "{} streams: {:.0f} tokens a second, of {} offered; {:.1f} us of the gateway's CPU for each\n", streams,
      received / elapsed, streams * (1s / kTokenInterval),
      1e6 * (cpu_seconds(gateway) - cpu_before) / received);
}

bool has_all_workers(int port, int count) try {
  const http::Request request{.method = "GET", .path = "/metrics"};
  const std::string page = http::fetch_all(url_of(port), {&request, 1})[0].body;
  return page.find(formatted("{{state=\"ready\"}} {}\n", count)) != page.npos;
} catch (const Error&) {
  return false;
}

void run(int count, int streams, int seconds) {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  limit.rlim_cur = limit.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &limit);

  const TinyModel model;
  std::vector<std::string> names;
  names.reserve(count);
  for (int i = 0; i < count; ++i) names.push_back(formatted("worker-{}", i));
  const fleet::LocalBroker broker(names);
  Simulation simulation(model);
  std::deque<SimulatedModels> machines;
  for (int i = 0; i < count; ++i) machines.emplace_back(simulation, i);
  fleet::Offering offering =
      fleet::make_offering(*machines[0].lease, fleet::list_checkpoint(model.options()));
  offering.offer.seats = kSeats;
  offering.offer.speed = 1s / kTokenInterval;
  std::deque<fleet::Worker> workers;
  for (const std::string& name : names) {
    const auto credentials = fleet::read_credentials(broker.folder().worker_file(name), fleet::Role::worker);
    workers.emplace_back(fleet::connect({broker.url()}, credentials), credentials, machines[workers.size()],
                         std::vector{offering});
  }

  const server::Server direct({.port = 0, .open_models = [&](server::Trace*) {
                                 return std::make_unique<SimulatedModels>(simulation, 0);
                               }});
  const int port = http::Listener("127.0.0.1", 0, {}).port();
  fleet::ChildProcess gateway(
      {std::filesystem::read_symlink("/proc/self/exe").parent_path() / "../bin/scoria", "gateway", "--nats",
       broker.url(), "--credentials", broker.folder().gateway_file(), "--model",
       "simulated=" + offering.offer.hash, "--port", std::to_string(port), "--max-connections",
       std::to_string(streams + 1), "--worker-timeout", "600"});
  do {
    std::this_thread::sleep_for(1s);
    if (gateway.has_ended()) fail(ErrorKind::io, "the gateway has ended");
  } while (!has_all_workers(port, count));

  std::cout << formatted("{} workers\n", count);
  measure_latency(direct.port(), port);
  measure_throughput(port, gateway.id(), streams, seconds);
}

}  // namespace
}  // namespace scoria::testing

int main(int count, char** arguments) try {
  const auto number = [&](int index, int usual) {
    return index < count ? std::stoi(arguments[index]) : usual;
  };
  scoria::testing::run(number(1, 200), number(2, 2000), number(3, 10));
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
