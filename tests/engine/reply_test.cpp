// Reasoning and tool calls, from scripted tokens to events.
#include <gtest/gtest.h>

#include "engine/core.h"
#include "engine/hash_device.h"
#include "engine/tiny_model.h"

namespace scoria::testing {
namespace {

const std::string kCall = R"(<tool_call>{"name": "run", "arguments": {"a": "STOP"}}</tool_call>)";

class ChatReply : public ::testing::Test {
 protected:
  // The device says `text`, a byte at a time, and then ends its turn.
  Reply reply_to(const Request& asked, std::string_view text) {
    model.write("chat_template.jinja",
                "{# <tool_call> #}{% for m in messages %}{{ m.content }}{% endfor %}" + ending);
    int start = 0;
    HashDevice device{.vocabulary = TinyModel::kVocabulary};
    device.script = [&, tokens = bytes_of(text)](int position, int32_t) {
      const auto index = static_cast<size_t>(position - start);
      return index < tokens.size() ? tokens[index] : TinyModel::kEndOfTurn;
    };
    Engine engine = engine::Core::wrap(std::make_unique<engine::Core>(model.options(), make_backend(device)));
    start = static_cast<int>(engine.tokenize(asked.prompt).size()) - 1;
    return engine.generate(asked);
  }

  ChatPrompt& chat() { return std::get<ChatPrompt>(request.prompt); }

  TinyModel model;
  std::string ending = "{# <think> #}";
  Request request{.prompt = ChatPrompt{.messages = {{"user", "Go."}}, .tools = {{"run"}}}, .stop = {"STOP"}};
};

TEST_F(ChatReply, HasReasoningTextAndCallsApart) {
  const std::string thought = "<think>\nSTOP é\n</think>";
  const Reply reply = reply_to(request, thought + "\n\nLook. ST\n" + kCall + kCall);
  EXPECT_EQ(reply.reasoning, "STOP é");
  EXPECT_EQ(reply.text, "Look. ST");
  ASSERT_EQ(reply.tool_calls.size(), 2);
  EXPECT_EQ(reply.tool_calls[0].name, "run");
  EXPECT_EQ(reply.tool_calls[0].arguments, R"({"a": "STOP"})");
  EXPECT_NE(reply.tool_calls[0].id, reply.tool_calls[1].id);
  EXPECT_EQ(reply.outcome.reason, FinishReason::end_token);
  EXPECT_EQ(reply.outcome.usage.reasoning_tokens, thought.size());
}

TEST_F(ChatReply, EndsAtAStopStringInTheAnswer) {
  const Reply reply = reply_to(request, "<think>STOP</think>Yes. STOP" + kCall);
  EXPECT_EQ(reply.text, "Yes. ");
  EXPECT_TRUE(reply.tool_calls.empty());
  EXPECT_EQ(reply.outcome.reason, FinishReason::stop_string);
}

TEST_F(ChatReply, IsReasoningFromTheStartIfThePromptOpensIt) {
  ending = "<think>";
  request.max_tokens = 5;
  const Reply reply = reply_to(request, "Hm, well");
  EXPECT_EQ(reply.reasoning, "Hm, w");
  EXPECT_EQ(reply.text, "");
  EXPECT_EQ(reply.outcome.reason, FinishReason::length);
  EXPECT_EQ(reply.outcome.usage.reasoning_tokens, 5);
  chat().reasoning.enabled = false;
  EXPECT_EQ(reply_to(request, "Hm, well").text, "Hm, w");
}

TEST_F(ChatReply, HasNoCallThatTheLimitCutOff) {
  request.stop.clear();
  const std::string unclosed = kCall.substr(0, kCall.find("</tool_call>"));
  EXPECT_EQ(reply_to(request, unclosed).tool_calls.size(), 1);
  request.max_tokens = unclosed.size();
  const Reply reply = reply_to(request, kCall);
  EXPECT_TRUE(reply.tool_calls.empty());
  EXPECT_EQ(reply.text, unclosed);
  EXPECT_EQ(reply.outcome.reason, FinishReason::length);
}

TEST_F(ChatReply, CountsHarmonysAnalysisWithItsHeader) {
  ending = "{# <|channel|> <|message|> #}";
  const std::string thought = "<|channel|>analysis<|message|>Hm.<|end|>";
  const Reply reply = reply_to(request, thought + "<|start|>assistant<|channel|>final<|message|>Yes.");
  EXPECT_EQ(reply.reasoning, "Hm.");
  EXPECT_EQ(reply.text, "Yes.");
  EXPECT_EQ(reply.outcome.usage.reasoning_tokens, thought.size());
}

TEST_F(ChatReply, IsAllTextWithoutToolsOrForARawPrompt) {
  request.stop.clear();
  chat().tools.clear();
  EXPECT_EQ(reply_to(request, kCall).text, kCall);
  const std::string text = "<think>Hm.</think>" + kCall;
  const Reply reply = reply_to({.prompt = TextPrompt{"<think>"}}, text);
  EXPECT_EQ(reply.text, text);
  EXPECT_EQ(reply.outcome.usage.reasoning_tokens, 0);
}

}  // namespace
}  // namespace scoria::testing
