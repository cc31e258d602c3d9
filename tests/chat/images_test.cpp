#include <gtest/gtest.h>

#include "base/file.h"
#include "base/system.h"
#include "chat/conversation.h"
#include "support/errors.h"

namespace scoria::testing {
namespace {

MarkedText render(const std::string& source, std::vector<Message> messages) {
  return chat::ConversationRenderer(ChatTemplate(source), [](std::string_view) { return true; })
      .render({.messages = std::move(messages)});
}

// Shows an image wherever `condition` holds.
std::string with_images(const std::string& condition = "true") {
  return "{# <tool_call> #}{% for m in messages %}<{{ m.role }}>{% if m.content is string %}{{ m.content "
         "}}{% else %}"
         "{% for p in m.content %}{% if p.type == 'text' %}{{ p.text }}{% elif " +
         condition +
         " %}<image>{% endif %}{% endfor %}{% endif %}"
         "{% for c in m.tool_calls %}({{ c.function.name }} {{ c.function.arguments | tojson }}){% endfor "
         "%}{% endfor %}<>";
}

Message says(const char* role, const char* content, const std::vector<size_t>& offsets, const char* id = "") {
  Message message{.role = role, .content = content, .tool_call_id = id};
  for (const size_t offset : offsets) message.images.push_back({.offset = offset});
  return message;
}

const Message kCalls{.role = "assistant", .tool_calls = {{"1", "f", "{}"}, {"2", "g", "{}"}}};

TEST(ChatImages, StandAtTheirOffsets) {
  const MarkedText text = render(with_images(), {says("user", "a<image>", {0, 1, 1, 8})});
  EXPECT_EQ(text.text, "<user><image>a<image><image><image><image><>");
  EXPECT_EQ(text.literal, (std::vector<TextRange>{{13, 14}, {28, 35}}));  // the third is only spelled
}

TEST(ChatImages, StayInResults) {
  EXPECT_EQ(
      render(with_images(), {{"user", "a"}, kCalls, says("tool", "bc", {1}, "1"), says("tool", "", {0}, "2")})
          .text,
      "<user>a<assistant>(f {})(g {})<tool>b<image>c<tool><image><>");
}

TEST(ChatImages, FollowResultsThatWouldDropThem) {
  EXPECT_EQ(render(with_images("m.role == 'user'"), {{"user", "a"},
                                                     kCalls,
                                                     says("tool", "bc", {1}, "1"),
                                                     says("tool", "d", {}, "2"),
                                                     says("user", "e", {0})})
                .text,
            "<user>a<assistant>(f {})(g {})<tool>b[image 1, shown below]c<tool>d<user>[image "
            "1]<image>\n\n<image>e<>");
}

TEST(ChatImages, KeepTheirOrderWhenResultsLoseTheirs) {
  EXPECT_EQ(
      render(with_images(), {{"user", "a"}, kCalls, says("tool", "b", {1}, "2"), says("tool", "c", {1}, "1")})
          .text,
      "<user>a<assistant>(f {})(g {})<tool>c[image 2, shown below]<tool>b[image 1, shown below]"
      "<user>[image 1]<image>\n\n[image 2]<image><>");
}

TEST(ChatImages, AreNeverDroppedInSilence) {
  for (const std::string& source :
       {with_images("false"), std::string("{{ messages[0].content }}"),
        std::string("{{ messages[0].content | tojson }}"), std::string("{{ 'a' + messages[0].content }}")}) {
    EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "no place for images", [&] {
      render(source, {says("user", "a", {0})});
    })) << source;
  }
}

TEST(ChatImages, NeedAFitRoleAndOffset) {
  for (const Message& message : {says("user", "a", {2}), says("user", "ab", {1, 0}), says("user", "é", {1})})
    EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "offset", [&] { render(with_images(), {message}); }));
  EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "only from the user",
                         [] { render(with_images(), {says("system", "a", {0})}); }));
}

TEST(ChatImages, EachLeaveOneMarkerInPublishedTemplates) {
  const std::optional<std::string> folder = environment_variable("SCORIA_TEST_TEMPLATES");
  if (!folder) GTEST_SKIP() << "SCORIA_TEST_TEMPLATES is not set";
  for (const auto& [name, marker] :
       {std::pair("Qwen3.5-4B", "<|image_pad|>"), std::pair("google-gemma-4-31B-it", "<|image|>")}) {
    const std::string text = render(read_file(*folder + "/" + name + ".jinja", 1 << 20),
                                    {says("user", "ab", {0, 1}), kCalls, says("tool", "c", {1}, "1"),
                                     says("tool", "", {0}, "2"), says("user", "", {0})})
                                 .text;
    int markers = 0;
    for (size_t at = 0; (at = text.find(marker, at)) != std::string::npos; ++at) ++markers;
    EXPECT_EQ(markers, 5) << text;
  }
}

}  // namespace
}  // namespace scoria::testing
