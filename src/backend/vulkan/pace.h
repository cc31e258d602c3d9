// Sizes passes to stay far below the driver's watchdog.
#pragma once

#include <array>

#include "backend/vulkan/pass_data.h"

namespace scoria::vulkan {

// Multiply-adds.
struct Work {
  double products = 0;
  double attention = 0;

  // This and `times` the other.
  Work plus(const Work& other, int times = 1) const {
    return {products + times * other.products, attention + times * other.attention};
  }
};

// What a graph multiplies for one row.
struct WorkModel {
  explicit WorkModel(const graph::Graph& graph);

  double per_row = 0;
  ByKind<double> per_key;
  double per_output = 0;
};

// Starts from the rate of a slow device, and learns. How attention's speed compares with that of the products
// depends on the device and the model, and short prompts say little about it. So a pass must fit the time
// both if they are equally fast and if attention is far slower, each by a rate of its own.
class Pace {
 public:
  Pace(double seconds, double first_rate) : seconds_(seconds), rates_{first_rate, first_rate} {}

  // How many submissions the work is expected to fill.
  double submissions(const Work& work) const;
  void observe(const Work& work, double seconds);

 private:
  static constexpr std::array kAttentionCosts = {1.0, 8.0};

  double seconds_;
  std::array<double, kAttentionCosts.size()> rates_;  // weighted multiply-adds a second
};

}  // namespace scoria::vulkan
