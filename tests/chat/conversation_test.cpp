#include "chat/conversation.h"

#include <gtest/gtest.h>

#include "support/errors.h"

namespace scoria::testing {
namespace {

const ChatPrompt kPrompt{.messages = {{"system", "a"}, {"developer", "b"}, {"user", "c"}, {"system", "d"}}};

MarkedText render_conversation(const ChatTemplate& chat_template, const ChatPrompt& prompt) {
  return chat::ConversationRenderer(chat_template, [](std::string_view) { return false; }).render(prompt);
}

// A template that runs `rule` before it writes each message.
std::string rendered(const std::string& rule, const ChatPrompt& prompt = kPrompt) {
  const ChatTemplate chat_template("{% for m in messages %}" + rule +
                                   "<{{ m.role }}>{{ m.content }}{% endfor %}<>");
  return render_conversation(chat_template, prompt).text;
}

TEST(Conversation, MergesLeadingSystemMessagesAndLeavesLaterOnesInPlace) {
  EXPECT_EQ(rendered(""), "<system>a\n\nb<user>c<system>d<>");
}

TEST(Conversation, MarksALaterSystemMessageThatTheTemplateRefusesDropsOrMoves) {
  const std::string expected = "<system>a\n\nb<user>c\n\n[System message]\nd<>";
  const std::string if_late = "{% if m.role == 'system' and not loop.first %}";
  EXPECT_EQ(rendered(if_late + "{{ raise_exception('no') }}{% endif %}"), expected);
  EXPECT_EQ(rendered(if_late + "{% continue %}{% endif %}"), expected);
  const ChatTemplate hoisting(
      "{% for role in ['system', 'user'] %}{% for m in messages if m.role == role %}<{{ role }}>{{ m.content "
      "}}"
      "{% endfor %}{% endfor %}<>");
  EXPECT_EQ(render_conversation(hoisting, kPrompt).text, expected);
}

TEST(Conversation, ServesATemplateWithNoSystemRole) {
  EXPECT_EQ(rendered("{% if m.role == 'system' %}{{ raise_exception('no') }}{% endif %}"),
            "<user>[System message]\na\n\nb\n\nc\n\n[System message]\nd<>");
}

TEST(Conversation, ReportsATemplatesOtherObjections) {
  EXPECT_TRUE(
      fails_with(ErrorKind::invalid_argument, "never", [] { rendered("{{ raise_exception('never') }}"); }));
}

TEST(Conversation, ContinuesTheAssistantsMessageAsPlainText) {
  const ChatPrompt prompt{.messages = {{"user", "a"}, {"assistant", "b "}}, .continue_last_message = true};
  EXPECT_EQ(rendered("", prompt), "<user>a<>b ");
  EXPECT_EQ(render_conversation(ChatTemplate("<>"), prompt).literal, (std::vector<TextRange>{{2, 4}}));
}

TEST(Conversation, MarksAMessageWhoseRoleTheTemplateDrops) {
  const ChatPrompt prompt{.messages = {{"user", "a"}, {"critic", "b"}, {"ipython", "c"}}};
  EXPECT_EQ(rendered("{% if m.role == 'critic' %}{% continue %}{% endif %}", prompt),
            "<user>a\n\n[Message from critic]\nb<ipython>c<>");
}

// The comments stand for the parts of a real template that show its dialect.
const std::string kTagged = "{# <tool_call> #}";
const std::string kThinks = "{# <think> #}";
const ToolCall kFirst{"1", "f", R"({"z": 1.5, "a": [true]})"};
const ToolCall kSecond{"2", "g", "{oops"};
const ChatPrompt kExchange{.messages = {{"user", "a"},
                                        {"assistant", "b", "hm", {kFirst, kSecond}},
                                        {.role = "tool", .content = "d", .tool_call_id = "2"},
                                        {.role = "tool", .content = "c", .tool_call_id = "1"}}};

TEST(Conversation, GivesATemplateCallsAsObjectsResultsInOrderAndNoEmptyKeys) {
  EXPECT_EQ(
      render_conversation(ChatTemplate(kTagged + "{{ tools }}{{ messages | tojson }}"), kExchange).text,
      R"(None[{"role": "user", "content": "a"}, )"
      R"({"role": "assistant", "content": "b", "reasoning_content": "hm", "tool_calls": [)"
      R"({"id": "1", "type": "function", "function": {"name": "f", "arguments": {"z": 1.5, "a": [true]}}}, )"
      R"({"id": "2", "type": "function", "function": {"name": "g", "arguments": {"arguments": "{oops"}}}]}, )"
      R"({"role": "tool", "content": "c", "name": "f", "tool_call_id": "1"}, )"
      R"({"role": "tool", "content": "d", "name": "g", "tool_call_id": "2"}])");
}

TEST(Conversation, SplitsATurnForATemplateThatTakesOneCallAndNoTextBesideIt) {
  const std::string rule = kTagged +
                           "{% if m.tool_calls %}({{ m.thinking }} {{ m.tool_calls[0].function.arguments }})"
                           "{% continue %}{% endif %}";
  EXPECT_EQ(rendered(rule, kExchange),
            "<user>a<assistant>b(hm {'z': 1.5, 'a': [True]})<tool>c( {'arguments': '{oops'})<tool>d<>");
}

TEST(Conversation, WritesToolsAndCallsItselfForATemplateThatKnowsNone) {
  ChatPrompt prompt = kExchange;
  prompt.tools = {{"f", "Does.", R"({"properties": {"z": {}}})"}};
  const std::string text = rendered("", prompt);
  EXPECT_TRUE(text.starts_with("<system># Tools"));
  EXPECT_NE(text.find(R"({"name": "f", "description": "Does.", "parameters": {"properties": {"z": {}}}})"),
            std::string::npos);
  EXPECT_EQ(
      text.substr(text.find("<user>")),
      "<user>a<assistant>b\n<tool_call>\n{\"name\": \"f\", \"arguments\": {\"z\": 1.5, \"a\": [true]}}\n"
      "</tool_call>\n<tool_call>\n{\"name\": \"g\", \"arguments\": {\"arguments\": \"{oops\"}}\n</tool_call>"
      "<user>[Result of f]\nc\n\n[Result of g]\nd<>");
  prompt.tool_choice.kind = ToolChoice::Kind::none;
  EXPECT_TRUE(rendered("", prompt).starts_with("<user>"));
}

TEST(Conversation, ReducesSchemasForATemplateThatLosesPartsOfThem) {
  const ChatTemplate lossy(
      kTagged +
      "{% for t in tools %}{{ t.function.name }}:{{ t.function.description + ';' }}"
      "{% for key, p in t.function.parameters.properties | items if key != 'type' %}"
      "{{ key }}={{ p.type }}{{ '?' if p.nullable }} {{ p.description }};{% endfor %}{% endfor %}");
  const ChatPrompt prompt{.messages = {{"user", ""}},
                          .tools = {{.name = "f", .parameters = R"({"properties": {
      "type": {"anyOf": [{"type": "integer"}, {"type": "null"}]}, "to": {"$ref": "#/$defs/A"}}, "$defs": {"A": {}}})"}}};
  EXPECT_EQ(render_conversation(lossy, prompt).text,
            R"(f:$defs: {"A": {}};type=integer? ;to= Schema: {"$ref": "#/$defs/A"};)");
}

TEST(Conversation, TakesReasoningThatIsReplayedInTheContent) {
  const auto replayed = [](const std::string& content) {
    return rendered(kThinks + "{{ m.reasoning }}", {.messages = {{"assistant", content}}});
  };
  EXPECT_EQ(replayed("<think>\nhm\n</think>\n\na"), "hm<assistant>a<>");
  EXPECT_EQ(replayed("hm\n</think>\n\na"), "hm<assistant>a<>");
  EXPECT_EQ(replayed("<think>hm"), "hm<assistant><>");
  EXPECT_EQ(replayed("a <think>b</think> c"), "<assistant>a <think>b</think> c<>");
}

TEST(Conversation, HidesMarkersInMessagesFromATemplateThatSearchesForThem) {
  const ChatTemplate cutting("{% for m in messages %}[{{ m.content.split('</think>')[-1] }}]{% endfor %}");
  const MarkedText prompt = render_conversation(cutting, {.messages = {{"user", "a</think>b"}}});
  EXPECT_EQ(prompt.text, "[a</think>b]");
  EXPECT_EQ(prompt.literal.front().begin, 1);
  EXPECT_EQ(prompt.literal.back().end, 11);
}

TEST(Conversation, SetsTheVariablesForReasoningThatTheTemplateReads) {
  const auto with = [](const std::string& source, const ReasoningOptions& options,
                       const char* variables = "") {
    return render_conversation(
               ChatTemplate(source),
               {.messages = {{"user", ""}}, .template_variables = variables, .reasoning = options})
        .text;
  };
  EXPECT_EQ(with("{{ enable_thinking }}", {}), "");
  EXPECT_EQ(with("{{ enable_thinking }}", {.enabled = false}), "False");
  EXPECT_EQ(with("{{ enable_thinking }}", {.enabled = false}, R"({"enable_thinking": 1})"), "1");
  EXPECT_EQ(with("{{ thinking }}", {.effort = "high"}), "True");
  EXPECT_EQ(with("{{ reasoning_effort }}", {.effort = "high"}), "high");
  EXPECT_EQ(with("{{ reasoning_effort }}", {.enabled = false}), "low");
  EXPECT_EQ(with("{{ '<think>\\n' }}", {.enabled = false}), "<think>\n\n</think>\n\n");
}

TEST(Conversation, RefusesBadToolsAndSettings) {
  const auto is_refused = [](std::string_view fragment, ChatPrompt prompt) {
    prompt.messages.insert(prompt.messages.begin(), {"user", "a"});
    return fails_with(ErrorKind::invalid_argument, fragment, [&] { rendered("", prompt); });
  };
  for (const std::string& name :
       {std::string(), std::string("a b"), std::string("<a>"), std::string(257, 'a')}) {
    EXPECT_TRUE(is_refused("expected 1 to 256 letters", {.tools = {{name}}}));
  }
  EXPECT_TRUE(is_refused("two tools are named", {.tools = {{"f"}, {"f"}}}));
  EXPECT_TRUE(is_refused("at most 1024", {.tools = std::vector<Tool>(1025)}));
  const std::string deep = R"({"a": )" + std::string(100'000, '[');
  for (const std::string& schema : {std::string("[]"), std::string("{"), std::string("{'a': 1}"), deep}) {
    EXPECT_TRUE(is_refused("must be a JSON object", {.tools = {{"f", "", schema}}}));
  }
  EXPECT_TRUE(is_refused("at most 1048576", {.tools = {{"f", "", std::string(2 << 20, ' ')}}}));
  EXPECT_TRUE(
      is_refused("not one of the tools", {.tools = {{"f"}}, .tool_choice = {ToolChoice::Kind::named, "g"}}));
  EXPECT_TRUE(is_refused("there are no tools", {.tool_choice = {ToolChoice::Kind::required}}));
  EXPECT_TRUE(is_refused("low, medium or high", {.reasoning = {.effort = "most"}}));
  EXPECT_TRUE(is_refused("0 or more", {.reasoning = {.budget = -1}}));
  EXPECT_TRUE(is_refused("only from the assistant", {.messages = {{"user", "", "", {kFirst}}}}));
}

}  // namespace
}  // namespace scoria::testing
