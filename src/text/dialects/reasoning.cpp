#include "text/dialects/reasoning.h"

#include "text/dialects/call_scanner.h"

namespace scoria::dialects {
namespace {

constexpr ReasoningForm kNoReasoning{};
constexpr ReasoningForm kThinkTags{
    .opener = "<think>", .closer = "</think>", .before = "<think>\n", .after = "\n</think>\n\n"};
constexpr ReasoningForm kThoughtChannel{.opener = "<|channel>",
                                        .label = "thought",
                                        .closer = "<channel|>",
                                        .before = "<|channel>thought\n",
                                        .after = "<channel|>"};
constexpr ReasoningForm kAnalysisChannel{.opener = "<|channel|>",
                                         .label = "analysis<|message|>",
                                         .closer = "<|end|>",
                                         .before = "<|channel|>analysis<|message|>",
                                         .after = "<|end|><|start|>assistant"};

class BlockParser final : public ReplyParser {
 public:
  explicit BlockParser(const ParserOptions& options)
      : form_(reasoning_form(options.format.reasoning)),
        starts_open_(options.format.start == ReplyStart::reasoning),
        state_(form_.opener.empty() ? State::answer : State::opener),
        toolbox_(options.tools),
        reasoning_(form_of_calls(options), toolbox_, CallScanner::Place::reasoning),
        answer_(form_of_calls(options), toolbox_,
                options.answer_is_json ? CallScanner::Place::json_answer : CallScanner::Place::answer) {}

  void push(std::string_view piece, ReplySink& sink) override {
    unread_ += piece;
    read(false, sink);
  }

  void finish(Ending ending, ReplySink& sink) override {
    read(true, sink);
    (state_ == State::answer ? answer_ : reasoning_).finish(ending, sink);
  }

  Phase phase() const override {
    if (state_ == State::opener && !starts_open_) return Phase::undecided;
    return state_ < State::closed ? Phase::reasoning : Phase::answer;
  }

 private:
  enum class State { opener, label, opened, reasoning, closed, answer };

  static const CallForm* form_of_calls(const ParserOptions& options) {
    return options.tools.empty() ? nullptr : call_form(options.format.calls);
  }

  void read(bool is_finished, ReplySink& sink) {
    std::string_view rest = unread_;
    while (advance(rest, is_finished, sink)) {
    }
    unread_.erase(0, unread_.size() - rest.size());
  }

  void set_space_aside(std::string_view& rest) {
    space_ += rest.substr(0, rest.find_first_not_of(kSpace));
    rest = trim_front(rest);
  }

  bool enter(State state) {
    state_ = state;
    return true;
  }

  // Takes from `rest` what belongs to the present state, and returns whether another has begun.
  bool advance(std::string_view& rest, bool is_finished, ReplySink& sink) {
    const auto may_become = [&](std::string_view word) {
      return !is_finished && rest.size() < word.size() && word.starts_with(rest);
    };
    switch (state_) {
      case State::opener:  // a model may write one although its prompt has opened or closed the block
        set_space_aside(rest);
        if (may_become(form_.opener)) return false;
        if (rest.starts_with(form_.opener)) {
          rest.remove_prefix(form_.opener.size());
          return enter(State::label);
        }
        starts_open_ ? reasoning_.push(trim_front(space_, "\n"), sink) : answer_.push(space_, sink);
        return enter(starts_open_ ? State::reasoning : State::answer);

      case State::label:
        if (may_become(form_.label)) return false;
        if (rest.starts_with(form_.label)) rest.remove_prefix(form_.label.size());
        return enter(State::opened);

      case State::opened: rest = trim_front(rest, "\n"); return !rest.empty() && enter(State::reasoning);

      case State::reasoning: {
        const MarkerMatch closer = find_marker(rest, {&form_.closer, 1});
        const size_t size = is_finished && closer.marker.empty() ? rest.size() : closer.position;
        reasoning_.push(rest.substr(0, size), sink);
        rest.remove_prefix(size + closer.marker.size());
        space_.clear();
        return !closer.marker.empty() && enter(State::closed);
      }

      case State::closed:  // until an answer begins, a call at the end of the reasoning may be the reply
        set_space_aside(rest);
        if (rest.empty() || may_become(form_.opener)) return false;
        if (rest.starts_with(form_.opener)) return enter(State::opener);  // a second block
        reasoning_.finish(Ending::cut_off, sink);
        if (const size_t newline = space_.rfind('\n'); newline != std::string::npos) {
          answer_.push(std::string_view(space_).substr(newline + 1), sink);  // the first line's indentation
        }
        return enter(State::answer);

      case State::answer: answer_.push(rest, sink); rest = {};
    }
    return false;
  }

  const ReasoningForm& form_;
  bool starts_open_;
  State state_;
  std::string unread_;  // what may begin a marker
  std::string space_;   // before the opener, or after the closer
  Toolbox toolbox_;
  CallScanner reasoning_;
  CallScanner answer_;
};

}  // namespace

const ReasoningForm& reasoning_form(ReasoningSyntax syntax) {
  switch (syntax) {
    case ReasoningSyntax::think_tags: return kThinkTags;
    case ReasoningSyntax::gemma: return kThoughtChannel;
    case ReasoningSyntax::harmony: return kAnalysisChannel;
    case ReasoningSyntax::none: break;
  }
  return kNoReasoning;
}

std::unique_ptr<ReplyParser> make_block_parser(const ParserOptions& options) {
  return std::make_unique<BlockParser>(options);
}

}  // namespace scoria::dialects
