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

}  // namespace
}  // namespace scoria::testing
