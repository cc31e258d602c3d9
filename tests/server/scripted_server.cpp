// The real server on a device whose replies come from another program: scripted_server MODEL WINDOW KEY.
// For each prompt it writes a line of token ids to standard output, and reads the reply's from standard
// input. With URL CREDENTIALS in place of KEY it is a fleet's worker, and with MODEL alone it prints the
// hash.
#include <algorithm>
#include <deque>
#include <iostream>
#include <iterator>
#include <sstream>
#include <thread>

#include "backend/devices.h"
#include "engine/core.h"
#include "fleet/worker.h"
#include "server/server.h"
#include "server/serving/model_pool.h"

namespace scoria::testing {
namespace {

using namespace std::chrono_literals;

using Script = std::deque<int32_t>;

Script ask_for_reply(std::span<const int32_t> prompt) {
  std::ranges::copy(prompt, std::ostream_iterator<int32_t>(std::cout, " "));
  std::cout << '\n' << std::flush;
  std::string line;
  std::getline(std::cin, line);
  std::istringstream reply(line);
  return {std::istream_iterator<int32_t>(reply), {}};
}

// Skips to the next token that the mask allows. If the script has none, it waits while the lowest is said.
int32_t next_token(Script& script, std::span<const uint32_t> mask) {
  const auto is_allowed = [&](int32_t token) {
    return mask.empty() || token == kNotFinite || (mask[token / 32] >> (token % 32) & 1) != 0;
  };
  int32_t token = 0;
  if (const auto found = std::ranges::find_if(script, is_allowed); found != script.end()) {
    token = *found;
    script.erase(script.begin(), found + 1);
  }
  while (!is_allowed(token)) ++token;
  return token;
}

// Its pages hold the tokens themselves, so a cached prefix reads back as what it really was.
class ScriptedProgram final : public Program {
 public:
  ScriptedProgram(const Capacity& capacity, int vocabulary)
      : slots_(capacity.sequences), logits_(vocabulary) {}

  void submit(Step step) override {
    std::vector<Rows>& rows = queued_.emplace_back();
    for (const Segment& segment : step) {
      rows.push_back({segment,
                      {segment.tokens.begin(), segment.tokens.end()},
                      {segment.pages.begin(), segment.pages.end()}});
    }
  }

  std::span<const Output> wait() override {
    outputs_.clear();
    for (const Rows& rows : queued_.front()) run(rows);
    queued_.pop_front();
    return outputs_;
  }

  // The tests that use this device look at neither residue nor the disk cache.
  void wipe(const Holdings&) override {}
  void wipe_scratch() override {}
  void read(const Holdings&, std::span<std::byte>) override { invariant(false, "there is no disk cache"); }
  void write(const Holdings&, std::span<const std::byte>) override {
    invariant(false, "there is no disk cache");
  }
  void read_back(const MemoryReader& reader) override { reader(std::as_bytes(std::span(cells_))); }
  int64_t peak_memory_bytes() const override { return 0; }
  void start_profile() override {}
  std::vector<KernelTime> finish_profile() override { return {}; }

 private:
  struct Rows {
    Segment segment;  // whose spans have expired
    std::vector<int32_t> tokens;
    std::vector<int32_t> pages;
  };
  struct Slot {
    Script script;
    int32_t last_sampled = 0;
  };

  int32_t& cell(const Rows& rows, int position) {
    const size_t index = rows.pages[position / kPageTokens] * kPageTokens + position % kPageTokens;
    if (index >= cells_.size()) cells_.resize(index + 1);
    return cells_[index];
  }

  void run(const Rows& rows) {
    const Segment& segment = rows.segment;
    Slot& slot = slots_[segment.slot];
    int end = segment.start;
    for (const int32_t token : rows.tokens)
      cell(rows, end++) = token == kLastSampled ? slot.last_sampled : token;
    if (segment.outputs == 0) return;
    if (segment.role == Role::prompt) {
      std::vector<int32_t> prompt(end);
      for (int position = 0; position < end; ++position) prompt[position] = cell(rows, position);
      slot.script = ask_for_reply(prompt);
    }
    MaskSource* const masks = segment.sampling.masks;
    slot.last_sampled =
        next_token(slot.script, masks != nullptr ? masks->mask(end - 1) : std::span<const uint32_t>());
    outputs_.push_back(
        {.token = slot.last_sampled, .logits = segment.keep_logits ? logits_ : std::span<const float>()});
  }

  std::vector<Slot> slots_;
  std::vector<int32_t> cells_;
  std::deque<std::vector<Rows>> queued_;
  std::vector<Output> outputs_;
  const std::vector<float> logits_;  // every token is as likely as any other
};

class ScriptedBackend final : public Backend {
 public:
  DeviceDescription description() const override {
    return {.id = "scripted", .name = "scripted", .kernels = "none", .memory_bytes = 1'000'000'000};
  }
  int preferred_rows() const override { return 2048; }
  bool roles_agree() const override { return true; }
  MemoryEstimate estimate(const graph::Graph& graph, const Capacity& capacity) const override {
    return open_backend("reference", {})->estimate(graph, capacity);
  }
  std::unique_ptr<Program> compile(const graph::Graph& graph, const Capacity& capacity) override {
    return std::make_unique<ScriptedProgram>(capacity, graph[graph.logits].width);
  }
  double measure_bandwidth() override { return 1e9; }
};

Engine open(const EngineOptions& options) {
  return engine::Core::wrap(std::make_unique<engine::Core>(options, std::make_unique<ScriptedBackend>()));
}

server::PoolOptions pool_of(const char* model, int window) {
  return {.models = {{{"scripted"}, {.model = model, .random_weights = true, .max_context = window}}},
          .inspect = [](const EngineOptions& settings) { return open(settings).info(); },
          .load = open};
}

std::vector<fleet::CheckpointFile> files_of(const char* model) {
  return fleet::list_checkpoint({.model = model, .random_weights = true});
}

[[noreturn]] void work(const char* model, int window, const char* url, const char* file) {
  server::ModelPool models(pool_of(model, window), nullptr);
  const fleet::Credentials credentials = fleet::read_credentials(file, fleet::Role::worker);
  const fleet::Worker worker(
      fleet::connect({url}, credentials), credentials, models,
      {fleet::make_offering(*fleet::lease_now(models, models.find({})), files_of(model))});
  while (true) std::this_thread::sleep_for(1h);
}

[[noreturn]] void serve(const char* model, int window, const char* key) {
  const server::ServerOptions options{.port = 0,
                                      .limits = {.keep_alive_interval = 100ms},
                                      .access = {.api_keys = {key}},
                                      .pool = pool_of(model, window)};
  const server::Server server(options);
  server.wait_until_ready();
  std::cerr << "Listening on http://127.0.0.1:" << server.port() << '\n';
  while (true) std::this_thread::sleep_for(1h);
}

}  // namespace
}  // namespace scoria::testing

int main(int count, char** arguments) try {
  using namespace scoria::testing;
  std::ios::sync_with_stdio(false);
  if (count == 4) serve(arguments[1], std::stoi(arguments[2]), arguments[3]);
  if (count == 5) work(arguments[1], std::stoi(arguments[2]), arguments[3], arguments[4]);
  if (count != 2) throw std::invalid_argument("expected MODEL [WINDOW KEY | WINDOW URL CREDENTIALS]");
  std::cout << scoria::fleet::hash_of(files_of(arguments[1])) << '\n';
} catch (const std::exception& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
