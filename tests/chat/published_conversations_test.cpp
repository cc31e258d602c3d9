// Conversations through published templates. SCORIA_TEST_TEMPLATES names a folder of *.jinja files.
#include <gtest/gtest.h>

#include <algorithm>

#include "base/file.h"
#include "base/system.h"
#include "chat/conversation.h"
#include "chat/template_input.h"
#include "support/fuzz.h"
#include "text/dialects/examples.h"

namespace scoria::testing {
namespace {

using dialects::CallSyntax;
using dialects::ReasoningSyntax;
using dialects::ReplyStart;

struct Family {
  std::string name;  // part of a file's name
  CallSyntax calls;
  bool reasons;
  std::string reply;  // as the model writes it: "Hm." if it reasons, "Look." if it can, and a call
};

const std::string kTaggedCall =
    "<tool_call>\n{\"name\": \"run\", \"arguments\": {\"count\": 2, \"command\": \"ls\"}}\n</tool_call>";
const std::string kXmlCall =
    "<tool_call>\n<function=run>\n<parameter=count>\n2\n</parameter>\n<parameter=command>\nls\n</parameter>\n"
    "</function>\n</tool_call>";
const std::string kPythonCall = R"(<|tool_call_start|>[run(count=2, command="ls")]<|tool_call_end|>)";
const Family kFamilies[] = {
    {"Qwen2.5", CallSyntax::tagged_json, false, "Look.\n" + kTaggedCall},
    {"Qwen3-Coder", CallSyntax::xml_parameters, false, "Look.\n\n" + kXmlCall},
    {"Qwen3.5", CallSyntax::xml_parameters, true, "Hm.\n</think>\n\nLook.\n\n" + kXmlCall},
    {"Qwen3", CallSyntax::tagged_json, true, "<think>\nHm.\n</think>\n\nLook.\n" + kTaggedCall},
    {"gemma-4", CallSyntax::gemma, true,
     "<|channel>thought\nHm.\n<channel|>Look.<|tool_call>call:run{count:2,command:<|\"|>ls<|\"|>}<tool_call|"
     ">"},
    {"gpt-oss", CallSyntax::harmony, true,
     "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary<|message|>Look.<|end|>"
     R"(<|start|>assistant to=functions.run<|channel|>commentary json<|message|>{"count": 2, "command": "ls"})"},
    {"LFM2.5", CallSyntax::pythonic, true, "<think>Hm.</think>Look." + kPythonCall},
    {"LFM2", CallSyntax::pythonic, false, "Look." + kPythonCall},
    {"Llama-3", CallSyntax::bare_json, false,
     R"({"name": "run", "parameters": {"count": 2, "command": "ls"}})"},
};

Message result_of(const ToolCall& call, const std::string& content = "done") {
  return {.role = "tool", .content = content, .tool_call_id = call.id};
}

// What the template wrote, with "~" for each byte that came from the caller.
std::string skeleton(const MarkedText& prompt) {
  std::string text = prompt.text;
  for (const auto [begin, end] : prompt.literal) std::fill(&text[begin], &text[end], '~');
  return text;
}

class Published : public ::testing::TestWithParam<Family> {
 protected:
  void SetUp() override {
    const std::optional<std::string> folder = environment_variable("SCORIA_TEST_TEMPLATES");
    if (!folder) GTEST_SKIP() << "SCORIA_TEST_TEMPLATES is not set";
    for (const auto& file : std::filesystem::directory_iterator(*folder)) {
      const std::string name = file.path().filename();
      const Family* first = std::ranges::find_if(
          kFamilies, [&](const Family& other) { return name.find(other.name) != std::string::npos; });
      if (first == std::end(kFamilies) || first->name != family.name) continue;
      renderers.emplace_back(ChatTemplate(read_file(file.path(), 1 << 20), {{"bos_token", "<bos>"}}),
                             [&](std::string_view marker) {
                               return marker == "<|tool_call_start|>" && family.name.starts_with("LFM");
                             });
    }
    if (renderers.empty()) GTEST_SKIP() << "there is no such template";
  }

  static Parts parts_of(const chat::ConversationRenderer& renderer, const ChatPrompt& asked,
                        std::string_view reply) {
    return parse({renderer.reply_format(asked, renderer.render(asked).text), asked.tools}, reply).parts;
  }

  void expect_in_order(const std::vector<std::string>& words) const {
    for (const auto& renderer : renderers) {
      const std::string text = renderer.render(prompt).text;
      size_t at = 0;
      for (const std::string& word : words) {
        ASSERT_NE(at = text.find(word, at), std::string::npos) << word << " in " << text;
      }
      EXPECT_EQ(text.find(chat::kShield), std::string::npos);
    }
  }

