// What images need: given rows, features, positions on three axes, rows that see ahead, and a whole tower.
#include <algorithm>
#include <cmath>

#include "backend/conformance/allocation_count.h"
#include "backend/conformance/conformance.h"
#include "backend/conformance/layer.h"
#include "backend/reference/reference_backend.h"
#include "support/residue.h"

namespace scoria::testing {
namespace {

using graph::Activation;
using graph::Value;

constexpr int kWidth = 107;

// Two sequences whose rows lie at different offsets in each step, in both roles.
Script two_sequences() {
  return {
      .sequences = make_sequences({42, 23}, Layer::kInputs),
      .steps = side_by_side({prompt_then_generate(0, 39, 42, 39), prompt_then_generate(1, 18, 23, 7, 2)})};
}

graph::Rotation rotation_on_axes(int pairs, int axis_count) {
  std::vector<uint8_t> axes(pairs);
  for (int i = 0; i < pairs; ++i) axes[i] = (i + 1) % axis_count;
  return {.frequencies = rotation(pairs).frequencies,
          .axes = std::make_shared<const std::vector<uint8_t>>(std::move(axes))};
}

void lay_on_grid(Sequence& sequence, int first, int columns) {
  for (int i = 0; i < sequence.tokens.size(); ++i)
    sequence.positions.push_back({first + i % 3, first + i / columns, first + i % columns});
}

Value attend(Layer& layer, const graph::Rotation& turn, int window, bool sinks = false) {
  const Value query = layer.builder.rope(layer.input(128), turn, 32);
  const Value key = layer.builder.rope(layer.input(64), turn, 32);
  return layer.builder.attention(query, key, layer.input(64), 32, 0.35F, window,
                                 sinks ? layer.weights.vector(4, 0, 8) : nullptr);
}

// The mean of some rows is thirty times their deviation, which a sum of plain squares cannot resolve.
TEST_P(Images, LayerNorms) {
  for (const int width : sweep<int>({kWidth, 1152}, {1, 32, 4608})) {
    Layer layer;
    const auto table = layer.weights.table(Layer::kInputs, width);
    for (int c = 0; c < width; ++c) table->set(1, c, layer.weights.uniform(28, 32));
    const Value x = layer.builder.embed(table);
    const graph::Norm norm = layer.weights.norm(width);
    const Value normed = layer.builder.layer_norm(x, norm, layer.weights.bias(width));
    EXPECT_TRUE(matches_reference(layer.finish(normed), two_roles(), 10 * GetParam().tolerances.elementwise))
        << width;
  }
}

TEST_P(Images, ActivationsAndClamps) {
  using enum Activation;
  for (const Activation activation : sweep<Activation>({exact_gelu, gelu}, {silu, sigmoid, identity})) {
    Layer layer;
    const auto table = layer.weights.table(Layer::kInputs, kWidth, kF32, 1.5F);
    for (int c = 0; c < kWidth; ++c) table->set(0, c, layer.weights.uniform(-1e5F, 1e5F));
    const Value x = layer.builder.embed(table);
    const Value active = layer.builder.activate(x, activation);
    EXPECT_TRUE(matches_reference(layer.finish_with_features({active, layer.builder.clamp(x, -0.75F, 2)}),
                                  two_roles(), GetParam().tolerances.elementwise))
        << static_cast<int>(activation);
  }
}

TEST_P(Images, ExactGeluAsAGate) {
  Layer alone;
  const Value gate = alone.input(kWidth, 1.5F);
  const Value gated = alone.builder.gated_activation(gate, alone.input(kWidth), Activation::exact_gelu);
  EXPECT_TRUE(matches_reference(alone.finish(gated), two_roles(), GetParam().tolerances.elementwise));

  Layer fused;
  const Value x = fused.input(128);
  const Value product = fused.project(x, 96, kBf16);
  const Value hidden =
      fused.builder.gated_activation(product, fused.project(x, 96, kBf16), Activation::exact_gelu);
  EXPECT_TRUE(matches_reference(fused.finish(hidden), two_roles(), tolerance(kBf16)));
}

// One table takes them unscaled, and the other reads token 0. The second sequence has none, and no inputs.
TEST_P(Images, GivenRows) {
  for (const bool host_takes_them : sweep<bool>({false}, {true})) {
    Layer layer;
    const Value taken =
        layer.builder.embed(layer.weights.table(Layer::kInputs, 192, kAffine4), 3.5F, host_takes_them, true);
    const Value other =
        layer.builder.embed(layer.weights.table(Layer::kInputs, 192, kAffine4), 2, !host_takes_them);
    const graph::Graph graph = layer.finish(layer.builder.add(taken, other));
    Script script = with_memory_for(graph, two_sequences());
    for (const int position : {0, 5, 6, 7, 33, 38, 40}) script.sequences[0].tokens[position] = kGivenRow;
    script.sequences[1].inputs.clear();
    std::ranges::reverse(script.steps[0]);
    EXPECT_TRUE(is_close(play(*backend->compile(graph, capacity_for(script)), script),
                         play(*reference::open_backend(), graph, script), GetParam().tolerances.elementwise));
  }
}

// Fusion and the memory plan must keep an input, a part of a joined product, a slice and a norm.
graph::Graph many_features() {
  Layer layer;
  const Value x = layer.builder.input(kWidth);
  const Value wide = layer.input(128);
  const Value normed = layer.norm(wide);
  const Value first = layer.project(normed, 45, kBf16);
  const Value sum = layer.builder.add(layer.project(normed, kWidth, kBf16), x);
  const Value second = layer.project(normed, 32, kBf16);
  for (const Value feature : {second, x, layer.builder.slice(wide, 32, 64), first, normed})
    layer.builder.add_feature(feature);
  return layer.finish(layer.norm(sum));
}

TEST_P(Images, FeaturesSideBySide) {
  EXPECT_TRUE(matches_reference(many_features(), two_sequences(), tolerance(kBf16)));
}

TEST_P(Images, InputsAndFeaturesOfTwoStepsInFlight) {
  const graph::Graph graph = many_features();
  const Script script = with_memory_for(graph, two_sequences());
  const auto program = backend->compile(graph, capacity_for(script));
  const Transcript expected = play(*program, script);
  const auto segment = [&](int i, Role role, int start, int count, std::span<float> features) {
    const Sequence& sequence = script.sequences[i];
    return Segment{.slot = i,
                   .role = role,
                   .start = start,
                   .tokens = std::span(sequence.tokens).subspan(start, count),
                   .pages = sequence.pages,
                   .inputs = std::span(sequence.inputs).subspan(start * kWidth, count * kWidth),
                   .features = features};
  };
  std::vector<float> early(9 * script.feature_width);
  std::vector<float> late(script.feature_width);
  const Segment first[] = {segment(1, Role::prompt, 0, 5, {}), segment(0, Role::prompt, 0, 9, early)};
  const Segment second[] = {segment(0, Role::generated, 39, 1, {}), segment(1, Role::generated, 20, 1, late)};
  const auto run = [&] {
    program->submit(first);
    program->submit(second);
    program->wait();
    program->wait();
  };
  run();
  EXPECT_TRUE(std::ranges::equal(std::span(early).last(script.feature_width), expected.at({0, 8}).features));
  EXPECT_EQ(late, expected.at({1, 20}).features);
  const int64_t before = allocation_count();
  run();
  EXPECT_EQ(allocation_count(), before);
}

// The second layer has the same frequencies and no axes.
TEST_P(Images, PositionsOnThreeAxesAndShifted) {
  Layer layer;
  const Value mixed = attend(layer, rotation_on_axes(16, 3), 0);
  const graph::Graph graph = layer.finish(layer.builder.add(mixed, attend(layer, rotation(16), 0)));
  Script script = two_sequences();
  lay_on_grid(script.sequences[0], 11, 7);
  script.sequences[1].position_shift = 13;
  const auto play_on = [&](Backend& device) {
    const auto program = device.compile(graph, capacity_for(script));
    play(*program, script);
    // A shift shows only against keys that had another.
    Script later = script;
    later.steps = {{{0, Role::generated, 41, 1}, {1, Role::prompt, 14, 4}}, {{1, Role::generated, 18, 2}}};
    later.sequences[0].positions.clear();
    later.sequences[0].position_shift = -22;
    later.sequences[1].position_shift = -9;
    Transcript rows = play(*program, later);
    rows.merge(play(*program, script));
    return rows;
  };
  EXPECT_TRUE(
      is_close(play_on(*backend), play_on(*reference::open_backend()), GetParam().tolerances.attention));
}

// The segments that see ahead start inside pages, cross a split, and are longer and shorter than the window.
Script text_around_images(Sight sight) {
  return {.sequences = make_sequences({330, 61}, Layer::kInputs),
          .steps = {{{0, Role::prompt, 0, 141}, seeing(sight, 1, 0, 50)},
                    {{1, Role::prompt, 50, 7}, seeing(sight, 0, 141, 170)},
                    {{0, Role::generated, 311, 1}, seeing(sight, 1, 57, 2)},
                    {seeing(sight, 0, 312, 17), {1, Role::generated, 59, 2}},
                    {{0, Role::generated, 329, 1}}}};
}

graph::Graph windowed_and_full(int window) {
  Layer layer;
  const Value windowed = attend(layer, rotation(16), window, true);
  return layer.finish_with_features({windowed, attend(layer, rotation(16), 0)});
}

TEST_P(Images, RowsThatSeeAhead) {
  for (const int window : sweep<int>({40}, {1, 7, 200})) {
    for (const Sight sight : {Sight::ahead_in_windows, Sight::whole}) {
      const graph::Graph graph = windowed_and_full(window);
      const Script script = text_around_images(sight);
      const Transcript found = play(*backend, graph, script);
      EXPECT_TRUE(
          is_close(found, play(*reference::open_backend(), graph, script), GetParam().tolerances.attention))
          << "window " << window << ", sight " << static_cast<int>(sight);
      EXPECT_TRUE(is_identical(play(*open(16), graph, one_at_a_time(script)), found));
    }
  }
}

// Says by itself, without the reference, which keys a row sees: with equal scores it returns their mean.
TEST_P(Images, SightsReachExactlyTheirKeys) {
  constexpr int kStart = 20;
  constexpr int kEnd = 37;
  constexpr int kWindow = 7;
  Layer layer;
  const Value zeros = layer.input(32, 0);
  const Value value = layer.builder.input(32);
  const Value windowed = layer.builder.attention(zeros, zeros, value, 32, 1, kWindow);
  const graph::Graph graph =
      layer.finish_with_features({windowed, layer.builder.attention(zeros, zeros, value, 32, 1)});
  for (const Sight sight : {Sight::causal, Sight::ahead_in_windows, Sight::whole}) {
    Script script{.sequences = make_sequences({kEnd}, Layer::kInputs),
                  .steps = {{{0, Role::prompt, 0, kStart}}, {seeing(sight, 0, kStart, kEnd - kStart)}}};
    for (int i = 0; i < kEnd * 32; ++i) script.sequences[0].inputs.push_back(std::floor(i / 32.0F));
    const Transcript rows = play(*backend, graph, script);
    for (int position = kStart; position < kEnd; ++position) {
      const int oldest = (sight == Sight::whole ? kStart : position) - kWindow + 1;
      const std::vector<float>& means = rows.at({0, position}).features;
      EXPECT_NEAR(2 * means[0], oldest + (sight == Sight::causal ? position : kEnd - 1), 0.1) << position;
      EXPECT_NEAR(2 * means[32], sight == Sight::whole ? kEnd - 1 : position, 0.1) << position;
    }
  }
}

// Its two layers write one state in turn.
graph::Graph small_tower() {
  constexpr int kHeadSize = 96;
  constexpr int kTowerWidth = 2 * kHeadSize;
  Layer layer;
  graph::Builder& builder = layer.builder;
  const int state = builder.declare_state({.heads = 2, .head_size = kHeadSize});
  const graph::Rotation turn = rotation_on_axes(36, 2);
  const auto project = [&](Value x, int rows) { return layer.project(x, rows, kBf16, true); };
  const auto normed = [&](Value x) {
    const graph::Norm norm = layer.weights.norm(kTowerWidth);
    return builder.layer_norm(x, norm, layer.weights.bias(kTowerWidth));
  };
  Value x = project(builder.input(kTowerWidth), kTowerWidth);
  for (int i = 0; i < 2; ++i) {
    const Value input = normed(x);
    const Value query = builder.rope(project(input, kTowerWidth), turn, kHeadSize);
    const Value key = builder.rope(project(input, kTowerWidth), turn, kHeadSize);
    const Value mixed = builder.attention_on(state, query, key, project(input, kTowerWidth), 0.15F);
    x = builder.add(x, project(builder.clamp(mixed, -1, 1), kTowerWidth));
    const Value hidden = builder.activate(project(normed(x), kTowerWidth), Activation::exact_gelu);
    x = builder.add(x, project(hidden, kTowerWidth));
  }
  return layer.finish_with_features({x});
}

Script pictures(const graph::Graph& tower, const std::vector<int>& patches) {
  Script script{.sequences = make_sequences(patches, 1), .steps = {{}}};
  for (Sequence& sequence : script.sequences) {
    std::ranges::fill(sequence.tokens, kGivenRow);
    lay_on_grid(sequence, 0, 5);
    script.steps[0].push_back(seeing(Sight::whole, sequence.slot, 0, patches[sequence.slot]));
  }
  return with_memory_for(tower, script);
}

TEST_P(Images, ATowerAloneAndBatched) {
  const graph::Graph graph = small_tower();
  const Script script = pictures(graph, {35, 275, 1});
  const auto program = backend->compile(graph, capacity_for(script));
  const Transcript found = play(*program, script);
  EXPECT_TRUE(is_close(found, play(*reference::open_backend(), graph, script),
                       std::max(2 * tolerance(kBf16), GetParam().tolerances.attention)));
  EXPECT_TRUE(is_identical(play(*program, one_at_a_time(script)), found));
}

TEST_P(Images, InputsPositionsAndFeaturesLeaveNoResidue) {
  const graph::Graph graph = small_tower();
  const Script script = pictures(graph, {35, 10});
  const auto program = backend->compile(graph, capacity_for(script));
  const Transcript expected = play(*program, script);
  for (const Sequence& sequence : script.sequences) program->wipe({.pages = sequence.pages});
  EXPECT_FALSE(residue_of(*program).empty());
  program->wipe_scratch();
  EXPECT_EQ(residue_of(*program).size(), 0);
  EXPECT_TRUE(is_identical(play(*program, script), expected));
}

}  // namespace
}  // namespace scoria::testing
