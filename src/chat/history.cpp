#include "chat/history.h"

#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "base/error.h"
#include "chat/images.h"
#include "text/dialects/literal_reader.h"

namespace scoria::chat {
namespace {

using dialects::Literal;
using Turns = std::vector<Turn>;

constexpr std::string_view kOpener = "<think>";
constexpr std::string_view kCloser = "</think>";

void join(MarkedText& earlier, const MarkedText& more, std::string_view between = "\n\n") {
  if (!earlier.text.empty() && !more.text.empty()) earlier.text += between;
  append(earlier, more);
}

void join(Turn& earlier, const Turn& more, std::string_view between = "\n\n") {
  const auto is_empty = [](const Turn& turn) { return turn.content.text.empty() && turn.images.empty(); };
  if (!is_empty(earlier) && !is_empty(more)) earlier.content.text += between;
  for (const auto [offset, number] : more.images)
    earlier.images.push_back({.offset = earlier.content.text.size() + offset, .number = number});
  append(earlier.content, more.content);
}

Literal arguments_of(const ToolCall& call) {
  std::optional<dialects::ParsedLiteral> parsed = dialects::parse_literal(call.arguments);
  if (parsed && parsed->value.is_string())
    parsed = dialects::parse_literal(parsed->value.text);  // encoded twice
  if (parsed && parsed->value.is_object()) return std::move(parsed->value);
  Literal arguments = Literal::object();
  const bool is_empty = dialects::trim_front(call.arguments).empty() || call.arguments == "null";
  if (!is_empty) arguments.add("arguments", Literal::string(call.arguments));
  return arguments;
}

// The opener may be missing, because it was in the prompt. Then only the closer's full framing tells it from
// an answer that mentions the tag.
void take_replayed_reasoning(std::string_view& content, std::string& reasoning) {
  const bool has_opener = dialects::trim_front(content).starts_with(kOpener);
  const size_t end = content.find(has_opener ? kCloser : "\n</think>\n\n");
  if (!has_opener && (!reasoning.empty() || end == std::string_view::npos || content.find(kOpener) < end))
    return;
  const size_t begin = has_opener ? content.find(kOpener) + kOpener.size() : 0;
  if (reasoning.empty()) {
    reasoning = dialects::trim_front(dialects::trim_back(content.substr(begin, end - begin), "\n"), "\n");
  }
  content = end == std::string_view::npos ? std::string_view() : content.substr(content.find(kCloser, end));
  content = dialects::trim_front(content.substr(std::min(kCloser.size(), content.size())), "\n");
}

Turns with_one_leading_system_turn(std::span<const Message> messages, const MarkedText& instructions,
                                   dialects::ReasoningSyntax syntax) {
  Turns turns;
  for (const Message& message : messages) {
    Turn turn = turn_of(message, syntax);
    if (turn.role == "system" && turns.size() == 1 && turns[0].role == "system") {
      join(turns[0].content, turn.content);
    } else {
      turns.push_back(std::move(turn));
    }
  }
  number_images(turns);
  if (instructions.text.empty()) return turns;
  if (turns[0].role != "system") turns.insert(turns.begin(), Turn{.role = "system"});
  join(turns[0].content, instructions);
  return turns;
}

// For each call of `asking`, its result among `later`, or null. Results whose id names no call answer the
// remaining calls in order.
std::vector<Turn*> results_for(const Turn& asking, std::span<Turn> later) {
  std::multimap<std::string_view, size_t> unanswered;
  for (size_t i = 0; i < asking.call_ids.size(); ++i) unanswered.emplace(asking.call_ids[i], i);
  std::vector<Turn*> results(asking.calls.size());
  std::vector<Turn*> unmatched;
  for (Turn& turn : later) {
    if (turn.role != "tool") continue;
    const std::string_view id = turn.call_ids.empty() ? std::string_view() : turn.call_ids[0];
    if (const auto call = unanswered.lower_bound(id); call != unanswered.end() && call->first == id) {
      results[call->second] = &turn;
      unanswered.erase(call);
    } else {
      unmatched.push_back(&turn);
    }
  }
  auto next = unmatched.begin();
  for (Turn*& result : results) {
    if (result == nullptr && next != unmatched.end()) result = *next++;
  }
  return results;
}

// Templates pair results with calls by id.
void make_ids_distinct(Turn& asking) {
  const std::set<std::string_view> ids(asking.call_ids.begin(), asking.call_ids.end());
  if (ids.size() == asking.call_ids.size() && !ids.contains("")) return;
  for (size_t i = 0; i < asking.call_ids.size(); ++i) asking.call_ids[i] = formatted("call{:05}", i);
}

// Appends a turn with calls, and then its results in the order of the calls, which is all that many models
// have to go by. Where the template takes one call, each is a turn followed by its result.
void add_exchange(Turn asking, std::span<Turn> later, bool is_split, Turns& turns) {
  const std::vector<Turn*> results = results_for(asking, later);
  make_ids_distinct(asking);
  const std::vector<dialects::WrittenCall> calls = asking.calls;
  const std::vector<std::string> ids = asking.call_ids;
  if (is_split) {
    asking.calls.resize(1);
    asking.call_ids.resize(1);
  }
  turns.push_back(std::move(asking));
  for (size_t i = 0; i < calls.size(); ++i) {
    if (is_split && i > 0) turns.push_back({.role = "assistant", .calls = {calls[i]}, .call_ids = {ids[i]}});
    if (results[i] == nullptr) continue;
    results[i]->tool_name = calls[i].name;
    turns.push_back({.role = "tool",
                     .content = std::move(results[i]->content),
                     .call_ids = {ids[i]},
                     .tool_name = calls[i].name,
                     .images = std::move(results[i]->images)});
  }
}

Turns with_results_after_their_calls(Turns given, const TemplateTraits& traits) {
  Turns turns;
  for (auto turn = given.begin(); turn != given.end(); ++turn) {
    if (!turn->calls.empty()) {
      const auto next_reply = std::ranges::find(turn + 1, given.end(), "assistant", &Turn::role);
      add_exchange(std::move(*turn), {turn + 1, next_reply}, traits.calls && !traits.several_calls, turns);
    } else if (turn->tool_name.empty()) {  // otherwise it is a result that has been placed
      turns.push_back(std::move(*turn));
    }
  }
  return turns;
}

// Images stay in their results unless the template would drop them, or they would change their order.
Turns with_results_placed(Turns given, const TemplateTraits& traits) {
  if (std::ranges::all_of(given, [](const Turn& turn) { return turn.images.empty(); }))
    return with_results_after_their_calls(std::move(given), traits);
  if (!traits.images) {
    fail(ErrorKind::invalid_argument,
         "the chat template has no place for images; expected one that takes a message's content as parts");
  }
  if (traits.images_in_results) {
    Turns turns = with_results_after_their_calls(given, traits);
    if (are_images_in_order(turns)) return turns;
  }
  return with_results_after_their_calls(with_images_after_results(std::move(given)), traits);
}

void add_assistant_turn(Turn turn, const HistoryRules& rules, Turns& turns) {
  const TemplateTraits& traits = rules.traits;
  const bool is_first = turns.empty() || (turns.size() == 1 && turns[0].role == "system");
  if (is_first && traits.calls && !traits.calls_before_user) turns.push_back({.role = "user"});
  if (!turn.calls.empty() && !traits.calls) {
    MarkedText calls;
    rules.call_form.write(std::exchange(turn.calls, {}), calls);
    // A model writes no newline before a marker of the kind <|...|>.
    join(turn.content, calls, calls.text.starts_with("<|") ? "" : "\n");
  } else if (!turn.calls.empty() && !turn.content.text.empty() && !traits.text_before_calls) {
    MarkedText text = std::exchange(turn.content, {});
    if (traits.preamble.call_opener.empty()) {
      turns.push_back({.role = "assistant", .content = std::move(text)});
    } else {
      turn.preamble = std::move(text.text);
    }
  }
  if (traits.reasoning_in_content && !turn.reasoning.empty()) {
    MarkedText content{std::string(kOpener)};
    dialects::append_literal(content, turn.reasoning);
    content.text += kCloser;
    append(content, turn.content);
    turn.content = std::move(content);
  }
  turns.push_back(std::move(turn));
}

// Decides which turns the template would refuse, drop or move.
class RoleFilter {
 public:
  explicit RoleFilter(const HistoryRules& rules) : rules_(rules) {}

