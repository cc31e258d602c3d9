// Programs that work on another's pages and matrices.
#include <algorithm>
#include <atomic>
#include <numeric>

#include "backend/conformance/conformance.h"
#include "backend/conformance/layer.h"
#include "backend/reference/reference_backend.h"
#include "support/residue.h"

namespace scoria::testing {
namespace {

using graph::Value;

constexpr int kWindow = 40;
constexpr Capacity kCapacity{
    .rows = 330, .sequences = 2, .outputs = 330, .context = 320, .pages = 14, .window_pages = 14};

// Less of all that an attached program has for itself.
constexpr Capacity kSmaller{
    .rows = 90, .sequences = 2, .outputs = 90, .context = 320, .pages = 14, .window_pages = 14};

enum State : uint8_t { kWindowed, kSpare, kFull };  // the parent never uses the second

Layer with_three_states() {
  const graph::KvState full{.heads = 2, .head_size = 32};
  return {.builder = graph::Builder({{.heads = 2, .head_size = 32, .window = kWindow}, full, full})};
}

Value attend(Layer& layer, State state, bool writes) {
  const Value query = layer.builder.rope(layer.input(128), rotation(16), 32);
  if (!writes) return layer.builder.attention_on(state, query, {}, {}, 0.35F);
  const Value key = layer.builder.rope(layer.input(64), rotation(16), 32);
  return layer.builder.attention_on(state, query, key, layer.input(64), 0.35F);
}

// `seed` makes its tables unlike those of other such graphs.
graph::Graph two_layers(State first, State second, bool writes_first, bool writes_second, int seed) {
  Layer layer = with_three_states();
  layer.weights.bias(seed);
  const Value mixed = attend(layer, first, writes_first);
  const Value sum = layer.builder.add(mixed, attend(layer, second, writes_second));
  layer.builder.add_feature(sum);
  return layer.finish(sum);
}

graph::Graph parent_graph() {
  return two_layers(kWindowed, kFull, true, true, 0);
}

// Steps for the parent, then for the attached program, then for the parent again.
struct Turns {
  std::vector<std::vector<Piece>> before, attached, after;
  int position_shift = 0;  // of the attached steps
};

class Pair {
 public:
  Pair(Backend& device, const graph::Graph& attached_graph)
      : parent(device.compile(parent_graph(), kCapacity)),
        attached(parent->attach(attached_graph, kSmaller)) {}

  // The rows of the attached program count as those of further sequences.
  Transcript play_in_turn(const Turns& turns) const {
    Script script{.sequences = make_sequences({310, 100}, Layer::kInputs), .feature_width = 128};
    for (Sequence& sequence : script.sequences)
      sequence.window_pages.assign(sequence.pages.rbegin(), sequence.pages.rend());
    script.window = kWindow;
    script.steps = turns.before;
    Transcript rows = play(*parent, script);

    Script theirs = script;
    theirs.steps = turns.attached;
    for (Sequence& sequence : theirs.sequences) sequence.position_shift = turns.position_shift;
    for (const auto& [id, row] : play(*attached, theirs)) rows[{id.sequence + 2, id.position}] = row;

    script.steps = turns.after;
    rows.merge(play(*parent, script));
    return rows;
  }

  std::unique_ptr<Program> parent;
  std::unique_ptr<Program> attached;
};

Turns around(std::vector<std::vector<Piece>> attached, int position_shift = 0) {
  return {.before = {{{0, Role::prompt, 0, 250, 1}, {1, Role::prompt, 0, 45, 1}}},
          .attached = std::move(attached),
          .after = {{{0, Role::prompt, 250, 20}, {1, Role::generated, 45, 1}}},
          .position_shift = position_shift};
}

// With the reference, and with itself however the attached steps are batched or if there are none.
void expect_agreement(Backend& device, const graph::Graph& graph, const Turns& turns, double tolerance) {
  const Pair pair(device, graph);
  const Transcript found = pair.play_in_turn(turns);
  EXPECT_TRUE(is_close(found, Pair(*reference::open_backend(), graph).play_in_turn(turns), tolerance));

  Turns apart = turns;
  apart.attached = one_at_a_time({.steps = turns.attached}).steps;
  EXPECT_TRUE(is_identical(pair.play_in_turn(apart), found));
  apart.attached.clear();
  EXPECT_TRUE(is_identical(pair.play_in_turn(apart), found)) << "the parent's rows changed";
}

// As an assistant does: its row stands at the last position written, and turns as the next one would.
TEST_P(Attached, ReadsTheParentsStates) {
  expect_agreement(
      *backend, two_layers(kWindowed, kFull, false, false, 1),
      around({{{1, Role::generated, 44, 1}, {0, Role::generated, 249, 1}}, {{0, Role::prompt, 230, 19}}}, 1),
      GetParam().tolerances.attention);
}

// As an MTP head does.
TEST_P(Attached, WritesAStateThatTheParentLeavesAlone) {
  expect_agreement(*backend, two_layers(kSpare, kFull, true, false, 1),
                   around({{{0, Role::prompt, 0, 45}, {1, Role::prompt, 0, 43}},
                           {{0, Role::prompt, 45, 30}, {1, Role::generated, 43, 2}}}),
                   GetParam().tolerances.attention);
}

// As a canvas does, twice over. The parent then writes the same positions.
TEST_P(Attached, WritesAheadOfTheParent) {
  const std::vector<Piece> step = {seeing(Sight::whole, 1, 45, 35), seeing(Sight::whole, 0, 250, 55)};
  expect_agreement(*backend, two_layers(kWindowed, kFull, true, true, 1), around({step, step}),
                   GetParam().tolerances.attention);
}

TEST_P(Attached, TheParentMovesAndWipesWhatBothWrote) {
  const graph::Graph graph = two_layers(kSpare, kFull, true, false, 1);
  const Pair source(*backend, graph);
  Turns turns = around({{{1, Role::prompt, 0, 44}}});
  source.play_in_turn(turns);
  std::vector<int32_t> all(kCapacity.pages);
  std::iota(all.begin(), all.end(), 0);
  const std::vector<int32_t> used = {10, 11};  // by the second sequence
  std::vector<std::byte> bytes(used.size() * backend->estimate(parent_graph(), kCapacity).page_bytes);
  source.parent->read({.pages = used}, bytes);

  const Pair target(*backend, graph);
  target.parent->write({.pages = used}, bytes);
  turns = {.attached = {{{1, Role::generated, 44, 1}}}};
  EXPECT_TRUE(is_identical(target.play_in_turn(turns), source.play_in_turn(turns)));

  source.parent->wipe({.pages = all, .window_pages = all});
  source.parent->wipe_scratch();
  EXPECT_FALSE(residue_of(*source.attached).empty());
  source.attached->wipe_scratch();
  EXPECT_EQ(residue_of(*source.parent).size(), 0);
  EXPECT_EQ(residue_of(*source.attached).size(), 0);
}

class CountedMatrix final : public Matrix {
 public:
  CountedMatrix(MatrixPtr source, std::atomic<int>& reads)
      : Matrix(source->name, source->rows, source->columns, source->format),
        source_(std::move(source)),
        reads_(reads) {}

