#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdio>
#include <filesystem>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>

#include "scoria/event.h"
#include "scoria/status.h"

namespace scoria::server {

// A file of Chrome trace events, which Perfetto opens even while it grows. Each model is a process in it.
// Any thread may record; a thread of its own does the writing.
class Trace {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;

  explicit Trace(const std::filesystem::path& path);
  ~Trace();
  Trace(const Trace&) = delete;
  Trace& operator=(const Trace&) = delete;

  void name_model(int model, std::string_view name);
  void record_load(int model, TimePoint start, TimePoint end);
  void record_step(int model, const StepRecord& step);
  void record_request(int model, TimePoint submitted, const Outcome& outcome, std::string_view ending);

 private:
  double microseconds(TimePoint time) const;
  void append(const std::string& event);
  void write_until_closed();

  const TimePoint origin_ = std::chrono::steady_clock::now();
  std::FILE* file_;
  std::mutex mutex_;
  std::condition_variable closing_;
  std::string unwritten_ = "[";
  int64_t events_ = 0;
  int64_t requests_ = 0;
  bool is_closing_ = false;
  std::thread thread_;
};

}  // namespace scoria::server
