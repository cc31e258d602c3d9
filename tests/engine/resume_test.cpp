// A reply that is resumed from any of its tokens goes on as it did.
#include <gtest/gtest.h>

#include "engine/core.h"
#include "engine/hash_device.h"
#include "engine/transcript.h"
#include "support/errors.h"

namespace scoria::testing {
namespace {

class Resume : public ::testing::Test {
 protected:
  std::vector<Event> events_of(const Request& request) {
    EventStream stream = engine.submit(request);
    return all_events(stream);
  }

  // Resumes after every `stride` tokens, and after the last.
  void expect_same_from_anywhere(const Request& request, size_t stride) {
    const std::vector<Event> expected = events_of(request);
    const std::vector<Token> reply = engine.generate(request).tokens;
    for (size_t kept = reply.size() % stride; kept <= reply.size(); kept += stride) {
      SCOPED_TRACE(kept);
      Request resumed = request;
      resumed.resumed_tokens.assign(reply.begin(), reply.begin() + kept);
      const std::vector<Event> events = events_of(resumed);
      ASSERT_EQ(events.size(), expected.size());
      for (size_t i = 0; i < events.size(); ++i) {
        const auto wording = [](const Event& e) { return std::tie(e.kind, e.token, e.position, e.text); };
        EXPECT_EQ(wording(events[i]), wording(expected[i]));
        const bool was_kept =
            events[i].kind == EventKind::token && i + 1 + reply.size() < events.size() + kept;
        EXPECT_EQ(events[i].logprob, was_kept ? std::nullopt : expected[i].logprob);
      }
      EXPECT_EQ(events.back().outcome.reason, expected.back().outcome.reason);
      EXPECT_EQ(events.back().outcome.usage.generated_tokens, reply.size());
    }
  }

  TinyModel model{"qwen3_5_moe"};
  // The hash device's results depend on each token's role.
  Engine engine = engine::Core::wrap(std::make_unique<engine::Core>(model.options(), make_backend({})));
};

TEST_F(Resume, KeepsRolesAndPenalties) {
  Request request = scored(random_tokens(45, 0), 70);
  request.sampling.repetition_penalty = 1.5F;
  request.sampling.frequency_penalty = 1;
  expect_same_from_anywhere(request, 1);
  request.score_prompt = true;
  expect_same_from_anywhere(request, 1);
}

TEST_F(Resume, KeepsItsPlaceInAGrammarAndInAStopString) {
  EngineOptions options = model.options();
  options.device = "cpu";
  options.threads = 1;
  engine = Engine(options);
  Request request = scored(random_tokens(9, 0), 200);
  request.sampling.logit_bias = {{'a', 50}, {'b', 50}, {'c', 50}};
  request.stop = {"abc", "cba"};
  ASSERT_EQ(engine.generate(request).outcome.reason, FinishReason::stop_string);
  expect_same_from_anywhere(request, 1);

  request.stop.clear();
  request.ignore_end_tokens = false;
  request.json_schema =
      R"({"type": "array", "minItems": 4, "maxItems": 6, "items": {"enum": [1, 22, "xyz"]}})";
  ASSERT_EQ(engine.generate(request).outcome.reason, FinishReason::end_token);
  expect_same_from_anywhere(request, 3);
}

TEST_F(Resume, RefusesTokensThatCannotBeTheReplys) {
  Request request = {.prompt = TokenPrompt{{1}}, .max_tokens = 2, .resumed_tokens = {1, 2, 3}};
  EXPECT_TRUE(
      fails_with(ErrorKind::invalid_argument, "resumed_tokens is 3", [&] { engine.submit(request); }));
  request.resumed_tokens = {TinyModel::kVocabulary};
  EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "vocabulary", [&] { engine.submit(request); }));
  request.resumed_tokens = {TinyModel::kEndOfTurn, 1};
  EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "ends after 1", [&] { engine.submit(request); }));
}

}  // namespace
}  // namespace scoria::testing
