// Fuzzing of the compilers, and constraints in the engine. The Python tests compare with references.
#include <gtest/gtest.h>

#include <algorithm>
#include <future>
#include <limits>

#include "engine/tiny_model.h"
#include "support/errors.h"
#include "support/fuzz.h"
#include "text/dialects/literal_reader.h"
#include "text/grammar/reply.h"
#include "text/grammar/sampling.h"
#include "text/grammar/schema.h"
#include "text/utf8.h"

namespace scoria::testing {
namespace {

using dialects::CallSyntax;

bool is_json(std::string_view text) {
  const std::optional<dialects::ParsedLiteral> parsed = dialects::parse_literal(text);
  return parsed && parsed->is_json;
}

// Whatever compiles must have right masks and no dead end, and its answers must be JSON.
class GrammarFuzz : public ::testing::Test {
 protected:
  void try_schema(const std::string& schema) {
    SCOPED_TRACE(schema);
    if (schema.empty()) return;  // which means that there is none
    const auto syntax = static_cast<CallSyntax>(random() % 2 == 0 ? 0 : 1 + random() % 6);
    const std::vector<Tool> tools{{.name = "f", .parameters = schema, .strict = random() % 4 != 0}};
    grammar::ReplyRules rules{.json_schema = schema};
    if (syntax != CallSyntax::none)
      rules = {.format = {syntax}, .tools = tools, .tool_choice = {ToolChoice::Kind::required}};
    std::optional<grammar::Grammar> compiled;
    try {
      compiled = grammar::reply_grammar(rules, index);
    } catch (const Error& error) {
      EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "cannot be enforced", [&] { throw error; }));
      EXPECT_TRUE(syntax == CallSyntax::none || tools[0].strict);
      return;
    }
    const SampledReply reply = sample_reply(*compiled, index, random, 100, ++compiled_count % 16 == 0);
    if (!reply.has_ended) return;
    EXPECT_TRUE(is_valid_utf8(reply.text));
    EXPECT_TRUE(syntax != CallSyntax::none || is_json(reply.text)) << reply.text;
  }

  const grammar::TokenIndex index = awkward_index();
  std::mt19937 random{1};
  int compiled_count = 0;
};

// Byte changes seldom leave valid JSON, so half of the rounds combine keywords instead.
std::string random_schema(std::mt19937& random, int depth) {
  static const std::vector<std::string> plain{R"("type": "object")",
                                              R"("type": ["string", "null"])",
                                              R"("type": "integer")",
                                              R"("type": "array")",
                                              R"("$ref": "#")",
                                              R"("$ref": "#/properties/a")",
                                              R"("enum": ["a", 1, [2], {"a": "b"}])",
                                              R"("const": "b")",
                                              R"("required": ["a"])",
                                              R"("required": ["b", "c d"])",
                                              R"("minimum": 1.5)",
                                              R"("exclusiveMaximum": 1e30)",
                                              R"("multipleOf": 3)",
                                              R"("minLength": 2)",
                                              R"("maxLength": 1)",
                                              R"("pattern": "^a+b?$")",
                                              R"("format": "ipv4")",
                                              R"("minItems": 2)",
                                              R"("maxItems": 3)",
                                              R"("uniqueItems": true)",
                                              R"("minProperties": 1)",
                                              R"("maxProperties": 2)",
                                              R"("not": {})"};
  static const std::vector<std::string> nested{R"("properties": {"a": @, "b": @})",
                                               R"("additionalProperties": @)",
                                               R"("patternProperties": {"^a": @})",
                                               R"("propertyNames": @)",
                                               R"("items": @)",
                                               R"("prefixItems": [@, @])",
                                               R"("anyOf": [@, @])",
                                               R"("oneOf": [@, @])",
                                               R"("allOf": [@, @])"};
  if (random() % 12 == 0) return random() % 2 == 0 ? "true" : "false";
  std::string schema = R"({"title": "")";
  for (unsigned count = 1 + random() % 3; count > 0; --count) {
    const auto& keywords = depth > 0 && random() % 2 == 0 ? nested : plain;
    schema += ", ";
    for (const char c : keywords[random() % keywords.size()])
      schema += c == '@' ? random_schema(random, depth - 1) : std::string(1, c);
  }
  return schema + "}";
}

