// Speculation changes no bit of a reply, whatever is guessed, and the drafters guess what they should.
#include <gtest/gtest.h>

#include <algorithm>
#include <future>
#include <random>

#include "engine/core.h"
#include "engine/measurement.h"
#include "engine/speculation/prompt_lookup.h"
#include "engine/transcript.h"
#include "support/errors.h"

namespace scoria::testing {
namespace {

constexpr int kGrammar = 3;
constexpr int kStopString = 4;

// Greedy; seeded; with penalties; with a grammar; with a stop string. All but the last two cross a page.
std::vector<Request> varied_requests() {
  std::vector<Request> requests;
  for (const int length : {20, 61, 31, 27, 9}) requests.push_back(scored(random_tokens(length, length), 45));
  requests[0].sampling = {};
  requests[1].top_logprobs = 3;
  requests[2].sampling = {
      .temperature = 0.7F, .top_k = 20, .repetition_penalty = 1.3F, .frequency_penalty = -1, .seed = 2};
  requests[kGrammar].json_schema = R"({"type": "array", "minItems": 4, "maxItems": 6, "items":
    {"type": "object", "properties": {"n": {"enum": [1, 22, "x"]}}, "required": ["n"], "additionalProperties": false}})";
  requests[kGrammar].ignore_end_tokens = false;
  requests[kGrammar].sampling.presence_penalty = 1;
  requests[kStopString].sampling.logit_bias = {{'a', 50}, {'b', 50}, {'c', 50}};
  requests[kStopString].stop = {"abc", "cba"};
  return requests;
}

std::vector<Transcript> one_by_one(Engine& engine, const std::vector<Request>& requests) {
  std::vector<Transcript> transcripts;
  transcripts.reserve(requests.size());
  for (const Request& request : requests) transcripts.push_back(read(engine.submit(request)));
  return transcripts;
}

std::vector<Transcript> together(Engine& engine, const std::vector<Request>& requests) {
  std::vector<EventStream> streams;
  engine::Core::of(engine).loop->run_between_steps([&] {
    for (const Request& request : requests) streams.push_back(engine.submit(request));
  });
  std::vector<Transcript> transcripts;
  transcripts.reserve(streams.size());
  for (EventStream& stream : streams) transcripts.push_back(read(std::move(stream)));
  return transcripts;
}

// Whether or not it pays.
void always_draft(Engine& engine) {
  engine::Core& core = engine::Core::of(engine);
  core.loop->run_between_steps([&] { core.speculator->fix_length(true); });
}

// Returns the drafts of them all.
Usage expect_same(const std::vector<Transcript>& found, const std::vector<Transcript>& expected) {
  Usage total;
  for (size_t i = 0; i < found.size(); ++i) {
    EXPECT_TRUE(found[i].bits == expected[i].bits) << "request " << i;
    total.draft_tokens += found[i].usage.draft_tokens;
    total.accepted_draft_tokens += found[i].usage.accepted_draft_tokens;
  }
  return total;
}

// Its options allow drafts, but it makes none until they are forced.
class Speculation : public ::testing::TestWithParam<std::tuple<std::string, std::string>> {
 protected:
  void SetUp() override {
    options.device = std::get<1>(GetParam());
    options.threads = 2;
    options.max_context = 160;
    options.max_batch = 4;
    options.speculation.prompt_lookup = true;
    if (options.device != "vulkan") return;
    if (std::ranges::count(list_devices(), "vulkan:0", &DeviceInfo::id) == 0)
      GTEST_SKIP() << "no Vulkan device";
  }

  std::vector<Transcript> plain(Engine& engine) {
    engine::force_drafts(engine, {});
    std::vector<Transcript> transcripts = one_by_one(engine, requests);
    for (size_t i = 0; i < requests.size(); ++i) {
      EXPECT_EQ(transcripts[i].usage.draft_tokens, 0);
      std::vector<Token>& text = texts.emplace_back(engine.tokenize(requests[i].prompt));
      text.insert(text.end(), transcripts[i].reply.begin(), transcripts[i].reply.end());
    }
    return transcripts;
  }

  TinyModel model{std::get<0>(GetParam())};
  EngineOptions options = model.options();
  std::vector<Request> requests = varied_requests();
  std::vector<std::vector<Token>> texts;
};