  bool passes(const Turn& turn, bool is_first) {
    const TemplateTraits& traits = rules_.traits;
    if (turn.role == "user" || turn.role == "assistant") return true;
    if (turn.role == "system") return is_first ? traits.leading_system : traits.late_system;
    if (turn.role == "tool") return turn.tool_name.empty() ? traits.results_without_calls : traits.results;
    const auto [known, is_new] = other_roles_.try_emplace(turn.role);
    if (other_roles_.size() > kMaxOtherRoles) {
      fail(ErrorKind::invalid_argument, "the messages have more than {} unusual roles, such as {}",
           kMaxOtherRoles, printable(turn.role));
    }
    if (is_new) known->second = !drops_role(rules_.chat_template, turn.role);
    return known->second;
  }

 private:
  static constexpr size_t kMaxOtherRoles = 64;  // each costs a rendering

  const HistoryRules& rules_;
  std::map<std::string, bool> other_roles_;
};

Turn as_user_text(const Turn& turn) {
  const std::string label = turn.role == "system"    ? "System message"
                            : turn.role != "tool"    ? "Message from " + turn.role
                            : turn.tool_name.empty() ? "Tool result"
                                                     : "Result of " + turn.tool_name;
  Turn converted{.role = "user", .content = literal_text("[" + label + "]\n"), .is_added = true};
  join(converted, turn, "");
  return converted;
}

}  // namespace

Turn turn_of(const Message& message, dialects::ReasoningSyntax syntax) {
  Turn turn{.role = message.role == "developer" ? "system" : message.role, .images = image_places(message)};
  std::string_view content = message.content;
  if (turn.role == "assistant") {
    turn.reasoning = message.reasoning;
    if (syntax != dialects::ReasoningSyntax::none) take_replayed_reasoning(content, turn.reasoning);
    for (const ToolCall& call : message.tool_calls) {
      turn.calls.push_back(
          {.name = call.name.empty() ? "unknown" : call.name, .arguments = arguments_of(call)});
      turn.call_ids.push_back(call.id);
    }
  } else if (!message.tool_calls.empty()) {
    fail(ErrorKind::invalid_argument,
         "a message from {} has tool calls; expected them only from the assistant", printable(message.role));
  } else if (turn.role == "tool" && !message.tool_call_id.empty()) {
    turn.call_ids = {message.tool_call_id};
  }
  turn.content = literal_text(content);
  return turn;
}

Turns fit_history(std::span<const Message> messages, const MarkedText& instructions,
                  const HistoryRules& rules) {
  Turns turns;
  RoleFilter filter(rules);
  bool follows_converted = false;
  for (Turn& turn : with_results_placed(with_one_leading_system_turn(messages, instructions, rules.reasoning),
                                        rules.traits)) {
    if (!filter.passes(turn, turns.empty())) turn = as_user_text(turn);
    const bool converts = turn.is_added;
    // Converted text joins the user turns beside it, because many templates demand that roles alternate.
    if ((converts || follows_converted) && turn.role == "user" && !turns.empty() &&
        turns.back().role == "user") {
      join(turns.back(), turn);
    } else if (turn.role == "assistant") {
      add_assistant_turn(std::move(turn), rules, turns);
    } else {
      turns.push_back(std::move(turn));
    }
    follows_converted = converts;
  }
  return turns;
}

MarkedText with_preambles(MarkedText rendered, std::span<const Turn> turns, const PreambleForm& form) {
  if (std::ranges::all_of(turns, &std::string::empty, &Turn::preamble)) return rendered;
  std::vector<size_t> openers;  // those that the template wrote
  for (size_t at = 0; (at = rendered.text.find(form.call_opener, at)) != std::string::npos; ++at) {
    if (slice(rendered, {at, at + 1}).literal.empty()) openers.push_back(at);
  }
  size_t calls = 0;
  for (const Turn& turn : turns) calls += turn.calls.size();
  if (openers.size() < calls) {
    fail(ErrorKind::invalid_argument, "the chat template shows {} of {} tool calls", openers.size(), calls);
  }

  MarkedText result;
  size_t done = 0;
  for (const Turn& turn : turns) {
    if (!turn.preamble.empty()) {
      const size_t at = openers[openers.size() - calls];  // instructions may show examples before these
      append(result, slice(rendered, {std::exchange(done, at), at}));
      result.text += form.before;
      dialects::append_literal(result, turn.preamble);
      result.text += form.after;
    }
    calls -= turn.calls.size();
  }
  append(result, slice(rendered, {done, rendered.text.size()}));
  return result;
}

}  // namespace scoria::chat
