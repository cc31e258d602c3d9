#include "backend/vulkan/pace.h"

#include <algorithm>

namespace scoria::vulkan {

WorkModel::WorkModel(const graph::Graph& graph) {
  for (const graph::Operation& operation : graph.operations) {
    if (const auto* linear = std::get_if<graph::Linear>(&operation)) {
      (graph[linear->output].rows == graph::Rows::tokens ? per_row : per_output) +=
          static_cast<double>(linear->weight->rows * linear->weight->columns * (linear->gate ? 2 : 1));
    } else if (const auto* attention = std::get_if<graph::Attention>(&operation)) {
      per_key[kind_of(graph.states[attention->state])] += 2.0 * graph[attention->query].width;
    } else if (const auto* experts = std::get_if<graph::Experts>(&operation)) {
      const int chosen = graph[experts->routes].width / 2;
      per_row += 3.0 * experts->hidden_width() * graph[experts->input].width * chosen;
    }
  }
}

double Pace::submissions(const Work& work) const {
  double longest = 0;
  for (size_t i = 0; i < rates_.size(); ++i)
    longest = std::max(longest, (work.products + kAttentionCosts[i] * work.attention) / rates_[i]);
  return longest / seconds_;
}

// A short pass may be slow for being small, which says nothing about a full one.
void Pace::observe(const Work& work, double seconds) {
  if (work.products + work.attention <= 0 || seconds <= 0) return;
  for (size_t i = 0; i < rates_.size(); ++i) {
    const double rate = (work.products + kAttentionCosts[i] * work.attention) / seconds;
    rates_[i] = seconds > seconds_ ? rate : std::max(rates_[i], rate);
  }
}

}  // namespace scoria::vulkan
