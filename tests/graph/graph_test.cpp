// The shapes that fusion and memory planning leave. The back ends' conformance tests check their values.
#include <gtest/gtest.h>

#include "backend/conformance/seeded_weights.h"
#include "graph/builder.h"
#include "graph/fusion.h"
#include "graph/memory_plan.h"
#include "graph/waves.h"
#include "support/errors.h"

namespace scoria::testing {
namespace {

using namespace graph;

std::string outline(const Graph& graph) {
  std::string names;
  for (const Operation& operation : graph.operations)
    names.append(names.empty() ? "" : " ").append(name_of(operation));
  return names;
}

class Fusion : public ::testing::Test {
 protected:
  Value project(Value input, int rows, WeightFormat format = kBf16) {
    return builder.linear(input, weights.matrix(rows, builder.width(input), format));
  }
  Graph fused(Value last) {
    const Value logits = builder.select_outputs(last);
    return fuse(std::move(builder).finish(logits));
  }
  std::string fused_outline(Value last) { return outline(fused(last)); }

  SeededWeights weights;
  Builder builder;
  Value x = builder.embed(weights.table(3, 64));
};

TEST_F(Fusion, ADenseLayerBecomesFiveOperations) {
  const Graph model = small_decoder(kAffine4);
  const Graph graph = fuse(model);
  const std::string layer = "linear attention linear linear linear ";
  ASSERT_EQ(outline(graph), "embed " + layer + layer + "select_outputs linear");
  EXPECT_EQ(weight_bytes_per_token(graph), weight_bytes_per_token(model));

  const auto& joined = std::get<Linear>(graph.operations[1]);
  const auto& attention = std::get<Attention>(graph.operations[2]);
  ASSERT_EQ(joined.weight->rows, 256);
  EXPECT_TRUE(joined.input_norm && attention.query_norm && attention.key_norm && attention.rotation);
  EXPECT_EQ(graph[attention.value.value_or(x)].parent, joined.output);
  EXPECT_EQ(graph[attention.value.value_or(x)].column, 192);
  EXPECT_NE(joined.bias->at(191), 0);
  EXPECT_EQ(joined.bias->at(192), 0);  // the values have no bias
  EXPECT_TRUE(std::get<Linear>(graph.operations[4]).gate && std::get<Linear>(graph.operations[5]).residual);
}

TEST_F(Fusion, AnAttachedGraphHasItsParentsMatrices) {
  const Graph model = small_hybrid(kAffine4);
  const Graph parent = fuse(model);
  EXPECT_EQ(matrices_of(fuse(model, parent)), matrices_of(parent));
  EXPECT_NE(matrices_of(fuse(model)), matrices_of(parent));
}

TEST_F(Fusion, LeavesAGateInAnotherFormat) {
  const Value gate = project(x, 64, kAffine8);
  EXPECT_EQ(fused_outline(builder.gated_activation(gate, project(x, 64), Activation::silu)),
            "embed linear linear gated_activation select_outputs");
}

TEST_F(Fusion, KeepsValuesThatHaveASecondReader) {
  const Value normed = builder.rms_norm(x, weights.norm(64));
  const Value product = project(normed, 64);
  EXPECT_EQ(fused_outline(builder.add(builder.add(product, normed), product)),
            "embed rms_norm linear add add select_outputs");
}

TEST_F(Fusion, PadsSiblingsThatWouldBeMisaligned) {
  const Value first = project(x, 40);
  const Value second = builder.linear(x, weights.matrix(40, 64, kBf16), weights.bias(40));
  const Graph graph = fused(builder.attention(first, second, second, 40, 1));
  ASSERT_EQ(outline(graph), "embed linear attention select_outputs");
  const auto& joined = std::get<Linear>(graph.operations[1]);
  EXPECT_EQ(graph[second].column, 64);
  EXPECT_EQ(joined.weight->rows, 104);
  EXPECT_EQ(joined.bias->at(63), 0);
  EXPECT_NE(joined.bias->at(64), 0);
}

TEST_F(Fusion, LeavesAProductThatHasSlices) {
  const Value whole = project(x, 128);
  const Value right = builder.slice(builder.slice(whole, 32, 96), 32, 64);
  const Graph graph =
      fused(builder.add(builder.gated_activation(right, project(x, 64), Activation::silu), x));
  EXPECT_EQ(outline(graph), "embed linear linear gated_activation add select_outputs");
  EXPECT_EQ(graph[right].parent, whole);
  EXPECT_EQ(graph[right].column, 64);
}

TEST_F(Fusion, ANormTakesItsGateResidualAndScale) {
  const Value gate = project(x, 64);
  const Value gated = builder.gated_activation(gate, builder.rms_norm(x, weights.norm(32)), Activation::silu);
  const Graph graph = fused(builder.add(x, gated, 0.5));
  ASSERT_EQ(outline(graph), "embed linear rms_norm select_outputs");
  const auto& norm = std::get<RmsNorm>(graph.operations[2]);
  EXPECT_TRUE(norm.gate && norm.gate->value == gate && norm.residual == x && norm.scale == 0.5);
}

TEST_F(Fusion, LeavesAScaledSumAfterAProduct) {
  EXPECT_EQ(fused_outline(builder.add(x, project(x, 64), 0.5)), "embed linear add select_outputs");
}

TEST_F(Fusion, ExpertsTakeTheirNormAndResidual) {
  const Value normed = builder.rms_norm(x, weights.norm(64));
  const Value routes = builder.route(project(normed, 4), {.chosen = 2});
  const ExpertStack stack = weights.experts(4, 64, 64, kBf16);
  const Graph graph =
      fused(builder.add(x, builder.experts(normed, routes, 4, stack, stack, stack, Activation::silu)));
  ASSERT_EQ(outline(graph), "embed linear route experts select_outputs");
  const auto& experts = std::get<Experts>(graph.operations[3]);
  EXPECT_TRUE(experts.input == x && experts.input_norm && experts.residual == x);
}

TEST_F(Fusion, AttentionTakesTheNormsOfOneSourceAndOfASharedState) {
  const Rotation turn = rotation(16);
  const auto prepared = [&](Value heads) {
    return builder.rope(builder.rms_norm(heads, weights.norm(32)), turn, 32);
  };
  const Value raw = project(x, 32);
  const Value query = prepared(x);
  const Value key = prepared(raw);
  const Value first = builder.attention(query, key, builder.rms_norm(raw, weights.norm(32)), 32, 1);
  const Graph graph = fused(builder.shared_attention(prepared(first), first, 1));
  ASSERT_EQ(outline(graph), "embed linear attention attention select_outputs");
  const auto& writer = std::get<Attention>(graph.operations[2]);
  const auto& reader = std::get<Attention>(graph.operations[3]);
  EXPECT_TRUE(writer.key == raw && writer.value == raw && writer.key_norm && writer.value_norm);
  EXPECT_TRUE(reader.query == first && reader.query_norm && reader.rotation && !reader.key);
}

TEST_F(Fusion, LeavesRotationsThatDiffer) {
  const Value query = builder.rope(x, rotation(16), 32);
  const Value key = builder.rope(x, rotation(8), 32);
  EXPECT_EQ(fused_outline(builder.attention(query, key, x, 32, 1)),
            "embed rope rope attention select_outputs");
}

TEST(Builder, RefusesShapesThatDoNotFit) {
  SeededWeights weights;
  Builder builder;
  const Value x = builder.embed(weights.table(3, 64));
  EXPECT_TRUE(
      fails_with(ErrorKind::invalid_model, "expected 64", [&] { builder.linear(x, weights.table(8, 32)); }));
  EXPECT_TRUE(
      fails_with(ErrorKind::invalid_model, "multiple of 48", [&] { builder.attention(x, x, x, 48, 1); }));
}

std::string wave_outline(const Graph& graph) {
  const std::vector<bool> joins = joins_wave(graph);
  std::string names;
  for (size_t i = 0; i < joins.size(); ++i)
    names.append(i == 0 ? "" : joins[i] ? "+" : " ").append(name_of(graph.operations[i]));
  return names;
}

using Waves = Fusion;

TEST_F(Waves, ASharedExpertRunsBesideTheRouterAndTheOthers) {
  const Value shared = builder.activate(project(project(x, 96), 64), Activation::silu);
  const Value routes = builder.route(project(builder.rms_norm(x, weights.norm(64)), 4), {.chosen = 2});
  const auto stack = [&](int rows, int columns) {
    return ExpertStack{weights.matrix(4 * rows, columns, kBf16)};
  };
  const Value chosen =
      builder.experts(x, routes, 4, stack(32, 64), stack(32, 64), stack(64, 32), Activation::silu);
  const Graph graph = in_waves(fused(builder.add(shared, chosen)));
  EXPECT_EQ(wave_outline(graph), "embed linear+linear route+linear activate+experts select_outputs");
  EXPECT_EQ(std::get<Linear>(graph.operations[1]).weight->rows, 96);
}

TEST_F(Waves, OperationsWithAStateStandAlone) {
  const Value first = builder.attention(x, x, x, 32, 1);
  const Value second = builder.shared_attention(x, first, 1);
  const Value both = builder.add(first, second);
  const Value sum = builder.add(both, builder.activate(x, Activation::silu));
  EXPECT_EQ(wave_outline(in_waves(fused(sum))), "embed attention attention add+activate add select_outputs");
}

// Replays the graph on an arena that remembers which value last wrote each float. A wave writes all its
// outputs before it reads.
void expect_values_survive(const Graph& graph, const ArenaShape& shape) {
  const MemoryPlan plan = plan_memory(graph, shape);
  std::vector<std::vector<Value>> blocks;
  blocks.reserve(plan.block_bytes.size());
  for (const int64_t bytes : plan.block_bytes) blocks.emplace_back(bytes / sizeof(float), Value{-1});
  const auto each_float = [&](Value value, const auto& action) {
    const Placement& place = plan[value];
    EXPECT_EQ(place.offset % 128, 0);
    for (int row = 0; row < (graph[value].rows == Rows::tokens ? shape.token_rows : shape.output_rows);
         ++row) {
      for (int c = 0; c < graph[value].width; ++c) {
        action(blocks.at(place.block).at(place.offset / sizeof(float) + row * place.stride + c));
      }
    }
  };
  const std::vector<bool> joins = joins_wave(graph);
  for (size_t i = 0; i < joins.size(); ++i) {
    const Operation& operation = graph.operations[i];
    for (size_t j = i; j == i || (shape.runs_waves && j < joins.size() && joins[j]); ++j) {
      const Value output = output_of(graph.operations[j]);
      each_float(output, [&](Value& writer) { writer = output; });
    }
    for (const Value input : inputs_of(operation)) {
      int overwritten = 0;
      each_float(input, [&](Value writer) { overwritten += writer != graph.owner(input) ? 1 : 0; });
      EXPECT_EQ(overwritten, 0) << "an input of " << name_of(operation);
    }
  }
}

TEST(MemoryPlan, NoValueIsOverwrittenBeforeItsLastReader) {
  for (const Graph& graph : {small_decoder(kBf16), fuse(small_decoder(kBf16))}) {
    expect_values_survive(graph, {.token_rows = 5, .output_rows = 2});
    expect_values_survive(graph, {.token_rows = 5, .output_rows = 5, .max_block_bytes = 4096});
  }
}

TEST(MemoryPlan, NoValueIsOverwrittenByItsWave) {
  for (const Graph& graph : {small_decoder(kBf16), small_hybrid(kBf16), fuse(small_hybrid(kBf16))})
    expect_values_survive(in_waves(graph), {.token_rows = 5, .output_rows = 2, .runs_waves = true});
}

TEST(MemoryPlan, ReusesPlacesAndRespectsTheBlockLimit) {
  const Graph graph = fuse(small_decoder(kBf16));
  constexpr int64_t kResidualBytes = sizeof(float) * 8 * kDecoderWidth;
  EXPECT_LE(plan_memory(graph, {.token_rows = 8, .output_rows = 1}).total_bytes(), 5 * kResidualBytes);
  const MemoryPlan split =
      plan_memory(graph, {.token_rows = 8, .output_rows = 1, .max_block_bytes = 2 * kResidualBytes});
  EXPECT_GT(split.block_bytes.size(), 1);
  for (const int64_t bytes : split.block_bytes) EXPECT_LE(bytes, 2 * kResidualBytes);
}

}  // namespace
}  // namespace scoria::testing
