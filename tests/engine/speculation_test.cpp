// Speculation changes no bit of a reply, whatever is guessed, and the drafters guess what they should.
#include <gtest/gtest.h>

#include <algorithm>
#include <future>
#include <random>

#include "backend/reference/sampler.h"
#include "engine/core.h"
#include "engine/measurement.h"
#include "engine/speculation/head_drafter.h"
#include "engine/speculation/prompt_lookup.h"
#include "engine/transcript.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/residue.h"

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

// A family, alone or with one of its draft heads: "qwen3_5_moe_mtp", "gemma4_assistant" or "gemma4_ordered".
class Drafted {
 public:
  explicit Drafted(std::string_view name, int chosen_clusters = 5)
      : model_(name.starts_with("gemma4") ? "gemma4" : name.substr(0, name.rfind("_mtp"))) {
    speculation_.mtp = name.ends_with("_mtp");
    if (name.starts_with("gemma4_")) speculation_.draft_model = assistant_.path();
    speculation_.prompt_lookup = !has_head();
    assistant_.write("config.json",
                     formatted(R"({{"model_type": "gemma4_assistant", "backbone_hidden_size": 64,
      "use_ordered_embeddings": {}, "num_centroids": 18, "centroid_intermediate_top_k": {}, "text_config": {{
      "vocab_size": 288, "hidden_size": 64, "intermediate_size": 96, "num_attention_heads": 2,
      "num_key_value_heads": 1, "head_dim": 64, "global_head_dim": 64, "num_hidden_layers": 2,
      "layer_types": ["sliding_attention", "full_attention"], "sliding_window": 40, "rope_parameters":
      {{"sliding_attention": {{"rope_theta": 10000}}, "full_attention": {{"rope_theta": 1000000}}}}}}}})",
                               name.ends_with("_ordered"), chosen_clusters));
  }

  bool has_head() const { return speculation_.mtp || !speculation_.draft_model.empty(); }

  EngineOptions options() const {
    EngineOptions options = model_.options();
    options.device = "cpu";
    options.threads = 2;
    options.max_context = 160;
    options.max_batch = 4;
    options.speculation = speculation_;
    return options;
  }

 private:
  TinyModel model_;
  TinyModel assistant_;
  SpeculationOptions speculation_;
};

constexpr const char* kHeads[] = {"qwen3_5_moe_mtp", "gemma4_assistant", "gemma4_ordered"};

// Its options allow drafts, but it makes none until they are forced.
class Speculation : public ::testing::TestWithParam<std::tuple<std::string, std::string>> {
 protected:
  void SetUp() override {
    options.device = std::get<1>(GetParam());
    if (lacks_device(options.device)) GTEST_SKIP() << "there is no such device";
  }

  std::vector<Transcript> plain(Engine& engine) {
    engine::force_drafts(engine, {});
    std::vector<Transcript> transcripts = one_by_one(engine, requests);
    for (size_t i = 0; i < requests.size(); ++i) {
      EXPECT_EQ(transcripts[i].usage.draft_tokens, 0);
      std::vector<Token>& text = texts.emplace_back(engine.tokenize(requests[i].prompt));
      text.insert(text.end(), transcripts[i].reply.begin(), transcripts[i].reply.end());
    }
    if (model.has_head()) {  // it adds to the model's own graph
      EngineOptions headless = options;
      headless.speculation = {};
      Engine other(headless);
      expect_same(transcripts, one_by_one(other, requests));
    }
    return transcripts;
  }

