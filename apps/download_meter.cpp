#include "apps/download_meter.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>

#include "apps/output.h"
#include "base/error.h"
#include "base/system.h"

namespace scoria::cli {
namespace {

constexpr std::chrono::milliseconds kBarInterval{100};
constexpr std::chrono::milliseconds kLineInterval{10'000};
constexpr int64_t kSmallFileBytes = 1'000'000;  // these come and go without a line of their own
constexpr int kWidestBar = 30;

int terminal_columns() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

std::string describe(const hub::Progress& progress, double bytes_per_second) {
  std::string text = formatted("{:3}%  {} of {}", 100 * progress.received / progress.size,
                               readable_bytes(progress.received), readable_bytes(progress.size));
  if (bytes_per_second >= 1) {
    const auto left = static_cast<int64_t>((progress.size - progress.received) / bytes_per_second);
    text += formatted(", {}/s, {}:{:02} left", readable_bytes(static_cast<int64_t>(bytes_per_second)),
                      left / 60, left % 60);
  }
  return text;
}

// A line that wrapped could not be redrawn, so the bar shrinks and then the name is cut.
std::string bar_line(const hub::Progress& progress, const std::string& figures) {
  const int columns = terminal_columns() - 1;
  const int room = columns - static_cast<int>(figures.size()) - 4;
  const int width = std::clamp(room - static_cast<int>(progress.file.size()), 10, kWidestBar);
  const int64_t filled = width * progress.received / progress.size;
  return formatted("{} [{}{}] {}", progress.file.substr(0, std::max(room - width, 0)),
                   std::string(filled, '#'), std::string(width - filled, '.'), figures)
      .substr(0, columns);
}

}  // namespace

DownloadMeter::DownloadMeter()
    : on_terminal_(::isatty(STDERR_FILENO) != 0 && environment_variable("TERM") != "dumb") {}

DownloadMeter::~DownloadMeter() {
  erase_bar();
}

void DownloadMeter::show(const hub::Progress& progress) {
  if (progress.waiting) {
    erase_bar();
    print_note(formatted("Waiting for another process that is downloading {}", progress.file));
    return;
  }
  if (progress.size < kSmallFileBytes) return;

  const Clock::time_point now = Clock::now();
  const bool is_new = progress.file != file_ || progress.received < received_at_start_;
  if (is_new) {
    file_ = progress.file;
    received_at_start_ = progress.received;
    started_ = now;
  }
  if (progress.received == progress.size) {
    erase_bar();
    print_note(formatted("Downloaded {} ({})", file_, readable_bytes(progress.size)));
    return;
  }
  if (!is_new && now - shown_ < (on_terminal_ ? kBarInterval : kLineInterval)) return;
  shown_ = now;

  const double seconds = std::chrono::duration<double>(now - started_).count();
  const std::string figures =
      describe(progress, is_new ? 0 : (progress.received - received_at_start_) / seconds);
  if (on_terminal_) {
    std::fprintf(stderr, "\r%s\x1b[K", bar_line(progress, figures).c_str());
    bar_is_drawn_ = true;
  } else {
    print_note(formatted("Downloading {} {}", file_, figures));
  }
}

void DownloadMeter::erase_bar() {
  if (bar_is_drawn_) std::fputs("\r\x1b[K", stderr);
  bar_is_drawn_ = false;
}

}  // namespace scoria::cli
