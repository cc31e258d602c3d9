#include "server/metrics/prometheus.h"

#include <algorithm>

#include "base/error.h"

namespace scoria::server {

void Histogram::observe(double seconds) {
  ++counts_[std::ranges::lower_bound(kBounds, seconds) - kBounds.begin()];
  sum_ += seconds;
}

std::string label(std::string_view name, std::string_view value) {
  std::string text = std::string(name) + "=\"";
  for (const char c : value) {
    if (c == '"' || c == '\\' || c == '\n') text += '\\';
    text += c == '\n' ? 'n' : c;
  }
  return text + '"';
}

void MetricsPage::begin(std::string_view name, std::string_view type, std::string_view help) {
  name_ = name;
  text_ += formatted("# HELP {0} {1}\n# TYPE {0} {2}\n", name, help, type);
}

void MetricsPage::add(std::string_view suffix, std::string_view labels, double value) {
  text_ += labels.empty() ? formatted("{}{} {}\n", name_, suffix, value)
                          : formatted("{}{}{{{}}} {}\n", name_, suffix, labels, value);
}

void MetricsPage::add(std::string_view labels, const Histogram& histogram) {
  double count = 0;
  for (size_t i = 0; i < histogram.counts_.size(); ++i) {
    count += static_cast<double>(histogram.counts_[i]);
    const std::string bound = i < Histogram::kBounds.size() ? formatted("{}", Histogram::kBounds[i]) : "+Inf";
    add("_bucket", formatted("{}{}{}", labels, labels.empty() ? "" : ",", label("le", bound)), count);
  }
  add("_sum", labels, histogram.sum_);
  add("_count", labels, count);
}

}  // namespace scoria::server