  Drafted model{std::get<0>(GetParam())};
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
  std::vector<SpeculationOptions> drafters = {model.options().speculation};
  if (!model.has_head()) drafters.push_back({.draft_model = small.path()});
  for (const SpeculationOptions& speculation : drafters) {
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

const auto kOnCpu = ::testing::Combine(
    ::testing::Values("llama", "gemma4", "qwen3_5_moe", "lfm2", kHeads[0], kHeads[1], kHeads[2]),
    ::testing::Values("cpu"));
INSTANTIATE_TEST_SUITE_P(, Speculation, kOnCpu, test_name);
INSTANTIATE_TEST_SUITE_P(, SpeculationOnHost, kOnCpu, test_name);
INSTANTIATE_TEST_SUITE_P(Reference, Speculation, ::testing::Values(std::tuple("lfm2", "reference")),
                         test_name);
INSTANTIATE_TEST_SUITE_P(Gpu, Speculation,
                         ::testing::Combine(::testing::Values("qwen3_5_moe", kHeads[0], kHeads[1]),
                                            ::testing::Values("vulkan", "cuda")),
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

// At this temperature the noise all but decides, so even a head that knows nothing is right if it draws the
// same.
TEST(DraftHead, DrawsTheNoiseThatTheModelWill) {
  for (const char* name : kHeads) {
    const Drafted model(name, /*chosen_clusters=*/18);
    Engine engine(model.options());
    always_draft(engine);
    Request request = scored(random_tokens(20, 1), 100);
    request.sampling.temperature = 100;
    EXPECT_GT(engine.generate(request).outcome.usage.accepted_draft_tokens, 70) << name;
  }
}

TEST(DraftHead, LeavesNothingOnceTheCacheIsDropped) {
  for (const char* name : kHeads) {
    const Drafted model(name);
    Engine engine(model.options());
    always_draft(engine);
    engine::Core& core = engine::Core::of(engine);
    const auto count_left = [&] {
      int64_t count = 0;
      const auto add = [&](std::span<const std::byte> bytes) {
        count += std::ssize(bytes) - std::ranges::count(bytes, std::byte{0});
      };
      core.loop->run_between_steps(
          [&] { dynamic_cast<engine::HeadDrafter&>(core.speculator->real_drafter()).read_back(add); });
      return count;
    };
    Request request = scored(random_tokens(40, 1), 30);
    EXPECT_GT(engine.generate(request).outcome.usage.draft_tokens, 0);
    EXPECT_GT(count_left(), 1000) << name;  // nothing is wiped until a request names a tenant
    request.tenant.name = "ada";
    engine.generate(request);
    engine.drop_cache("ada");
    engine.drop_cache("");
    EXPECT_EQ(count_left(), 0) << name;
    core.loop->run_between_steps([&] { EXPECT_TRUE(residue_of(*core.program).empty()) << name; });
  }
}

TEST(DraftHead, IsCountedInTheBudgetWithoutTheMatricesThatItShares) {
  const Drafted model("gemma4_assistant");
  EngineOptions options = model.options();
  const MemoryBudget with_head = inspect(options).memory;
  options.speculation = {};
  const MemoryBudget alone = inspect(options).memory;
  // In bf16: the projections in and out, the embedding, and two layers without keys or values.
  const int64_t own_bytes = 2 * 64 * (128 + 64 + 288 + 2 * (2 * 128 + 3 * 96));
  EXPECT_NEAR(with_head.weight_bytes - alone.weight_bytes, own_bytes, own_bytes / 16.0);
  EXPECT_EQ(with_head.kv_bytes_per_token, alone.kv_bytes_per_token);

  const Drafted qwen("qwen3_5_moe_mtp");
  options = qwen.options();
  const int64_t with_mtp = inspect(options).memory.kv_bytes_per_token;
  options.speculation = {};
  EXPECT_EQ(with_mtp, 2 * inspect(options).memory.kv_bytes_per_token);
}

TEST(DraftHead, IsRefusedForAnotherModel) {
  const Drafted gemma("gemma4_assistant");
  const Drafted qwen("qwen3_5_moe_mtp");
  const TinyModel wider;
  wider.write("config.json", R"({"model_type": "qwen3_5_mtp", "text_config": {"hidden_size": 128}})");
  const std::filesystem::path assistant = gemma.options().speculation.draft_model;
  const auto refuses = [](EngineOptions options, const SpeculationOptions& speculation,
                          std::string_view cause) {
    options.speculation = speculation;
    return fails_with(ErrorKind::invalid_argument, cause, [&] { inspect(options); });
  };
  EXPECT_TRUE(refuses(gemma.options(), {.mtp = true}, "has no MTP head"));
  EXPECT_TRUE(refuses(qwen.options(), {.draft_model = assistant}, "cannot guess for a 'qwen3_5_moe'"));
  EXPECT_TRUE(refuses(qwen.options(), {.draft_model = wider.path()}, "expected 64, as in the model"));
  EXPECT_TRUE(refuses(qwen.options(), {.prompt_lookup = true, .mtp = true}, "choose one"));
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "--draft-model",
                         [&] { inspect({.model = assistant, .random_weights = true}); }));
}

TEST(ClusteredHead, SamplesAsABackEndDoesUnderAMask) {
  std::mt19937 random(1);
  const LogitEdit edits[] = {{.token = 3, .bias = 4}, {.token = 8, .seen = 1, .generated = 2}};
  for (int trial = 0; trial < 300; ++trial) {
    std::vector<float> logits(64);
    std::vector<uint32_t> mask = {static_cast<uint32_t>(random() | 1), static_cast<uint32_t>(random())};
    std::vector<engine::ClusteredHead::Candidate> candidates;
    for (int token = 0; token < 64; ++token) {
      logits[token] = static_cast<float>(random() % (1 << 24)) * 0x1p-22F;
      if ((mask[token / 32] >> (token % 32) & 1) != 0) candidates.push_back({token, logits[token]});
    }
    const Sampling sampling{.temperature = static_cast<float>(trial % 4) / 2,
                            .top_k = trial % 3 * 6,
                            .top_p = trial % 5 < 2 ? 0.7F : 1,
                            .min_p = trial % 7 < 2 ? 0.3F : 0,
                            .seed = random(),
                            .frequency_penalty = -1,
                            .edits = edits};
    EXPECT_EQ(engine::sample_among(candidates, sampling, trial),
              reference::sample(logits, sampling, trial, std::nullopt, mask))
        << trial;
  }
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
