// What the OpenAI routes answer.
#include <algorithm>
#include <deque>
#include <set>

#include "base/error.h"
#include "server/fixture.h"
#include "support/devices.h"
#include "text/utf8.h"

namespace scoria::testing {
namespace {

using Completions = ServerTest;

Field first_choice(const Field& response) {
  return response["choices"].at(0);
}

std::string streamed_text(const std::vector<Field>& chunks, int index = 0) {
  std::string text;
  for (const Field& chunk : chunks) {
    const Field choice = first_choice(chunk);
    if (choice["index"].integer() != index) continue;
    text += (choice["delta"] ? choice["delta"]["content"] : choice["text"]).string().value_or("");
  }
  return text;
}

std::string as_array(const std::vector<Token>& tokens) {
  std::string text;
  for (const Token token : tokens) text += formatted("{}{}", text.empty() ? '[' : ',', token);
  return text + "]";
}

TEST_F(Completions, SendWholeCharactersAndTheSameTextStreamedOrNot) {
  script("a\"é\n😀\xFF\u2028z");
  start();
  const std::string expected = "a\"é\n😀\uFFFD\u2028z";
  const Field whole = json(kText, R"({"prompt": [1]})");
  EXPECT_EQ(first_choice(whole)["text"].string(), expected);
  EXPECT_EQ(first_choice(whole)["finish_reason"].string(), "stop");
  EXPECT_EQ(
      whole["usage"].as_json(),
      R"({"prompt_tokens":1,"completion_tokens":15,"total_tokens":16,"prompt_tokens_details":{"cached_tokens":0},)"
      R"("completion_tokens_details":{"reasoning_tokens":0}})");

  const http::Response stream = post(kText, R"({"prompt": [1], "stream": true, "logprobs": 300e-2})");
  EXPECT_TRUE(is_valid_utf8(stream.body));
  EXPECT_TRUE(contains(stream.body, R"("tokens":["bytes:\\xc3"])"));
  EXPECT_EQ(streamed_text(chunks_of(stream)), expected);
}

TEST_F(Completions, SendNoPartOfAStopStringEvenInScores) {
  script("ab STO c STOP d");
  start();
  const std::string request = R"({"prompt": [1], "stop": [null, "", "STOP"], "logprobs": 0, "stream": )";
  const Field whole = first_choice(json(kText, request + "false}"));
  EXPECT_EQ(whole["text"].string(), "ab STO c ");
  EXPECT_EQ(whole["logprobs"]["text_offset"].as_json(), "[1,2,3,4,5,6,7,8,9]");
  const http::Response stream = post(kText, request + "true}");
  EXPECT_EQ(streamed_text(chunks_of(stream)), "ab STO c ");
  EXPECT_FALSE(contains(stream.body, "\"P\""));
}

TEST_F(Completions, NumberChoicesByPromptAndCountEachPromptOnce) {
  start();
  const std::string settings = R"(, "seed": 3, "max_tokens": 9, "ignore_eos": true)";
  const Field all = json(kText, R"({"prompt": ["abc", [7, 8]], "n": 3)" + settings + "}");
  const auto chunks =
      chunks_of(post(kText, R"({"prompt": ["abc", [7, 8]], "n": 3, "stream": true)" + settings + "}"));
  std::set<std::string> texts;
  for (int index = 0; index < 6; ++index) {
    const Field choice = all["choices"].at(index);
    EXPECT_EQ(choice["index"].integer(), index);
    EXPECT_EQ(choice["text"].string(), streamed_text(chunks, index));
    texts.insert(choice["text"].required_string());
  }
  EXPECT_EQ(texts.size(), 6);
  EXPECT_EQ(all["usage"]["prompt_tokens"].integer(), 4 + 2);
  EXPECT_EQ(all["usage"]["completion_tokens"].integer(), 6 * 9);
  EXPECT_EQ(first_choice(json(kText, R"({"prompt": [7, 8])" + settings + "}"))["text"].string(),
            all["choices"].at(3)["text"].string());
  const std::string unseeded = R"({"prompt": "a", "max_tokens": 30, "ignore_eos": true})";
  EXPECT_NE(json(kText, unseeded)["choices"].as_json(), json(kText, unseeded)["choices"].as_json());
}

TEST_F(Completions, ScoreEveryPromptTokenCachedOrNot) {
  start();
  const std::string prompt = "{\"prompt\": \"" + std::string(70, 'x') + "\", \"max_tokens\": 0";
  const Field cold = first_choice(json(kText, prompt + R"(, "echo": true, "logprobs": 1})"));
  EXPECT_EQ(json(kText, prompt + "}")["usage"]["prompt_tokens_details"]["cached_tokens"].integer(), 64);
  EXPECT_EQ(json(kText, prompt + R"(, "cache_salt": "s"})")["usage"]["prompt_tokens_details"].as_json(),
            R"({"cached_tokens":0})");
  EXPECT_EQ(first_choice(json(kText, prompt + R"(, "echo": true, "logprobs": 1})")).as_json(),
            cold.as_json());
  const Field scores = cold["logprobs"];
  EXPECT_EQ(cold["text"].string(), std::string(70, 'x'));
  EXPECT_EQ(scores["tokens"].at(0).string(), "<s>");
  EXPECT_EQ(scores["token_logprobs"].size(), 71);
  EXPECT_FALSE(scores["token_logprobs"].at(0));
  EXPECT_EQ(scores["text_offset"].at(70).integer(), 69);
}

TEST_F(Completions, NormaliseMessagesBeforeTheTemplate) {
  start();
  const Field tokens = json("/tokenize", R"({"tools": [], "tool_choice": "auto", "stop": null, "novel": 1,
    "chat_template_kwargs": {"name": "ann"}, "messages": [
      {"role": "system", "content": "a"}, {"role": "developer", "content": [{"type": "text", "text": "b"}]},
      {"role": "user", "content": [{"type": "text", "text": "\ud83d \ud83d\ude00 \\ud83d"},
                                   {"type": "image_url", "image_url": {"url": "data:,"}}]},
      {"role": "assistant", "content": null, "tool_calls": []}, {"role": "developer", "content": "c"},
      {"role": "user"}]})");
  EXPECT_EQ(
      json("/detokenize", tokens.as_json())["prompt"].string(),
      "<s>system:a\n\nb<|end|>user:\uFFFD 😀 \\ud83d\n[image omitted: this model reads only text]<|end|>"
      "assistant:<|end|>system:c<|end|>user:<|end|>ann:");
  EXPECT_EQ(json("/tokenize", R"({"prompt": "<s>a</s>"})")["tokens"].as_json(), "[256,97,257]");
  EXPECT_EQ(json("/tokenize", R"({"prompt": "a", "add_special_tokens": false})")["tokens"].as_json(), "[97]");
}

TEST_F(Completions, RefuseWhatIsWrongOrCannotBeHonouredByName) {
  start();
  const std::pair<const char*, const char*> cases[] = {
      {R"("tools": [{"type": "function"}])", "tools[0].function.name is missing"},
      {R"("tools": [{"type": "custom"}])", "tools[0].type is not supported"},
      {R"("functions": [{"name": "f"}])", "functions is not supported"},
      {R"("tool_choice": "any")", "expected auto, none or required"},
      {R"("tool_choice": {"type": "web_search"})", "tool_choice is not supported"},
      {R"("response_format": {"type": "json_schema"})", "response_format.schema is missing"},
      {R"("reasoning_effort": "some")", "reasoning_effort is"},
      {R"("guided_regex": "a+")", "guided_regex is not supported"},
      {R"("messages": [{"role": "critic"}])", "expected one of system, developer, user"},
      {R"("messages": [{"role": "user", "content": 5}])", "messages[0].content is 5"},
      {R"("messages": [])", "messages is an empty array"},
      {R"("temperature": "hot")", "temperature is"},
      {R"("top_p": 1e300)", "top_p is"},
      {R"("n": 0)", "n is 0; expected 1 to 128"},
      {R"("max_tokens": 1.5)", "max_tokens is 1.5"},
      {R"("logit_bias": {"x": 1})", "token ids"},
      {R"("logit_bias": {"288": 1})", "token 288"},
      {R"("chat_template_kwargs": {"messages": 1})", "cannot be set"},
      {R"("stream": true,)", "not valid JSON"},
  };
  for (const auto& [fields, cause] : cases) {
    const Field error =
        json(kChat, formatted(R"({{"messages": [{{"role": "user"}}], {}}})", fields), 400)["error"];
    EXPECT_TRUE(contains(error["message"].required_string(), cause)) << error.as_json();
    EXPECT_EQ(error["type"].string(), "invalid_request_error");
  }
  for (const char* body :
       {R"({"prompt": "a", "suffix": "b"})", R"({"prompt": "a", "best_of": 2})", "{}", "[]",
        R"({"prompt": []})", R"({"prompt": "a", "tools": [{}]})", R"({"prompt": [1, "a"]})",
        R"({"prompt": [[1], [4294967297]]})", R"({"prompt": ["a", "b", "c"], "n": 128})"}) {
    EXPECT_TRUE(json(kText, body, 400)["error"]["message"]);
  }
  const std::string long_stop = R"({"prompt": "a", "stop": [")" + std::string(4097, 's') + "\"]}";
  EXPECT_EQ(json(kText, long_stop, 400)["error"]["param"].string(), "stop[0]");
  EXPECT_TRUE(contains(post(kText, std::string(100'000, '[')).body, "nests deeper"));
}

TEST_F(Completions, KeepToTheWindowThatTheyList) {
  options.pool.models[0].engine.max_context = 64;
  start();
  EXPECT_EQ(json("/v1/models", "")["data"].at(0)["max_model_len"].integer(), 64);
  const Field clamped =
      json(kText, R"({"prompt": [1], "max_tokens": 1e30, "ignore_eos": true, "model": "any"})");
  EXPECT_EQ(clamped["usage"]["total_tokens"].integer(), 64);
  const Field error = json(
      kText, R"({"stream": true, "prompt": [[1], )" + as_array(random_tokens(65, 0)) + "]}", 400)["error"];
  EXPECT_EQ(error["code"].string(), "context_length_exceeded");
  EXPECT_TRUE(contains(error.as_json(), "maximum context length is 64 tokens. However, your prompt has 65"));
}

class Invariance : public ServerTest,
                   public ::testing::WithParamInterface<std::tuple<const char*, const char*>> {
 protected:
  static std::string request(const std::vector<Token>& prompt, int variant) {
    return formatted(
        R"({{"prompt": {}, "max_tokens": {}, "seed": {}, "temperature": {}, "top_k": {}, "logprobs": {},
                        "frequency_penalty": {}, "ignore_eos": true}})",
        as_array(prompt), 70 + variant, variant, (variant + 1) % 3, variant % 7, (variant + 4) % 5,
        variant % 2);
  }

  // As the server wrote it, digit for digit.
  static std::string choices_of(const std::string& response) {
    const size_t start = response.find("\"choices\"");
    return response.substr(start, response.rfind("\"usage\"") - start);
  }
};

TEST_P(Invariance, LogprobsAreByteIdenticalWhoeverElseIsServed) {
  const auto [family, device_id] = GetParam();
  if (lacks_device(device_id)) GTEST_SKIP() << "there is no such device";
  const TinyModel checkpoint(family);
  EngineOptions& engine = options.pool.models[0].engine;
  engine.model = checkpoint.path();
  engine.device = device_id;
  engine.max_context = 256;
  const MemoryBudget memory = inspect(engine).memory;
  engine.memory_bytes = memory.needed_bytes + 768 * memory.kv_bytes_per_token;
  start_on(device_id);

  std::vector<std::string> crowd;
  std::vector<std::string> alone;
  for (int i = 0; i < 32; ++i) {
    std::vector<Token> prompt = random_tokens(3 + 3 * i, i % 4);  // those with one seed share a prefix
    crowd.push_back(request(prompt, i));
    const std::string unshared = formatted(R"({{"cache_salt": "{}", {})", i, crowd[i].substr(1));
    alone.push_back(choices_of(post(kText, unshared).body));
  }
  EXPECT_EQ(metric("cached_tokens_total"), 0);

  // The engine stands still until all have come, in order, so that it runs the same steps on any machine.
  steps_allowed = 0;
  std::deque<RawClient> together;
  for (int i = 0; i < 32; ++i) {
    together.emplace_back(server->port(), raw_post(kText, crowd[i], "Connection: close\r\n"));
    ASSERT_TRUE(eventually([&] { return is_held.load(); }) && comes_to_hold(i + 1));
  }
  steps_allowed = kAllSteps;
  for (int i = 0; i < 32; ++i) EXPECT_EQ(choices_of(together[i].read_all()), alone[i]) << i;
  EXPECT_GT(metric("preemptions_total"), 0);
  EXPECT_GT(metric("cached_tokens_total"), 0);

  // A second turn: its prompt holds the first turn's reply.
  const std::string first(40, 'q');
  const std::string settings = R"(", "max_tokens": 50, "logit_bias": {"97": 30, "98": 30}, "logprobs": 3)";
  const std::string reply =
      *first_choice(json(kText, R"({"prompt": ")" + first + settings + "}"))["text"].string();
  const std::string second = R"({"prompt": ")" + first + reply + "next" + settings;
  const http::Response warm = post(kText, second + "}");
  EXPECT_FALSE(contains(warm.body, R"("cached_tokens":0)"));
  EXPECT_EQ(choices_of(warm.body), choices_of(post(kText, second + R"(, "cache_salt": "cold"})").body));
}

INSTANTIATE_TEST_SUITE_P(Http, Invariance,
                         ::testing::Combine(::testing::Values("llama", "qwen3"),
                                            ::testing::Values("cpu", "vulkan", "cuda")),
                         [](const auto& test) {
                           return std::string(std::get<0>(test.param)) + "_" + std::get<1>(test.param);
                         });

}  // namespace
}  // namespace scoria::testing
