// Prometheus's text format.
#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <string>
#include <string_view>

namespace scoria::server {

// Of durations in seconds. Any thread may add to it or read it.
class Histogram {
 public:
  static constexpr std::array kBounds = {0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1,   0.2,   0.5,
                                         1.0,   2.0,   5.0,   10.0, 20.0, 50.0, 100.0, 200.0, 500.0};

  void observe(double seconds);

 private:
  friend class MetricsPage;

  std::array<std::atomic<int64_t>, kBounds.size() + 1> counts_{};
  std::atomic<double> sum_ = 0;
};

// name="value", escaped.
std::string label(std::string_view name, std::string_view value);

class MetricsPage {
 public:
  // `type` is "counter", "gauge" or "histogram". The samples that follow belong to this metric.
  void begin(std::string_view name, std::string_view type, std::string_view help);
  // `labels` are joined by commas, and may be empty.
  void add(std::string_view labels, double value) { add("", labels, value); }
  void add(std::string_view labels, const Histogram& histogram);

  const std::string& text() const { return text_; }

 private:
  void add(std::string_view suffix, std::string_view labels, double value);

  std::string name_;
  std::string text_;
};

}  // namespace scoria::server
