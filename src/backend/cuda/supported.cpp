#include "backend/cuda/supported.h"

#include "backend/cuda/kernels/arguments.h"
#include "base/error.h"

namespace scoria::cuda {
namespace {

static_assert(kPageKeys == kPageTokens && kMostTaps == graph::kMaxTaps &&
              kMostExperts == graph::kMaxExperts && kWarp >= graph::kMaxChosenExperts &&
              graph::kDrawWidth == 4);

constexpr int kMostGridRows = 65535;
constexpr int kMostDeltaKeySize = 256;

void require(std::string_view what, int64_t found, int step, int most) {
  if (found % step == 0 && found <= most) return;
  fail(ErrorKind::unsupported, "{} is {}; CUDA runs {}up to {}; use --device cpu", what, found,
       step == 1 ? "" : formatted("multiples of {} ", step), most);
}

struct Requirements {
  void operator()(const graph::RmsNorm& op) const {
    const int64_t span = std::ssize(*op.norm.weight);
    if (span != graph[op.input].width) require("a head norm's size", span, 4, graph[op.input].width);
  }

  void operator()(const graph::GatedDelta& op) const {
    require("the size of a gated delta key", op.heads.key_size, 4, kMostDeltaKeySize);
    require("the size of a gated delta value", op.heads.value_size, kDeltaRows, kMostHeadSize);
  }

  void operator()(const graph::Experts& op) const {
    for (const int width : {graph[op.input].width, op.hidden_width()})
      require("an expert's width", width, 1, kMostSharedColumns);
  }

  void operator()(const graph::Rope& /*op*/) const {
    fail(ErrorKind::unsupported, "CUDA runs rope only as part of attention; use --device cpu");
  }

  void operator()(const auto& /*op*/) const {}

  const graph::Graph& graph;
};

}  // namespace

void require_supported(const graph::Graph& graph, const Capacity& capacity) {
  require("the vocabulary's size", graph[graph.logits].width, 1, kMostSampleChunks * kSampleChunk);
  require("the number of rows in a step", capacity.rows, 1, kMostGridRows);
  for (const graph::KvState& state : graph.states)
    require("the head size", state.head_size, kChunk, kMostHeadSize);
  for (const graph::Operation& operation : graph.operations) std::visit(Requirements{graph}, operation);
}

}  // namespace scoria::cuda
