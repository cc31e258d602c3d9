#include "backend/reference/segment_run.h"

#include <algorithm>

#include "backend/drafts.h"
#include "backend/segment_rows.h"
#include "base/error.h"

namespace scoria::reference {
namespace {

using graph::Value;

class SegmentRun {
 public:
  SegmentRun(const graph::Graph& graph, const Segment& segment, int32_t last_sampled, Memory& memory)
      : graph_(graph), segment_(segment), last_sampled_(last_sampled), memory_(memory) {}

  std::vector<Row> logits() {
    const bool is_fresh = segment_.state_before == kNoState || graph_.recurrent_states.empty();
    state_ = is_fresh ? zero_state(graph_) : memory_.states[segment_.state_before];
    invariant(state_.size() == graph_.recurrent_states.size(), "the state was written");
    for (const graph::Operation& operation : graph_.operations) {
      for (const Value input : inputs_of(operation)) cut_slice(input);
      values_[output_of(operation)] = std::visit([this](const auto& op) { return run(op); }, operation);
    }
    if (!state_.empty()) memory_.states[segment_.state_after] = std::move(state_);
    if (!segment_.features.empty()) write_features();
    cut_slice(graph_.logits);
    return values_[graph_.logits];
  }

 private:
  void write_features() {
    for (const Value feature : graph_.features) cut_slice(feature);
    float* out = segment_.features.data();
    for (size_t i = 0; i < segment_.tokens.size(); ++i) {
      for (const Value feature : graph_.features) out = std::ranges::copy(values_[feature][i], out).out;
    }
  }

  Row given_row(int index, size_t width) const {
    const std::span<const float> row = segment_.inputs.subspan(index * width, width);
    return {row.begin(), row.end()};
  }

  void cut_slice(Value value) {
    const graph::ValueInfo& slice = graph_[value];
    if (!slice.parent) return;
    const auto& whole = values_[*slice.parent];
    values_[value] = each_row(whole.size(), [&](int i) {
      return Row(whole[i].begin() + slice.column, whole[i].begin() + slice.column + slice.width);
    });
  }

  template <typename Compute>
  static std::vector<Row> each_row(size_t count, const Compute& compute) {
    std::vector<Row> rows(count);
    for (size_t i = 0; i < count; ++i) rows[i] = compute(static_cast<int>(i));
    return rows;
  }

  template <typename Compute>
  std::vector<Row> each_row_with_state(int layer, const Compute& compute) {
    Row state = state_[layer];
    return each_row(segment_.tokens.size(), [&](int i) {
      Row result = compute(i, state);
      if (i + 1 == firm_rows(segment_)) state_[layer] = state;
      return result;
    });
  }

  std::vector<Row> run(const graph::Embed& op) {
    return each_row(segment_.tokens.size(), [&](int i) {
      const int32_t token = segment_.tokens[i];
      if (token == kGivenRow && op.takes_inputs) return given_row(i, op.table->columns);
      return embed(*op.table, token == kLastSampled ? last_sampled_ : std::max(token, 0), op.scale);
    });
  }

  std::vector<Row> run(const graph::Input& op) {
    return each_row(segment_.tokens.size(), [&](int i) { return given_row(i, graph_[op.output].width); });
  }

  std::vector<Row> run(const graph::LayerNorm& op) {
    const auto& input = values_[op.input];
    return each_row(input.size(), [&](int i) { return layer_norm(input[i], op.norm, *op.bias); });
  }

  std::vector<Row> run(const graph::Activate& op) {
    const auto& input = values_[op.input];
    return each_row(input.size(), [&](int i) { return activate(input[i], op.activation); });
  }

  std::vector<Row> run(const graph::Clamp& op) {
    const auto& input = values_[op.input];
    return each_row(input.size(), [&](int i) { return clamp(input[i], op.low, op.high); });
  }

  std::vector<Row> run(const graph::Softmax& op) {
    const auto& input = values_[op.input];
    return each_row(input.size(), [&](int i) { return softmax(input[i], segment_.denoising.temperature); });
  }

  std::vector<Row> run(const graph::Draw& op) {
    const auto& input = values_[op.input];
    return each_row(input.size(),
                    [&](int i) { return draw(input[i], segment_.denoising, segment_.start + i); });
  }

  std::vector<Row> run(const graph::RmsNorm& op) {
    invariant(!op.gate && !op.residual, "the graph is unfused");
    const auto& input = values_[op.input];
    return each_row(input.size(), [&](int i) { return rms_norm(input[i], op.norm); });
  }

