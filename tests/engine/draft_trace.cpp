// Shows what a draft head guesses as the engine drives it, for test_draft_heads.py.
//
// Standard input is {"model": FOLDER, "head": FOLDER or null for the model's own, "device": "cpu",
// "prompts": [[...], ...], "max_tokens": N}. The prompts run once without drafts, which fills the cache, and
// then together. Their guesses are replaced by ones that are often right, so that rounds start from every row
// of a step. Standard output is {"cached_tokens": N, "accepted": N, "rounds": [{"known": [...], "guesses":
// [...], "logits": [[...], ...]}, ...]}, with null for the logit of a token that was not scored, or else
// {"no_device": true}.
#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>

#include "engine/core.h"
#include "engine/measurement.h"
#include "engine/speculation/head_drafter.h"
#include "support/devices.h"

namespace scoria {
namespace {

using nlohmann::json;

EngineOptions options_of(const json& job) {
  EngineOptions options{
      .model = job.at("model").get<std::string>(), .device = job.at("device"), .threads = 1};
  options.max_context = 160;
  options.max_batch = 2;
  options.vision = false;
  options.speculation = {.max_draft_tokens = 3, .mtp = job.at("head").is_null()};
  if (!options.speculation.mtp) options.speculation.draft_model = job["head"].get<std::string>();
  return options;
}

json trace(const json& job) {
  std::map<engine::SequenceId, size_t> open_rounds;
  json rounds = json::array();
  const auto record = [&](const engine::Sequence& sequence, std::span<const float> logits) {
    if (sequence.draft.count == 1) {
      open_rounds[sequence.id] = rounds.size();
      rounds.push_back({{"known", sequence.tokens}});
    }
    json& round = rounds[open_rounds[sequence.id]];
    round["guesses"].push_back(sequence.draft.tokens().back());
    round["logits"].push_back(std::vector(logits.begin(), logits.end()));
  };

  Engine engine(options_of(job));
  engine::force_drafts(engine, {});
  std::vector<Request> requests;
  auto texts = job.at("prompts").get<std::vector<std::vector<Token>>>();
  for (std::vector<Token>& text : texts) {
    requests.push_back({.prompt = TokenPrompt{text},
                        .max_tokens = job.at("max_tokens").get<int>(),
                        .sampling = {.temperature = 0},
                        .ignore_end_tokens = true});
    std::ranges::copy(engine.generate(requests.back()).tokens, std::back_inserter(text));
  }

  engine::force_drafts(engine, {.texts = texts, .acceptance = 0.7, .fixed_length = true});
  engine::Core& core = engine::Core::of(engine);
  std::vector<EventStream> streams;
  core.loop->run_between_steps([&] {
    dynamic_cast<engine::HeadDrafter&>(core.speculator->real_drafter()).watch(record);
    for (const Request& request : requests) streams.push_back(engine.submit(request));
  });
  for (EventStream& stream : streams) {
    while (const std::optional<Event> event = stream.next()) {
      if (event->error) throw Error(*event->error);
    }
  }
  const Statistics statistics = engine.statistics();
  return {{"cached_tokens", statistics.cached_tokens},
          {"accepted", statistics.accepted_draft_tokens},
          {"rounds", rounds}};
}

}  // namespace
}  // namespace scoria

int main() try {
  const auto job = nlohmann::json::parse(std::cin);
  std::cout << (scoria::testing::lacks_device(job.at("device").get<std::string>())
                    ? nlohmann::json{{"no_device", true}}
                    : scoria::trace(job))
            << '\n';
} catch (const std::exception& error) {
  std::cerr << "draft_trace: " << error.what() << '\n';
  return 1;
}
