#include "chat/conversation.h"

#include <algorithm>

#include "base/error.h"

namespace scoria {
namespace {

using Messages = std::vector<Message>;

constexpr std::string_view kBetweenMergedMessages = "\n\n";

bool is_system(const Message& message) {
  return message.role == "system";
}

void merge_into(Message& earlier, std::string_view content) {
  if (!earlier.content.empty() && !content.empty()) earlier.content += kBetweenMergedMessages;
  earlier.content += content;
}

Messages with_one_leading_system_message(std::span<const Message> given) {
  Messages messages;
  for (Message message : given) {
    if (message.role == "developer") message.role = "system";
    if (is_system(message) && messages.size() == 1 && is_system(messages[0])) {
      merge_into(messages[0], message.content);
    } else {
      messages.push_back(std::move(message));
    }
  }
  return messages;
}

// From `first` on. Each joins the user messages beside it, because many templates demand that roles
// alternate.
Messages with_system_as_user_text(const Messages& given, size_t first) {
  Messages messages;
  bool follows_converted = false;
  for (size_t i = 0; i < given.size(); ++i) {
    const bool converts = i >= first && is_system(given[i]);
    Message message = converts ? Message{"user", "[System message]\n" + given[i].content} : given[i];
    if ((converts || follows_converted) && message.role == "user" && !messages.empty() &&
        messages.back().role == "user") {
      merge_into(messages.back(), message.content);
    } else {
      messages.push_back(std::move(message));
    }
    follows_converted = converts;
  }
  return messages;
}

MarkedText render(const ChatTemplate& chat_template, const Messages& messages, std::string_view variables) {
  std::vector<RoleAndContent> views;
  views.reserve(messages.size());
  for (const Message& message : messages) views.push_back({message.role, message.content});
  return chat_template.render(views, variables);
}

// Renders the same roles with numbered tags for content. Only the leading system message may move: some
// templates are meant to put it before the last question.
bool keeps_system_messages(const ChatTemplate& chat_template, const Messages& messages,
                           std::string_view variables) {
  constexpr std::string_view kTag = "scoria-probe-";
  Messages probe;
  for (const Message& message : messages)
    probe.push_back({message.role, formatted("{}{}.", kTag, probe.size())});
  std::string text;
  try {
    text = render(chat_template, probe, variables).text;
  } catch (const Error&) {
    return false;
  }
  if (is_system(messages[0]) && text.find(probe[0].content) == std::string::npos) return false;
  size_t at = 0;
  for (size_t i = 1; i < messages.size() && at != std::string::npos; ++i) {
    if (!is_system(messages[i])) continue;
    at = text.find(probe[i - 1].content, at);
    at = text.find(probe[i].content, at);
  }
  return at != std::string::npos;
}

Messages fit_system_messages(const ChatTemplate& chat_template, Messages messages,
                             std::string_view variables) {
  if (std::ranges::none_of(messages, is_system) ||
      keeps_system_messages(chat_template, messages, variables)) {
    return messages;
  }
  for (const size_t first : {1, 0}) {
    Messages converted = with_system_as_user_text(messages, first);
    if (keeps_system_messages(chat_template, converted, variables)) return converted;
  }
  return messages;  // the template objects to something else, and will say so
}

}  // namespace

MarkedText render_conversation(const ChatTemplate& chat_template, const ChatPrompt& prompt) {
  std::span<const Message> history = prompt.messages;
  if (history.empty()) fail(ErrorKind::invalid_argument, "there are no messages; expected at least one");
  if (prompt.continue_last_message) {
    if (history.size() < 2 || history.back().role != "assistant") {
      fail(
          ErrorKind::invalid_argument,
          "there is no message to continue; expected the assistant's to come last, after at least one other");
    }
    history = history.first(history.size() - 1);
  }
  const std::string_view variables = prompt.template_variables;
  MarkedText rendered = render(
      chat_template, fit_system_messages(chat_template, with_one_leading_system_message(history), variables),
      variables);
  if (const std::string& start = prompt.messages.back().content;
      prompt.continue_last_message && !start.empty()) {
    rendered.literal.push_back({rendered.text.size(), rendered.text.size() + start.size()});
    rendered.text += start;
  }
  return rendered;
}

}  // namespace scoria