  std::vector<Row> run(const graph::Rope& op) {
    const auto& input = values_[op.input];
    return each_row(input.size(), [&](int i) {
      return rope(input[i], op.rotation, op.head_size, rotary_position(segment_, i));
    });
  }

  std::vector<Row> run(const graph::Linear& op) {
    invariant(!op.input_norm && !op.gate && !op.residual, "the graph is unfused");
    return linear(values_[op.input], *op.weight, op.bias.get());
  }

  std::vector<Row> run(const graph::Attention& op) {
    invariant(!op.query_norm && !op.key_norm && !op.value_norm && !op.rotation, "the graph is unfused");
    const graph::KvState& state = graph_.states[op.state];
    for (int i = 0; i < segment_.tokens.size() && op.key; ++i) {
      entry(op.state, segment_.start + i) =
          as_stored({.key = values_[*op.key][i], .value = values_[*op.value][i]}, state);
    }
    const VisibleKeys keys = VisibleKeys::of(segment_, state.window);
    return each_row(segment_.tokens.size(), [&](int i) {
      std::vector<const KvEntry*> visible;
      for (int p = keys.begin(segment_.start + i); p < keys.end(segment_.start + i); ++p) {
        visible.push_back(&entry(op.state, p));
        invariant(!visible.back()->key.empty(), "earlier positions were written");
      }
      return attention(values_[op.query][i], visible, state, op.scale, op.sinks.get());
    });
  }

  std::vector<Row> run(const graph::Convolution& op) {
    const auto& input = values_[op.input];
    return each_row_with_state(op.state, [&](int i, Row& state) { return convolution(input[i], op, state); });
  }

  std::vector<Row> run(const graph::GatedDelta& op) {
    const auto& input = values_[op.input];
    return each_row_with_state(op.state, [&](int i, Row& state) {
      return gated_delta(input[i], values_[op.decay][i], values_[op.strength][i], op, state);
    });
  }

  std::vector<Row> run(const graph::Route& op) {
    const auto& scores = values_[op.scores];
    return each_row(scores.size(), [&](int i) { return route(scores[i], op.routing); });
  }

  std::vector<Row> run(const graph::Experts& op) {
    invariant(!op.input_norm && !op.residual, "the graph is unfused");
    const auto& input = values_[op.input];
    return each_row(input.size(), [&](int i) { return experts(input[i], values_[op.routes][i], op); });
  }

  std::vector<Row> run(const graph::SoftCap& op) {
    const auto& input = values_[op.input];
    return each_row(input.size(), [&](int i) { return soft_cap(input[i], op.cap); });
  }

  std::vector<Row> run(const graph::GatedActivation& op) {
    const auto& input = values_[op.input];
    return each_row(input.size(),
                    [&](int i) { return gated_activation(values_[op.gate][i], input[i], op.activation); });
  }

  std::vector<Row> run(const graph::Add& op) {
    const auto& left = values_[op.left];
    return each_row(left.size(), [&](int i) { return add(left[i], values_[op.right][i], op.scale); });
  }

  std::vector<Row> run(const graph::SelectOutputs& op) {
    const auto& input = values_[op.input];
    return {input.end() - segment_.outputs, input.end()};
  }

  KvEntry& entry(int state, int position) {
    const int index = position / kPageTokens;
    Page& page = graph_.states[state].window == 0 ? memory_.pages[segment_.pages[index]]
                                                  : memory_.window_pages[segment_.window_pages[index]];
    page.resize(graph_.states.size());
    return page[state][position % kPageTokens];
  }

  const graph::Graph& graph_;
  const Segment& segment_;
  int32_t last_sampled_;
  Memory& memory_;
  std::vector<Row> state_;  // by layer
  std::map<Value, std::vector<Row>> values_;
};

}  // namespace

std::vector<Row> zero_state(const graph::Graph& graph) {
  std::vector<Row> layers;
  layers.reserve(graph.recurrent_states.size());
  for (const graph::RecurrentState& layer : graph.recurrent_states) layers.emplace_back(layer.size);
  return layers;
}

std::vector<Row> run_segment(const graph::Graph& graph, const Segment& segment, int32_t last_sampled,
                             Memory& memory) {
  return SegmentRun(graph, segment, last_sampled, memory).logits();
}

}  // namespace scoria::reference
