#include "text/dialects/harmony.h"

#include <algorithm>
#include <utility>

#include "text/dialects/literal_reader.h"
#include "text/dialects/toolbox.h"

namespace scoria::dialects {
namespace {

constexpr std::string_view kStart = "<|start|>";
constexpr std::string_view kChannel = "<|channel|>";
constexpr std::string_view kMessage = "<|message|>";
constexpr std::string_view kRecipient = "to=";
// The last two begin a header, for a model that has left a message open.
constexpr std::string_view kBodyEnds[] = {"<|end|>", "<|call|>", "<|return|>", kStart, kChannel};
constexpr size_t kMaxHeaderBytes = 1024;
constexpr size_t kMaxDebrisBytes = 32;

struct Header {
  bool is_analysis = false;
  bool is_final = false;
  std::string recipient;
};

bool take_any(Cursor& cursor, std::span<const std::string_view> words) {
  return std::ranges::any_of(words, [&](std::string_view word) { return cursor.take(word); });
}

// Ends after <|message|>, and passes over a little debris such as the mark in "commentary?". Where a model
// leaves out <|message|>, or the whole header, the body begins after the last part that belongs in one.
Header read_header(Cursor& cursor) {
  static constexpr std::string_view kMarkers[] = {kStart, kChannel, "<|constrain|>"};
  static constexpr std::string_view kWords[] = {"assistant", "json"};
  Header header;
  size_t understood = 0;
  while (cursor.position() < kMaxHeaderBytes && cursor.position() <= understood + kMaxDebrisBytes) {
    if (cursor.take_after_space(kMessage)) return header;
    if (cursor.take(kChannel)) {
      cursor.skip_space();
      const bool has_name = !cursor.sees(kRecipient);
      const std::string_view name =
          cursor.take_while([&](char c) { return has_name && c >= 'a' && c <= 'z'; });
      header.is_analysis = name.starts_with("analy");
      header.is_final = name.starts_with("final");
    } else if (cursor.take(kRecipient)) {
      const std::string_view name = read_name(cursor);
      if (name != "assistant") header.recipient = name;
    } else if (take_any(cursor, kWords)) {
      if (understood == 0) continue;  // it may as well begin a sentence
    } else if (!take_any(cursor, kMarkers)) {
      if (understood == 0 || cursor.at_end() || cursor.sees("{") || cursor.sees("<|")) break;
      cursor.next();
      continue;
    }
    understood = cursor.position();
  }
  cursor.move_to(understood);
  return header;
}

class HarmonyParser final : public ReplyParser {
 public:
  explicit HarmonyParser(const ParserOptions& options)
      : toolbox_(options.tools), answer_is_json_(options.answer_is_json) {
    const ReplyStart start = options.format.start;
    if (start != ReplyStart::turn) {
      header_ = {.is_analysis = start == ReplyStart::reasoning, .is_final = start == ReplyStart::answer};
    }
  }

  void push(std::string_view piece, ReplySink& sink) override {
    unread_ += piece;
    read(std::nullopt, sink);
  }

  void finish(Ending ending, ReplySink& sink) override {
    read(ending, sink);
    if (header_) end_message(ending, sink);
  }

  Phase phase() const override {
    if (!header_) return Phase::undecided;
    return header_->is_analysis && !is_call() ? Phase::reasoning : Phase::answer;
  }

 private:
  bool is_call() const { return !header_->recipient.empty() && !toolbox_.empty(); }

  void read(std::optional<Ending> ending, ReplySink& sink) {
    std::string_view rest = unread_;
    while (!rest.empty() &&
           (header_ ? take_body(rest, ending.has_value(), sink) : take_header(rest, ending))) {
    }
    unread_.erase(0, unread_.size() - rest.size());
  }

  // These two return whether their part has ended.

