#pragma once

#include <optional>
#include <string>

struct editline;
struct history;

namespace scoria::cli {

// Reads messages from a terminal with editing and history, and draws on standard error. The history is
// never written to disk.
class LineEditor {
 public:
  LineEditor();
  ~LineEditor();
  LineEditor(const LineEditor&) = delete;
  LineEditor& operator=(const LineEditor&) = delete;

  // Nothing after Ctrl-D, and an empty message if a signal interrupted the typing. Pasted lines, and lines
  // joined by Alt-Enter, make one message.
  std::optional<std::string> read();

 private:
  struct editline* editor_;
  struct history* history_;
};

}  // namespace scoria::cli
