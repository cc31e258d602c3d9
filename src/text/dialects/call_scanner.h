#pragma once

#include <string>
#include <vector>

#include "text/dialects/reply_parser.h"
#include "text/dialects/toolbox.h"

namespace scoria::dialects {

// Follows Markdown's code spans and fences.
class CodeTracker {
 public:
  void push(std::string_view text);
  // Ends a run of backticks.
  bool is_in_code();

 private:
  int backticks_ = 0;
  bool in_span_ = false;
  bool in_fence_ = false;
};

// Finds the calls in a reply's reasoning or in its answer, and passes the rest on as that.
//
// A call may be no more than an example or a draft: one in reasoning, in Markdown code, without its marker or
// to an undeclared tool. Such a call is held, and counts only if no prose follows it in the turn.
class CallScanner {
 public:
  enum class Place { reasoning, answer, json_answer };

  // Without a form, it finds none. `toolbox` outlives the scanner.
  CallScanner(const CallForm* form, Toolbox& toolbox, Place place)
      : form_(form), toolbox_(toolbox), place_(place) {}

  void push(std::string_view piece, ReplySink& sink);
  void finish(Ending ending, ReplySink& sink);

 private:
  bool may_find_calls() const;
  bool is_worth_reading();
  void scan(std::optional<Ending> ending, ReplySink& sink);
  void take_calls(CallGroup group, std::string_view text, ReplySink& sink);
  void take_prose(std::string_view text, ReplySink& sink);
  void deliver_calls(ReplySink& sink);
  void deliver_prose(std::string_view text, ReplySink& sink);

  const CallForm* form_;
  Toolbox& toolbox_;
  Place place_;

  std::string unread_;      // a call in the making, or what may begin an opener
  size_t read_before_ = 0;  // bytes of that call that were too few
  int early_readings_ = 0;  // of that call, at what looked like its closer

  std::string held_;  // whitespace, and the text of the held calls
  std::vector<WrittenCall> held_calls_;
  CodeTracker code_;
  bool has_prose_ = false;
  bool follows_call_ = false;
};

}  // namespace scoria::dialects