  bool take_header(std::string_view& rest, std::optional<Ending> ending) {
    // The window bounds the work of reading a header again with each piece.
    const std::string_view window = rest.substr(0, 2 * kMaxHeaderBytes);
    const bool is_cut_header = ending == Ending::cut_off && trim_front(window).starts_with("<|");
    Cursor cursor(window, (ending && !is_cut_header) || window.size() < rest.size());
    Header header = read_header(cursor);
    if (cursor.is_starved()) return false;
    rest.remove_prefix(cursor.position());
    header_ = std::move(header);
    return true;
  }

  bool take_body(std::string_view& rest, bool is_finished, ReplySink& sink) {
    const bool is_opaque = answer_is_json_ && header_->is_final;
    const MarkerMatch end = is_opaque ? MarkerMatch{rest.size()} : find_marker(rest, kBodyEnds);
    const size_t size = is_finished && end.marker.empty() ? rest.size() : end.position;
    add_to_body(rest.substr(0, size), sink);
    rest.remove_prefix(size);
    if (end.marker.empty()) return false;
    if (in_string_) {
      add_to_body(end.marker, sink);
    } else {
      end_message(Ending::by_model, sink);
      if (end.marker == kStart || end.marker == kChannel) return true;
    }
    rest.remove_prefix(end.marker.size());
    return true;
  }

  void add_to_body(std::string_view text, ReplySink& sink) {
    if (!is_call()) return deliver(text, sink);
    arguments_ += text;
    for (const char c : text) {
      if (std::exchange(is_escaped_, false)) continue;
      is_escaped_ = in_string_ && c == '\\';
      in_string_ ^= c == '"';
    }
  }

  // Messages of one kind are joined as paragraphs.
  void deliver(std::string_view text, ReplySink& sink) {
    if (text.empty()) return;
    const auto add = header_->is_analysis ? &ReplySink::add_reasoning : &ReplySink::add_text;
    bool& has_any = header_->is_analysis ? has_reasoning_ : has_text_;
    if (!std::exchange(has_body_, true) && std::exchange(has_any, true)) (sink.*add)("\n\n");
    (sink.*add)(text);
  }

  // Empty unless it is a function: the built-in tools, such as `python`, are not offered.
  std::string tool_name() const {
    constexpr std::string_view kNamespace = "functions.";
    const std::string_view written = header_->recipient;
    for (const std::string_view stuck : {"", "json", "commentary", "analysis"}) {
      if (!written.ends_with(stuck)) continue;
      const std::string_view name = written.substr(0, written.size() - stuck.size());
      // A tool may itself be named "functions.x".
      for (const size_t start : {name.starts_with(kNamespace) ? kNamespace.size() : 0, size_t{0}}) {
        if (const std::string_view found = toolbox_.find(name.substr(start)); !found.empty()) {
          return std::string(found);
        }
      }
    }
    return std::string(written.starts_with(kNamespace) ? written.substr(kNamespace.size()) : "");
  }

  void end_message(Ending ending, ReplySink& sink) {
    if (is_call()) {
      const std::string_view spelled = trim_front(trim_back(arguments_));
      std::optional<ParsedLiteral> parsed = parse_literal(spelled.empty() ? "{}" : spelled);
      std::string name = tool_name();
      if (ending == Ending::by_model && !name.empty() && parsed && parsed->value.is_object()) {
        sink.add_call(toolbox_.complete({.name = std::move(name),
                                         .arguments = std::move(parsed->value),
                                         .json = std::string(parsed->is_json ? spelled : "")}));
      } else {
        deliver(arguments_, sink);
      }
    }
    header_.reset();
    arguments_.clear();
    has_body_ = false;
  }

  Toolbox toolbox_;
  bool answer_is_json_;
  std::string unread_;  // a header in the making, or what may begin a marker
  bool has_reasoning_ = false;
  bool has_text_ = false;

  // Of the message whose body is being read.
  std::optional<Header> header_;
  bool has_body_ = false;
  std::string arguments_;
  bool in_string_ = false;  // of the arguments, where a marker is text
  bool is_escaped_ = false;
};

}  // namespace

std::unique_ptr<ReplyParser> make_harmony_parser(const ParserOptions& options) {
  return std::make_unique<HarmonyParser>(options);
}

}  // namespace scoria::dialects