TEST_P(Speculation, ChangesNothingAtAnyAcceptanceAloneOrTogether) {
  Engine engine(options);
  const std::vector<Transcript> expected = plain(engine);
  EXPECT_LT(expected[kStopString].reply.size(), 45);
  EXPECT_NE(engine.detokenize(expected[kGrammar].reply).find("\"n\""), std::string::npos);
  for (const double acceptance : {1.0, 0.6, 0.0}) {
    if (options.device != "cpu" && acceptance != 0.6) continue;  // the others are slow here
    SCOPED_TRACE(acceptance);
    engine::force_drafts(engine, {.texts = texts, .acceptance = acceptance, .fixed_length = true});
    for (const auto run : {one_by_one, together}) {
      const Usage usage = expect_same(run(engine, requests), expected);
      EXPECT_GT(usage.draft_tokens, 100);
      EXPECT_EQ(usage.accepted_draft_tokens > 40, acceptance > 0);
      EXPECT_EQ(usage.accepted_draft_tokens == 0, acceptance == 0);
    }
  }
}

using SpeculationOnHost = Speculation;

TEST_P(SpeculationOnHost, SurvivesPreemptionAndCancellation) {
  requests = {scored(random_tokens(62, 1), 90), scored(random_tokens(63, 2), 90),
              scored(random_tokens(9, 3), 90)};
  requests[0].sampling.frequency_penalty = 0.5F;
  options.prefix_cache = false;
  const MemoryBudget memory = inspect(options).memory;
  options.memory_bytes =
      memory.weight_bytes + memory.scratch_bytes + memory.seats_bytes + 8 * 32 * memory.kv_bytes_per_token;
  Engine engine(options);
  const std::vector<Transcript> expected = plain(engine);
  engine::force_drafts(engine, {.texts = texts, .acceptance = 0.8, .fixed_length = true});
  EXPECT_GT(expect_same(together(engine, requests), expected).accepted_draft_tokens, 100);
  EXPECT_GT(engine.statistics().preemptions, 0);

  std::promise<RequestHandle> handle;
  std::promise<FinishReason> reason;
  std::vector<Token> reply;
  handle.set_value(engine.submit(requests[0], [&, own = handle.get_future().share()](const Event& event) {
    if (event.kind == EventKind::token) reply.push_back(event.token);
    if (reply.size() == 11) own.get().cancel();
    if (event.is_last()) reason.set_value(event.outcome.reason);
  }));
  EXPECT_EQ(reason.get_future().get(), FinishReason::cancelled);
  EXPECT_TRUE(reply.size() <= 11 + 7 && std::equal(reply.begin(), reply.end(), expected[0].reply.begin()));
  expect_same(together(engine, requests), expected);
  EXPECT_EQ(engine.statistics().pages_in_use, 0);
}

TEST_P(SpeculationOnHost, RealDraftersChangeNothing) {
  options.speculation = {};
  Engine plain_engine(options);
  const std::vector<Transcript> expected = one_by_one(plain_engine, requests);
  const TinyModel small;
  small.write("config.json", R"({"model_type": "llama", "vocab_size": 272, "max_position_embeddings": 90,
    "hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1, "head_dim": 16, "num_hidden_layers": 1})");
  for (const SpeculationOptions& speculation :
       {SpeculationOptions{.prompt_lookup = true}, SpeculationOptions{.draft_model = small.path()}}) {
    options.speculation = speculation;
    Engine engine(options);
    always_draft(engine);
    const int drafts = expect_same(one_by_one(engine, requests), expected).draft_tokens +
                       expect_same(together(engine, requests), expected).draft_tokens;
    EXPECT_GT(drafts, 0);
    EXPECT_EQ(engine.statistics().draft_tokens, drafts);
  }
}

std::string test_name(const ::testing::TestParamInfo<Speculation::ParamType>& test) {
  return std::get<1>(test.param) + "_" + std::get<0>(test.param);
}

const auto kOnCpu =
    ::testing::Combine(::testing::Values("llama", "gemma4", "qwen3_5_moe", "lfm2"), ::testing::Values("cpu"));
INSTANTIATE_TEST_SUITE_P(, Speculation, kOnCpu, test_name);
INSTANTIATE_TEST_SUITE_P(, SpeculationOnHost, kOnCpu, test_name);
INSTANTIATE_TEST_SUITE_P(Other, Speculation,
                         ::testing::Values(std::tuple("lfm2", "reference"),
                                           std::tuple("qwen3_5_moe", "vulkan")),
                         test_name);

