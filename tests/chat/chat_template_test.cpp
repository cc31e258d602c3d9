#include "chat/chat_template.h"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "base/file.h"
#include "chat/template_input.h"
#include "support/errors.h"
#include "support/temporary_folder.h"

namespace scoria {
namespace {

using testing::fails_with;

OrderedJson json(std::string_view text) {
  return parse_ordered_json(text, "the test's JSON", ErrorKind::io);
}

class Checkpoint : public ::testing::Test {
 protected:
  void write(const std::string& name, std::string_view content) {
    write_file_atomically(folder_.path() / name, content);
  }
  std::optional<ChatTemplate> load() const { return ChatTemplate::load(folder_.path()); }
  std::string render(std::string_view tools = "null") const {
    const OrderedJson parsed = json(tools);
    return load().value().render(json("[]"), {.tools = &parsed}).text;
  }
  ::testing::AssertionResult is_refused(std::string_view fragment) const {
    return fails_with(ErrorKind::invalid_model, fragment, [&] { load(); });
  }

  testing::TemporaryFolder folder_;
};

TEST_F(Checkpoint, MayHaveNoTemplate) {
  EXPECT_FALSE(load());
  write("tokenizer_config.json", R"({"chat_template": null, "eos_token": "</s>"})");
  EXPECT_FALSE(load());
}

TEST_F(Checkpoint, PrefersTheNewerFiles) {
  write("tokenizer_config.json", R"({"chat_template": "config"})");
  EXPECT_EQ(render(), "config");
  write("chat_template.json", R"({"chat_template": "json"})");
  EXPECT_EQ(render(), "json");
  write("chat_template.jinja", "jinja\n");
  EXPECT_EQ(render("[]"), "jinja");
  write("additional_chat_templates/tool_use.jinja", "tools");
  EXPECT_EQ(render(), "jinja");
  EXPECT_EQ(render("[]"), "tools");
}

TEST_F(Checkpoint, ChoosesAmongNamedTemplates) {
  write("tokenizer_config.json", R"({"chat_template": [{"name": "rag", "template": "{% unused"},
      {"name": "tool_use", "template": "tools"}, {"name": "default", "template": "plain"}]})");
  EXPECT_EQ(render(), "plain");
  EXPECT_EQ(render("[]"), "tools");
}

TEST_F(Checkpoint, GivesItsSpecialTokens) {
  write("chat_template.jinja",
        "{{ bos_token }}{{ eos_token }}{{ image_token }}{{ add_bos_token }}{{ pad_token }}");
  EXPECT_EQ(load()->bos_token(), "");
  write("tokenizer_config.json", R"({"bos_token": {"content": "<s>"}, "eos_token": "</s>", "pad_token": null,
      "add_bos_token": true, "extra_special_tokens": {"image_token": "<i>"}})");
  EXPECT_EQ(render(), "<s></s><i>");
  write("special_tokens_map.json", R"({"eos_token": {"content": "<end>"}})");
  EXPECT_EQ(load()->bos_token(), "<s>");
  EXPECT_EQ(load()->eos_token(), "<end>");
  write("tokenizer_config.json", R"({"eos_token": "</s>", "added_tokens_decoder": {}})");
  EXPECT_EQ(load()->eos_token(), "</s>");
}

TEST_F(Checkpoint, IsRefusedWhenDamaged) {
  write("tokenizer_config.json", R"({"chat_template": )");
  EXPECT_TRUE(is_refused("tokenizer_config.json"));
  write("tokenizer_config.json", R"({"chat_template": 3})");
  EXPECT_TRUE(is_refused("must be a string"));
  write("tokenizer_config.json", R"({"chat_template": [{"name": "default"}]})");
  EXPECT_TRUE(is_refused("must be a string"));
  write("tokenizer_config.json", R"({"chat_template": [{"name": "rag", "template": ""}]})");
  EXPECT_TRUE(is_refused("none named 'default'"));
  write("chat_template.jinja", "\n{% for %}");
  EXPECT_TRUE(is_refused("line 2"));
}

TEST(ChatTemplate, MarksWhatTheCallerGave) {
  const ChatTemplate chat("{{ bos_token }}{{ messages[0].content }}|{{ tools[0] }}|{{ extra }}",
                          {{"bos_token", "<s>"}});
  const OrderedJson tools = json(R"(["<s>"])");
  const OrderedJson variables = json(R"({"extra": "<s>"})");
  const MarkedText prompt =
      chat.render(json(R"([{"content": "<s>"}])"), {.tools = &tools, .variables = &variables});
  EXPECT_EQ(prompt.text, "<s><s>|<s>|<s>");
  EXPECT_EQ(prompt.literal, (std::vector<TextRange>{{3, 6}, {7, 10}, {11, 14}}));
}

TEST(ChatTemplate, LetsOnlyKnownRolesFormMarkers) {
  const ChatTemplate chat("{% for m in messages %}{{ '<|' + m.role + '|>' + m.content }}{% endfor %}");
  const MarkedText prompt =
      chat.render(json(R"([{"role": "user", "content": "user"}, {"role": "end", "content": ""}])"));
  EXPECT_EQ(prompt.text, "<|user|>user<|end|>");
  EXPECT_EQ(prompt.literal, (std::vector<TextRange>{{8, 12}, {14, 17}}));
}

TEST(ChatTemplate, PassesVariablesAsTransformersDoes) {
  const ChatTemplate chat("{{ [tools, documents, add_generation_prompt, think, eos_token] }}",
                          {{"eos_token", "e"}});
  const OrderedJson variables = json(R"({"think": false, "documents": [], "eos_token": "x"})");
  EXPECT_EQ(chat.render(json("[]")).text, "[None, None, True, Undefined, 'e']");
  EXPECT_EQ(chat.render(json("[]"), {.variables = &variables, .add_generation_prompt = false}).text,
            "[None, [], False, False, 'x']");
}

TEST(ChatTemplate, RefusesBadRequests) {
  const ChatTemplate chat("{{ raise_exception('Roles must alternate') }}");
  const auto render_with = [&](std::string_view variables) {
    chat::render(chat, {.variables_json = variables});
  };
  const auto refused = [](std::string_view fragment, const auto& action) {
    return fails_with(ErrorKind::invalid_argument, fragment, action);
  };
  const OrderedJson object = json("{}");
  EXPECT_TRUE(refused("Roles must alternate", [&] { render_with(""); }));
  EXPECT_TRUE(refused("not valid JSON", [&] { render_with("{"); }));
  EXPECT_TRUE(refused("must be an object", [&] { render_with("[]"); }));
  EXPECT_TRUE(refused("'messages' comes from the request", [&] { render_with(R"({"messages": []})"); }));
  EXPECT_TRUE(refused("messages must be an array", [&] { chat.render(object); }));
  EXPECT_TRUE(refused("message must be an object", [&] { chat.render(json("[1]")); }));
  EXPECT_TRUE(refused("tools must be an array", [&] { chat.render(json("[]"), {.tools = &object}); }));
}

}  // namespace
}  // namespace scoria
