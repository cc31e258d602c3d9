#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "hub/hub.h"

namespace scoria::cli {

// Shows downloads on standard error: a bar on a terminal, and otherwise a line now and then.
class DownloadMeter {
 public:
  DownloadMeter();
  ~DownloadMeter();
  DownloadMeter(const DownloadMeter&) = delete;
  DownloadMeter& operator=(const DownloadMeter&) = delete;

  void show(const hub::Progress& progress);

 private:
  using Clock = std::chrono::steady_clock;

  void erase_bar();

  bool on_terminal_;
  bool bar_is_drawn_ = false;
  std::string file_;
  int64_t received_at_start_ = 0;
  Clock::time_point started_;
  Clock::time_point shown_;
};

}  // namespace scoria::cli