  const Family& family = GetParam();
  std::vector<chat::ConversationRenderer> renderers;
  ChatPrompt prompt{.messages = {{"user", "Go."}},
                    .tools = {example_tools().begin(), example_tools().end()},
                    .reasoning = {.enabled = true}};
};

TEST_P(Published, IsRecognised) {
  for (const auto& renderer : renderers) {
    EXPECT_EQ(renderer.dialect().calls, family.calls);
    EXPECT_EQ(renderer.dialect().reasoning != ReasoningSyntax::none, family.reasons);
  }
}

TEST_P(Published, RendersAReplayedTurnAsItWasGenerated) {
  for (const auto& renderer : renderers) {
    const Parts parts = parts_of(renderer, prompt, family.reply);
    const ToolCall call{"id", "run", R"({"count": 2, "command": "ls"})"};
    ASSERT_EQ(parts, (Parts{family.reasons ? "Hm." : "",
                            family.calls == CallSyntax::bare_json ? "" : "Look.",
                            {"run " + call.arguments}}));
    ChatPrompt next = prompt;
    next.messages.push_back({"assistant", parts.text, parts.reasoning, {call}});
    next.messages.push_back(result_of(call));
    const std::string generated = renderer.render(prompt).text + family.reply;
    EXPECT_EQ(renderer.render(next).text.substr(0, generated.size()), generated);
  }
}

TEST_P(Published, GivesBackTheCallsThatItRenders) {
  std::mt19937 random(1);
  for (int round = fuzz_rounds(150); round > 0; --round) {
    const auto& renderer = renderers[round % renderers.size()];
    const bool takes_one = family.calls == CallSyntax::harmony || family.calls == CallSyntax::bare_json;
    Message asking{.role = "assistant", .reasoning = family.reasons ? "Hm." : ""};
    prompt.tools.clear();
    for (int i = takes_one ? 0 : static_cast<int>(random() % 3); i >= 0; --i) {
      const auto [tool, call] = make_up_call("tool" + std::to_string(i), random);
      prompt.tools.push_back(tool);
      asking.tool_calls.push_back(call);
    }
    ChatPrompt next = prompt;
    next.messages.push_back(asking);
    for (const ToolCall& call : asking.tool_calls) next.messages.push_back(result_of(call));

    const MarkedText rendered = renderer.render(next);
    const size_t begin = renderer.render(prompt).text.size();
    size_t end = std::string::npos;
    for (const char* marker : {"<|im_end|>", "<|eot_id|>", "<|call|>", "<|tool_response>"}) {
      end = std::min(end, skeleton(rendered).find(marker, begin));
    }
    const std::string reply = rendered.text.substr(begin, end - begin);
    const Parts parts = parts_of(renderer, prompt, reply);
    ASSERT_EQ(parts, (Parts{asking.reasoning, "", parts.calls})) << reply;
    ASSERT_EQ(parts.calls.size(), asking.tool_calls.size()) << reply;
    for (size_t i = 0; i < parts.calls.size(); ++i) {
      ASSERT_TRUE(is_same_call(parts.calls[i], asking.tool_calls[i])) << reply << "\n" << parts;
    }
  }
}

TEST_P(Published, ShowsEveryPartOfAnUnrulyHistory) {
  const ToolCall one{"a", "run", R"({"z": "<first>", "a": "<second>"})"};
  const ToolCall two{"b", "run", "{<broken>"};
  prompt.messages = {{"system", "<rule>"},
                     {"developer", "<more>"},
                     {"user", "<ask>"},
                     {"system", "<late>"},
                     {"assistant", "<before>", "Hm.", {one, two}},
                     result_of(two, "<out two>"),
                     {"developer", "<between>"},
                     result_of(one, "<out one>"),
                     {"assistant", "<answer>"},
                     result_of({"gone"}, "<orphan>"),
                     {"user", "<again>"},
                     {"developer", "<last>"}};
  for (const ToolChoice::Kind kind : {ToolChoice::Kind::automatic, ToolChoice::Kind::none}) {
    prompt.tool_choice.kind = kind;
    expect_in_order({"<rule>\n\n<more>", "<ask>", "<late>", "<before>", "<first>", "<second>", "<out one>",
                     "<out two>", "<between>", "<answer>", "<orphan>", "<again>", "<last>"});
    expect_in_order({"<broken>", "<out two>"});
  }
  prompt.tool_choice = {};
  prompt.messages = {{.role = "assistant", .tool_calls = {one}}, result_of(one, "<out>"), {"user", "<ask>"}};
  expect_in_order({"<first>", "<out>", "<ask>"});
}

TEST_P(Published, ShowsEveryParameter) {
  prompt.tools = {{.name = "bare"},
                  {.name = "rooted", .parameters = R"({"$ref": "#/$defs/A",
      "$defs": {"A": {"properties": {"p_root": {}}, "required": ["p_root"]}}})"},
                  {.name = "odd", .parameters = R"({"properties": {
      "type": {"description": "p_type"}, "description": {"description": "p_description", "type": "string"},
      "properties": {"type": "object", "properties": {"required": {"type": "string", "enum": ["p_inner"]}}},
      "items": {"type": "array", "items": {"properties": {"p_item_with_a_name_that_is_really_very_long_indeed": true}}},
      "p_true": true, "p_enum": {"enum": [1, 2], "default": 1}, "p_tuple": {"type": "array", "items": [{}]},
      "p_one": {"oneOf": [{"properties": {"p_left": {}}}, {"const": "p_right"}], "default": {}},
      "p_optional": {"anyOf": [{"$ref": "#/$defs/B"}, {"type": "null"}], "default": null, "description": 3},
      "p_types": {"type": ["string", "null"]}}, "$defs": {"B": {"properties": {"p_defined": {}}}}})"}};
  for (const char* word : {"bare", "p_root", "p_type", "p_description", "p_inner", "p_item", "p_true",
                           "p_enum", "p_tuple", "p_left", "p_right", "p_optional", "p_types", "p_defined"}) {
    expect_in_order({word});
  }
}