TEST_F(GrammarFuzz, Schemas) {
  const int rounds = fuzz_rounds(1000);
  for (int round = 0; round < rounds && !HasFailure(); ++round) {
    const std::vector<std::string> samples{random_schema(random, 3), random_schema(random, 2)};
    try_schema(round % 2 == 0 ? samples[0] : mutate(samples, random));
  }
  EXPECT_GT(compiled_count, rounds / 10);
}

TEST_F(GrammarFuzz, Patterns) {
  const std::vector<std::string> samples{R"(^(?!\.)(?!.*\.\.)[\w'+.-]*@([a-z0-9-]+\.)+[a-z]{2,}$)",
                                         R"(^(?=.*\d)(?:[^\s"]|\x41|\u00e9){2,5}?$)",
                                         R"((?<year>\d{4})-(0[1-9]|1[0-2])|\u{1F600}\ud83d\ude00[é-日])",
                                         R"(^\p{Sc}[^]?\S*(a|b*|)+\/\0[\b\-]$)"};
  const int rounds = fuzz_rounds(300);
  for (int round = 0; round < rounds && !HasFailure(); ++round) {
    try_schema(formatted(
        R"({{"properties": {{"a": {{"pattern": {}, "minLength": {}, "maxLength": {}}}}}, "required": ["a"]}})",
        grammar::json_string(mutate(samples, random)), random() % 8, 8 + random() % 80));
  }
  EXPECT_GT(compiled_count, rounds / 10);
}

// Random weights know nothing, so whatever order their replies have comes from the masks.
class ConstrainedEngine : public ::testing::Test {
 protected:
  ConstrainedEngine() {
    model.write("tokenizer.json", awkward_tokenizer_json());
    model.write("tokenizer_config.json", R"({"eos_token": "<|eos|>"})");
    model.write("config.json",
                formatted(R"({{"model_type": "llama", "vocab_size": {}, "max_position_embeddings": 1024,
        "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 1, "num_attention_heads": 1,
        "rms_norm_eps": 1e-6, "rope_theta": 10000}})",
                          tokenizer.size() + 11));
    use_template("<think>\n");
    options.device = "cpu";
    options.threads = 1;
  }

  void use_template(const std::string& ending) {
    model.write("chat_template.jinja", "{# <tool_call> </think> #}{{ messages[-1].content }}:" + ending);
  }

  Token id(std::string_view text) const { return *tokenizer.token_id(text); }

  static Request raw(uint64_t seed) {
    return {.prompt = TextPrompt{"Write:"},
            .sampling = {.temperature = 1, .seed = seed},
            .json_schema = R"({"items": {"pattern": "^[a-z]{3}$"}, "minItems": 30, "maxItems": 30})"};
  }

  static Request chat(ChatPrompt prompt, uint64_t seed) {
    prompt.messages = {{.role = "user", .content = "Go"}};
    return {.prompt = std::move(prompt), .max_tokens = 150, .sampling = {.temperature = 1, .seed = seed}};
  }

  TinyModel model;
  const Tokenizer tokenizer = Tokenizer::from_json(awkward_tokenizer_json());
  EngineOptions options = model.options();
};

TEST_F(ConstrainedEngine, RepliesDoNotDependOnTheBatchOrOnPreemption) {
  std::vector<Reply> alone;
  {
    Engine engine(options);
    for (int seed = 0; seed < 5; ++seed) alone.push_back(engine.generate(raw(seed)));
  }
  EXPECT_NE(alone[0].text, alone[1].text);

  options.max_context = 256;
  const MemoryBudget memory = inspect(options).memory;
  options.memory_bytes = memory.weight_bytes + memory.scratch_bytes + 256 * memory.kv_bytes_per_token;
  std::promise<void> all_submitted;
  options.on_step = [wait = all_submitted.get_future().share()](const StepRecord&) { wait.wait(); };
  Engine engine(options);
  std::vector<EventStream> streams;
  for (int seed = 0; seed <= alone.size(); ++seed) streams.push_back(engine.submit(raw(seed)));
  all_submitted.set_value();
  streams.back().next();
  streams.pop_back();  // cancels it, with a step in flight
  for (size_t i = 0; i < alone.size(); ++i) {
    std::string text;
    for (const Event& event : all_events(streams[i])) text += event.text;
    EXPECT_EQ(text, alone[i].text);
    EXPECT_EQ(std::ranges::count(text, '"'), 60);
    EXPECT_EQ(alone[i].outcome.reason, FinishReason::end_token);
  }
  EXPECT_GT(engine.statistics().preemptions, 0);
}

