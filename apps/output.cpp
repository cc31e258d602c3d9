#include "apps/output.h"

#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <system_error>

#include "base/error.h"

namespace scoria::cli {
namespace {

// Returns 0, or the errno of the write that failed.
int write_all(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const ssize_t count = ::write(descriptor, text.data(), text.size());
    if (count >= 0) {
      text.remove_prefix(count);
    } else if (errno == EAGAIN) {  // a parent process left the pipe non-blocking
      pollfd writable{.fd = descriptor, .events = POLLOUT};
      ::poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return errno;
    }
  }
  return 0;
}

// Newlines and tabs stay. A carriage return goes, so that CRLF reads well and nothing is overwritten.
std::string without_controls(std::string_view text) {
  std::string safe;
  for (size_t i = 0; i < text.size(); ++i) {
    const int byte = static_cast<unsigned char>(text[i]);
    const int next = i + 1 < text.size() ? static_cast<unsigned char>(text[i + 1]) : 0;
    if (byte == 0xC2 && next >= 0x80 && next < 0xA0) {  // the C1 controls, in UTF-8
      safe += formatted("\\u{:04x}", next);
      ++i;
    } else if ((byte >= 0x20 && byte != 0x7F) || byte == '\n' || byte == '\t') {
      safe += text[i];
    } else if (byte != '\r') {
      safe += formatted("\\u{:04x}", byte);  // this spelling keeps JSON valid
    }
  }
  return safe;
}

bool output_is_terminal() {
  static const bool is_terminal = ::isatty(STDOUT_FILENO) != 0;
  return is_terminal;
}

void write_output(std::string_view bytes) {
  const int code = write_all(STDOUT_FILENO, bytes);
  if (code == EPIPE) throw OutputClosed();
  if (code != 0) fail(ErrorKind::io, "cannot write the output: {}", std::generic_category().message(code));
}

// Each character counts as one column. A line that is wider for that is clipped by the terminal.
std::vector<std::string> wrap(const std::vector<Stretch>& stretches, int columns) {
  std::vector<std::string> lines(1);
  int column = 0;
  for (const Stretch& stretch : stretches) {
    const char* style = stretch.is_dim ? "\x1b[2m" : "\x1b[22m";
    lines.back() += style;
    for (const char byte : without_controls(stretch.text)) {
      if ((byte & 0xC0) != 0x80 && column++ == columns) {
        lines.emplace_back(style);
        column = 1;
      }
      lines.back() += byte == '\n' || byte == '\t' ? ' ' : byte;
    }
  }
  return lines;
}

}  // namespace

void print(std::string_view text) {
  write_output(output_is_terminal() ? without_controls(text) : text);
}

// Each piece resets the style, so that no way of ending the program leaves the terminal dim.
void print_aside(std::string_view text) {
  if (output_is_terminal()) return write_output("\x1b[2m" + without_controls(text) + "\x1b[22m");
  write_all(STDERR_FILENO, without_controls(text));
}

bool can_draw() {
  const char* terminal = std::getenv("TERM");
  return output_is_terminal() && terminal != nullptr && std::string_view(terminal) != "dumb";
}

// One write, which leaves the terminal's modes as they were.
void draw_below(const std::vector<Stretch>& stretches) {
  constexpr int kMostLines = 16;
  winsize size{};
  if (::ioctl(STDOUT_FILENO, TIOCGWINSZ, &size) != 0 || size.ws_row == 0 || size.ws_col == 0) size = {24, 80};
  std::vector<std::string> lines = wrap(stretches, size.ws_col);
  lines.resize(std::min<size_t>(lines.size(), std::clamp(size.ws_row - 1, 1, kMostLines)));
  // Scrolling would spoil the saved cursor, so that is done first.
  std::string bytes;
  for (size_t i = 0; i < lines.size(); ++i) bytes += "\033D";
  bytes += formatted("\033[{}A\0337\033[?7l", lines.size());
  for (const std::string& line : lines) bytes += "\033[E\033[J" + line;
  write_output(bytes + "\033[22m\033[?7h\0338");
}

void print_note(std::string_view text) {
  std::string line = without_controls(text);
  std::ranges::replace(line, '\n', ' ');
  write_all(STDERR_FILENO, line + '\n');
}

void print_error(std::string_view message) {
  print_note("error: " + std::string(message));
}

std::string table(const std::vector<std::vector<std::string>>& rows) {
  std::vector<size_t> widths;
  for (const auto& row : rows) {
    widths.resize(std::max(widths.size(), row.size()));
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) text += row[i] + std::string(widths[i] - row[i].size() + 2, ' ');
    text.erase(text.find_last_not_of(' ') + 1);
    text += '\n';
  }
  return text;
}

std::string readable_bytes(int64_t bytes) {
  const auto value = static_cast<double>(bytes);
  if (value >= 1e9) return formatted("{:.2f} GB", value / 1e9);
  if (value >= 1e6) return formatted("{:.1f} MB", value / 1e6);
  if (value >= 1e3) return formatted("{:.1f} kB", value / 1e3);
  return formatted("{} B", bytes);
}

}  // namespace scoria::cli