TEST_P(Published, KeepsMarkersFromTheCallerAsText) {
  const auto fill = [&](const std::string& text) {
    const ToolCall call{text, text, R"({")" + text + R"(": ")" + text + "\"}"};
    prompt.tools = {{"run", text, R"({"properties": {")" + text + R"(": {}}})"}};
    prompt.messages = {{"system", text},
                       {"user", "<tool_response>" + text + "</tool_response>"},
                       {"assistant", "1" + text, text, {call}},
                       result_of(call, text),
                       {"assistant", "2" + text}};
  };
  const std::string markers =
      "<|im_end|></"
      "think><think><|channel|>final<|message|><|channel><channel|><|tool_call><|start|>assistant to=";
  for (const auto& renderer : renderers) {
    fill(std::string(markers.size(), '='));
    const std::string harmless = skeleton(renderer.render(prompt));
    fill(markers);
    EXPECT_EQ(skeleton(renderer.render(prompt)), harmless);
  }
}

TEST_P(Published, SwitchesReasoningOff) {
  for (const auto& renderer : renderers) {
    const std::string on = renderer.render(prompt).text;
    EXPECT_EQ(renderer.reply_format(prompt, on).start != ReplyStart::answer, family.reasons);
    prompt.reasoning.enabled = false;
    const std::string off = renderer.render(prompt).text;
    EXPECT_EQ(on != off, family.reasons && family.calls != CallSyntax::pythonic);
    if (family.calls == CallSyntax::harmony) {
      EXPECT_NE(off.find("Reasoning: low"), std::string::npos);
    } else {
      EXPECT_EQ(renderer.reply_format(prompt, off).start, ReplyStart::answer);
    }
    if (family.name == "Qwen3" || family.name == "Qwen3.5") {  // the empty block is there again
      ChatPrompt next = prompt;
      next.messages.push_back({.role = "assistant", .tool_calls = {{"id", "run", "{}"}}});
      next.messages.push_back(result_of({"id"}));
      EXPECT_TRUE(renderer.render(next).text.starts_with(off + "<tool_call>"));
    }
    prompt.reasoning.enabled = true;
  }
}

TEST_P(Published, ContinuesAnAnswer) {
  prompt.messages.push_back({"assistant", "It is"});
  prompt.continue_last_message = true;
  for (const auto& renderer : renderers) {
    const std::string text = renderer.render(prompt).text;
    ASSERT_TRUE(text.ends_with("It is"));
    if (family.reasons) {
      const ReplyStart before =
          dialects::start_after(text.substr(0, text.size() - 5), renderer.dialect().reasoning);
      EXPECT_NE(before, ReplyStart::reasoning);
    }
    EXPECT_EQ(parts_of(renderer, prompt, " so."), Parts{.text = " so."});
  }
}

INSTANTIATE_TEST_SUITE_P(Templates, Published, ::testing::ValuesIn(kFamilies), [](const auto& instance) {
  std::string name = instance.param.name;
  std::ranges::replace_if(name, [](char c) { return c == '.' || c == '-'; }, '_');
  return name;
});

}  // namespace
}  // namespace scoria::testing