  void read(int64_t first, int64_t count, RowBuffers out) const override {
    ++reads_;
    source_->read(first, count, out);
  }

 private:
  MatrixPtr source_;
  std::atomic<int>& reads_;
};

// A copy would have to read them again.
TEST_P(Attached, HoldsNoSecondCopyOfAMatrix) {
  std::atomic<int> reads = 0;
  std::atomic<int> pair_reads = 0;
  SeededWeights weights;
  const auto counted = [&](int rows, std::atomic<int>* counter = nullptr) {
    return std::make_shared<CountedMatrix>(weights.matrix(rows, 128, kBf16), counter ? *counter : reads);
  };
  const MatrixPtr table = counted(Layer::kInputs);
  const MatrixPtr joined[] = {counted(45), counted(128), counted(128)};
  const MatrixPtr gate = counted(128, &pair_reads);
  const MatrixPtr up = counted(128, &pair_reads);
  const graph::ExpertStack stacks[] = {{counted(2 * 128)}, {counted(2 * 128)}, {counted(2 * 128)}};
  const MatrixPtr ranks = weights.ranks(Layer::kInputs, 2, 1);

  // The other way uses parts of a joined matrix where fusion would fold them, and as siblings two matrices
  // that the parent keeps apart.
  const auto build = [&](bool same_way) {
    Layer layer;
    graph::Builder& builder = layer.builder;
    const Value x = builder.embed(table, 11);
    builder.add_feature(builder.linear(x, joined[0], weights.bias(45)));
    const Value source = same_way ? x : layer.norm(x);
    const Value last = builder.linear(source, joined[2]);
    const Value middle = builder.linear(source, joined[1], weights.bias(128));
    const Value y = same_way ? builder.soft_cap(last, 9) : layer.gated(last, middle);
    builder.add_feature(same_way ? middle : builder.slice(builder.linear(y, joined[1]), 32, 64));
    const Value opening = builder.linear(y, gate);
    const Value opened = builder.linear(y, up);
    if (!same_way) builder.add_feature(layer.project(y, 33, kBf16));
    const Value z = same_way ? layer.gated(opening, opened) : builder.add(opening, opened, 0.5F);
    const Value routes =
        builder.route(builder.embed(ranks), {.chosen = 1, .score = graph::Routing::Score::softmax});
    const Value mixed =
        builder.experts(z, routes, 2, stacks[0], stacks[1], stacks[2], graph::Activation::silu);
    const Value logits = builder.linear(builder.select_outputs(mixed), table);
    return std::move(builder).finish(logits);
  };
  const Capacity capacity = capacity_for(two_roles());
  const auto parent = backend->compile(build(true), capacity);
  for (const bool same_way : sweep<bool>({true}, {false})) {
    const graph::Graph graph = build(same_way);
    reads = pair_reads = 0;
    const Transcript found = play(*parent->attach(graph, capacity), with_memory_for(graph, two_roles()));
    EXPECT_EQ(reads, 0);
    EXPECT_TRUE(pair_reads == 0 || !same_way);  // a pair that is taken apart may be copied
    EXPECT_TRUE(is_close(found, play(*reference::open_backend(), graph, two_roles()), 4 * tolerance(kBf16)));
  }
}

}  // namespace
}  // namespace scoria::testing