TEST_F(ConstrainedEngine, ABiasChoosesOnlyAmongAllowedTokens) {
  Engine engine(options);
  Request request{.prompt = TokenPrompt{{0}}, .max_tokens = 9, .json_schema = R"({"enum": [3, 4]})"};
  request.sampling.logit_bias = {
      {id("x"), 1000}, {id("4"), 500}, {id("<|eos|>"), -std::numeric_limits<float>::infinity()}};
  EXPECT_EQ(engine.generate(request).tokens, (std::vector{id("4"), id("<|eos|>")}));
  request.ignore_end_tokens = true;
  EXPECT_EQ(engine.generate(request).text, "4");
}

TEST_F(ConstrainedEngine, TheBudgetClosesTheReasoning) {
  for (const bool is_open : {true, false}) {
    use_template(is_open ? "<think>\n" : "");
    Engine engine(options);
    for (const int budget : {0, 1, 7}) {
      Request request = chat({.reasoning = {.budget = budget}}, 0);
      request.max_tokens = 20;
      request.sampling.logit_bias = {{id("<think>"), 200}, {id("x"), 100}};
      for (const char* schema : {"", R"({"const": 5})"}) {
        request.json_schema = schema;
        const Reply reply = engine.generate(request);
        EXPECT_EQ(reply.reasoning, std::string(budget, 'x'));
        EXPECT_EQ(reply.tokens.at(budget + (is_open ? 0 : 1)), id("</think>"));
        // With the budget alone, the rest is free.
        EXPECT_TRUE(reply.text.ends_with(request.json_schema.empty() ? "<think>" : "5")) << reply.text;
      }
    }
  }
}

TEST_F(ConstrainedEngine, TheBudgetLeavesAnAnswerWithoutReasoningAlone) {
  use_template("");
  Engine engine(options);
  Request request = chat({.reasoning = {.budget = 2}}, 0);
  request.max_tokens = 6;
  request.sampling.logit_bias = {{id("x"), 100}};
  EXPECT_EQ(engine.generate(request).text, "xxxxxx");
}

TEST_F(ConstrainedEngine, ARequiredCallArrivesAsACall) {
  Engine engine(options);
  Request request =
      chat({.tools = {{.name = "f", .parameters = R"({"const": {"on": true}})", .strict = true}},
            .tool_choice = {.kind = ToolChoice::Kind::required, .allow_several = false},
            .reasoning = {.budget = 3}},
           0);
  Reply reply = engine.generate(request);
  ASSERT_EQ(reply.tool_calls.size(), 1);
  std::erase_if(reply.tool_calls[0].arguments, [](char c) { return c <= ' '; });
  EXPECT_EQ(reply.tool_calls[0].arguments, R"({"on":true})");
  EXPECT_EQ(reply.outcome.reason, FinishReason::end_token);
}

TEST_F(ConstrainedEngine, RefusesBeforeAnyEvent) {
  Engine engine(options);
  const auto submit = [&](const Request& request) {
    engine.submit(request, [](const Event&) { ADD_FAILURE(); });
  };
  EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "'contains' at '#/items'", [&] {
    submit({.prompt = TextPrompt{"x"}, .json_schema = R"({"items": {"contains": {}}})"});
  }));
  EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "budget",
                         [&] { submit(chat({.reasoning = {.budget = -1}}, 0)); }));
}

TEST(ReplyRules, AnOrdinaryRequestNeedsNoGrammar) {
  const std::vector<Tool> tools{{.name = "f"}};
  grammar::ReplyRules rules{.format = {CallSyntax::tagged_json, dialects::ReasoningSyntax::think_tags},
                            .tools = tools};
  EXPECT_FALSE(rules.need_grammar());
  rules.has_reasoning_budget = true;  // but the reasoning is switched off
  EXPECT_FALSE(rules.need_grammar());
  rules.format.start = dialects::ReplyStart::turn;
  EXPECT_TRUE(rules.need_grammar());
}

}  // namespace
}  // namespace scoria::testing
