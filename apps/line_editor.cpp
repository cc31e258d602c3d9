#include "apps/line_editor.h"

#include <histedit.h>
#include <langinfo.h>

#include <cerrno>
#include <clocale>
#include <cstdio>
#include <new>
#include <string_view>

#include "base/system.h"

namespace scoria::cli {
namespace {

constexpr int kHistoryLength = 1000;
constexpr std::wstring_view kPasteEnd = L"\x1b[201~";

const char* prompt(EditLine* /*editor*/) {
  return ">> ";
}

unsigned char insert_newline(EditLine* editor, wint_t /*key*/) {
  el_winsertstr(editor, L"\n");
  return CC_REFRESH;
}

unsigned char insert_paste(EditLine* editor, wint_t /*key*/) {
  std::wstring text;
  wchar_t previous = 0;
  for (wchar_t c = 0; !text.ends_with(kPasteEnd) && el_wgetc(editor, &c) == 1; previous = c) {
    // In libedit's terminal mode CR and LF arrive swapped.
    if (c != L'\r' || previous != L'\n') text += c == L'\r' ? L'\n' : c;
  }
  if (text.ends_with(kPasteEnd)) text.resize(text.size() - kPasteEnd.size());
  el_winsertstr(editor, text.c_str());
  return CC_REFRESH;
}

// Asks the terminal to mark where pasted text begins and ends.
void bracket_pastes(bool on) {
  if (environment_variable("TERM").value_or("dumb") == "dumb") return;
  std::fputs(on ? "\x1b[?2004h" : "\x1b[?2004l", stderr);
}

}  // namespace

LineEditor::LineEditor() {
  // In any other locale, libedit drops or garbles what the model needs as UTF-8.
  std::setlocale(LC_CTYPE, "");
  if (std::string_view(::nl_langinfo(CODESET)) != "UTF-8") std::setlocale(LC_CTYPE, "C.UTF-8");

  editor_ = el_init("scoria", stdin, stderr, stderr);
  history_ = history_init();
  if (editor_ == nullptr || history_ == nullptr) throw std::bad_alloc();
  HistEvent event{};
  history(history_, &event, H_SETSIZE, kHistoryLength);
  history(history_, &event, H_SETUNIQUE, 1);
  el_set(editor_, EL_HIST, history, history_);
  el_set(editor_, EL_EDITOR, "emacs");
  el_set(editor_, EL_PROMPT, prompt);
  el_set(editor_, EL_SIGNAL, 1);
  el_wset(editor_, EL_ADDFN, L"insert-newline", L"Start another line", insert_newline);
  el_wset(editor_, EL_ADDFN, L"insert-paste", L"Insert pasted text", insert_paste);
  for (const auto& [keys, function] : {std::pair{"\\e\\r", "insert-newline"},
                                       {"\\e\\n", "insert-newline"},
                                       {"\\e[200~", "insert-paste"},
                                       {"\\e[3~", "ed-delete-next-char"},
                                       {"^W", "ed-delete-prev-word"},
                                       {"^R", "em-inc-search-prev"}}) {
    el_set(editor_, EL_BIND, keys, function, nullptr);
  }
  el_source(editor_, nullptr);  // the user's ~/.editrc
}

LineEditor::~LineEditor() {
  el_end(editor_);
  history_end(history_);
}

std::optional<std::string> LineEditor::read() {
  el_resize(editor_);  // the window may have changed during a reply
  bracket_pastes(true);
  int count = 0;
  const char* line = el_gets(editor_, &count);
  const bool interrupted = count < 0 && errno == EINTR;
  bracket_pastes(false);
  if (line == nullptr) {
    std::fputc('\n', stderr);
    return interrupted ? std::optional<std::string>("") : std::nullopt;
  }
  std::string message = line;
  if (message.ends_with('\n')) message.pop_back();
  HistEvent event{};
  if (!message.empty()) history(history_, &event, H_ENTER, message.c_str());
  return message;
}

}  // namespace scoria::cli