// Any wrong row, page, seed or penalty in the draft model would make it differ from its twin.
TEST(DraftModel, ACopyOfTheModelIsAlwaysRight) {
  for (const char* family : {"llama", "gemma4"}) {
    SCOPED_TRACE(family);
    const TinyModel model(family);
    EngineOptions options = model.options();
    options.device = "cpu";
    options.threads = 1;
    options.max_context = 160;
    options.max_batch = 3;
    options.speculation.draft_model = model.path();
    Engine engine(options);
    always_draft(engine);
    std::vector<Request> requests = varied_requests();
    requests.resize(kGrammar);
    requests.push_back(requests[1]);  // shares its pages
    requests.back().sampling.seed = 9;
    // More than the pool holds, so that pages change hands.
    for (int i = 0; i < 6; ++i) requests.push_back(scored(random_tokens(100 + i, 50 + i), 20));
    for (int round = 0; round < 2; ++round) {
      for (const Transcript& transcript : together(engine, requests)) {
        EXPECT_GT(transcript.usage.draft_tokens, 10);
        EXPECT_EQ(transcript.usage.accepted_draft_tokens, transcript.usage.draft_tokens);
      }
    }
    EXPECT_GT(engine.statistics().evictions, 0);
    EXPECT_GT(engine.statistics().cached_tokens, 0);
  }
}

TEST(DraftModel, IsCountedInTheBudgetOrRefused) {
  const TinyModel model;
  EngineOptions options = model.options();
  options.device = "cpu";
  const MemoryBudget alone = inspect(options).memory;
  options.speculation.draft_model = model.path();
  EXPECT_EQ(inspect(options).memory.weight_bytes, 2 * alone.weight_bytes);
  EXPECT_EQ(inspect(options).memory.kv_bytes_per_token, 2 * alone.kv_bytes_per_token);

  const auto refuses = [&](const SpeculationOptions& speculation, ErrorKind kind, std::string_view cause) {
    options.speculation = speculation;
    return fails_with(kind, cause, [&] { const Engine engine(options); });
  };
  const TinyModel recurrent("lfm2");
  const TinyModel foreign;
  foreign.write("tokenizer.json", R"({"model": {"type": "BPE", "merges": [], "vocab": {"a": 0}},
    "decoder": {"type": "ByteLevel"}})");
  EXPECT_TRUE(refuses({.draft_model = recurrent.path()}, ErrorKind::unsupported, "recurrent"));
  EXPECT_TRUE(refuses({.draft_model = foreign.path()}, ErrorKind::invalid_argument, "another tokenizer"));
  EXPECT_TRUE(refuses({.draft_model = model.path() / "none"}, ErrorKind::not_found, "in the draft model"));
  EXPECT_TRUE(refuses({true, model.path()}, ErrorKind::invalid_argument, "choose one"));
  EXPECT_TRUE(refuses({.max_draft_tokens = 16}, ErrorKind::invalid_argument, "1 to 15"));
}

// Few tokens recur here, so the limit on candidates plays no part.
TEST(PromptLookup, FindsTheLongestMatchThatAPlainSearchDoes) {
  std::mt19937 random(1);
  std::vector<Token> text;
  engine::RepeatIndex index;
  index.reset(2000);
  int matches = 0;
  while (text.size() < 1900) {
    const size_t source = random() % (text.size() + 1);
    for (size_t i = source; i < std::min(text.size(), source + random() % 20); ++i) text.push_back(text[i]);
    for (size_t fresh = random() % 2 * 30; fresh > 0; --fresh)
      text.push_back(static_cast<Token>(random() % 1000));
    const auto length_before = [&](size_t next) {
      return std::mismatch(text.rend() - next, text.rend(), text.rbegin()).first - (text.rend() - next);
    };
    int64_t longest = 0;
    for (size_t next = 0; next < text.size(); ++next) longest = std::max(longest, length_before(next));
    const auto [next, length] = index.match(text);
    EXPECT_EQ(std::min(length, 32), longest < 3 ? 0 : std::min<int64_t>(longest, 32)) << text.size();
    EXPECT_GE(length_before(next), length);
    matches += length > 0 ? 1 : 0;
  }
  EXPECT_GT(matches, 25);
}

TEST(DraftLength, FallsWithChanceLoadAndCost) {
  using engine::best_draft_length;
  EXPECT_EQ(best_draft_length(1, {.row = 0.1}, 7), 7);
  EXPECT_EQ(best_draft_length(0.5, {.row = 0.1}, 7), 2);  // 1.75 / 1.2 beats 1.875 / 1.3 and 1.5 / 1.1
  EXPECT_EQ(best_draft_length(0.05, {.row = 0.1}, 7), 0);
  EXPECT_EQ(best_draft_length(0.5, {.sequences = 32, .row = 0.1}, 7), 0);
  EXPECT_EQ(best_draft_length(0.5, {.row = 0.1, .guess = 0.5}, 7), 0);
  EXPECT_EQ(best_draft_length(0.5, {.row = 0.1, .wait = 1}, 7), 0);
}

}  // namespace
}  // namespace scoria::testing
