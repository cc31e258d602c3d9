// The CPU back end, with every instruction set that this machine runs.
#include <cmath>

#include "backend/conformance/conformance.h"
#include "backend/conformance/layer.h"
#include "backend/conformance/seeded_weights.h"
#include "backend/cpu/cpu_backend.h"
#include "graph/builder.h"
#include "support/errors.h"

namespace scoria::testing {
namespace {

bool is_fixed_point(std::string_view kernels) {
  return kernels.ends_with("_FIXED");
}

std::vector<Variant> variants() {
  std::vector<Variant> all;
  for (const std::string& name : cpu::instruction_sets()) {
    const double float_weights = is_fixed_point(name) ? 2e-4 : 5e-6;
    all.push_back({.name = name,
                   .open = [name](const BackendOptions& options) { return cpu::open_backend(options, name); },
                   .tolerances = {.float_weights = float_weights, .elementwise = 2e-6, .recurrent = 1e-5},
                   .compiles_quickly = true});
  }
  return all;
}

SCORIA_INSTANTIATE_CONFORMANCE(Cpu, variants());

class CpuShapes : public Conformance {};
INSTANTIATE_TEST_SUITE_P(Cpu, CpuShapes, ::testing::ValuesIn(variants()), variant_name);

// Keys that are not rotated keep the queries' rotation from being fused.
TEST_P(CpuShapes, HeadsThatFillNoBlockOrSeveralExpansions) {
  const Script script{.sequences = make_sequences({300}, 50),
                      .steps = side_by_side({prompt_then_generate(0, 297, 300, 150)})};
  for (const int size : {10, 80, 256}) {
    SeededWeights weights;
    graph::Builder builder;
    const graph::Value query =
        builder.rope(builder.embed(weights.table(50, 2 * size)), rotation(size / 2), size);
    const graph::Value key = builder.rms_norm(builder.embed(weights.table(50, size)), weights.norm(size));
    const graph::Value mixed =
        builder.attention(query, key, builder.embed(weights.table(50, size)), size, 0.1F);
    const graph::Value logits = builder.select_outputs(mixed);
    EXPECT_TRUE(matches_reference(std::move(builder).finish(logits), script, GetParam().tolerances.attention))
        << size;
  }
}

TEST_P(CpuShapes, GatedHeadNormsThatFillNoVector) {
  Layer layer;
  graph::Value x = layer.builder.rms_norm(layer.input(50), layer.weights.norm(10));
  x = layer.builder.gated_activation(layer.input(50, 3), x, graph::Activation::clamped_swiglu);
  x = layer.builder.add(layer.input(50), x, 3);
  EXPECT_TRUE(matches_reference(layer.finish(x), two_roles(), GetParam().tolerances.elementwise));
}

TEST_P(CpuShapes, QuantizedHeadsThatFillNoGroup) {
  SeededWeights weights;
  graph::Builder builder;
  const graph::Value query = builder.embed(weights.table(50, 160));
  const graph::Value key = builder.embed(weights.table(50, 80));
  builder.add_feature(builder.attention(query, key, builder.embed(weights.table(50, 80)), 80, 0.1F));
  graph::Graph graph = std::move(builder).finish();
  graph.states[0].bits = 4;
  const Script script{.sequences = make_sequences({40}, 50),
                      .steps = side_by_side({prompt_then_generate(0, 37, 40, 37)})};
  EXPECT_TRUE(matches_reference(graph, script, GetParam().tolerances.elementwise));
}

// Sixteen threads share out the splits of a head, and one walks them in turn.
TEST_P(CpuShapes, SplitsSharedOutOrNot) {
  const Script script{.sequences = make_sequences({520, 262}, kDecoderVocabulary),
                      .steps = side_by_side({prompt_then_generate(0, 507, 520, 507, 3),
                                             prompt_then_generate(1, 254, 262, 254)})};
  const graph::Graph graph = small_decoder(kAffine8);
  EXPECT_TRUE(is_identical(play(*open(16), graph, script), play(*open(1), graph, script)));
}

TEST_P(CpuShapes, NanCodesInSmallFloats) {
  const Script script{.sequences = make_sequences({41}, 9),
                      .steps = side_by_side({prompt_then_generate(0, 40, 41, 40)})};
  for (const WeightFormat& format : {WeightFormat::mxfp8(), WeightFormat::nvfp4()}) {
    SeededWeights weights;
    graph::Builder builder;
    const auto damaged = weights.matrix(40, 64, format);
    (format.bits == 8 ? damaged->values : damaged->scales)[77] = std::byte{0x7F};
    const graph::Value logits =
        builder.select_outputs(builder.linear(builder.embed(weights.table(9, 64)), damaged));
    for (const auto& [id, row] : play(*backend, std::move(builder).finish(logits), script)) {
      EXPECT_EQ(row.token, kNotFinite) << to_string(format) << ", position " << id.position;
    }
  }
}

// A span's integer sum is largest for equal inputs of one sign, and for weights just below a power of two.
TEST_P(CpuShapes, Bf16SumsAtTheirLargest) {
  constexpr int kColumns = 160;
  Layer layer;
  const auto table = layer.weights.table(Layer::kInputs, kColumns);
  const auto weight = layer.weights.matrix(40, kColumns, kBf16);
  for (int c = 0; c < kColumns; ++c) {
    // Row r has an input in every (r + 1)-th column, so that first the sum limits the step, then the largest.
    for (int row = 0; row < Layer::kInputs; ++row)
      table->set(row, c, c % (row + 1) == 0 ? 0.7F * (1 + row) : 0);
    for (int row = 0; row < 40; ++row)
      weight->set(row, c, std::ldexp(row % 2 == 0 ? 255.F : -255.F, row % 5));
  }
  const graph::Value product = layer.builder.linear(layer.builder.embed(table), weight);
  EXPECT_TRUE(matches_reference(layer.finish(product), two_roles(), tolerance(kBf16)));
}

// Small weights meet large inputs, so a span that took its neighbour's step would lose its share of the sum.
TEST_P(CpuShapes, Bf16SpansOfVeryDifferentSizes) {
  constexpr int kColumns = 600;
  Layer layer;
  const auto table = layer.weights.table(Layer::kInputs, kColumns);
  const auto weight = layer.weights.matrix(70, kColumns, kBf16);
  for (int c = 0; c < kColumns; ++c) {
    const int exponent = c / 64 * 37 % 81 - 40;
    for (int row = 0; row < Layer::kInputs; ++row)
      table->set(row, c, std::ldexp(layer.weights.uniform(-1, 1), -exponent));
    for (int row = 0; row < 70; ++row) {
      const bool is_empty = (row + c / 64) % 7 == 0;
      weight->set(row, c, is_empty ? 0 : std::ldexp(layer.weights.uniform(-1, 1), exponent + row % 3));
    }
  }
  const graph::Value product = layer.builder.linear(layer.builder.embed(table), weight);
  EXPECT_TRUE(matches_reference(layer.finish(product), two_roles(), tolerance(kBf16)));
}

// The threads decide where tasks cut an expert's hidden columns, which must not move the spans.
TEST_P(CpuShapes, Bf16ExpertsWithAnyNumberOfThreads) {
  Layer layer;
  const graph::Value routes =
      layer.builder.route(layer.builder.embed(layer.weights.ranks(Layer::kInputs, 3, 1)),
                          {.chosen = 2, .score = graph::Routing::Score::softmax, .normalize = true});
  const graph::ExpertStack gate = layer.weights.experts(3, 352, 64, kBf16);
  const graph::ExpertStack up = layer.weights.experts(3, 352, 64, kBf16);
  const graph::ExpertStack down = layer.weights.experts(3, 64, 352, kBf16);
  const graph::Graph graph = layer.finish(
      layer.builder.experts(layer.input(64), routes, 3, gate, up, down, graph::Activation::silu));
  EXPECT_TRUE(matches_reference(graph, two_roles(), 2 * tolerance(kBf16)));
  EXPECT_TRUE(is_identical(play(*open(7), graph, two_roles()), play(*open(1), graph, two_roles())));
}

TEST(CpuBackend, UsesFixedPointOnlyWhenAsked) {
  EXPECT_FALSE(is_fixed_point(cpu::instruction_sets().front()));
}

class HugeMatrix final : public Matrix {
 public:
  HugeMatrix() : Matrix("huge", int64_t{1} << 30, 1 << 20, kBf16) {}
  void read(int64_t /*first*/, int64_t /*count*/, RowBuffers /*out*/) const override { ADD_FAILURE(); }
};

TEST(CpuBackend, RefusesWhatItCannotRun) {
  const auto compile = [](const MatrixPtr& table) {
    graph::Builder builder;
    const graph::Value logits = builder.select_outputs(builder.embed(table));
    cpu::open_backend({})->compile(std::move(builder).finish(logits), {});
  };
  EXPECT_TRUE(
      fails_with(ErrorKind::out_of_memory, "weights need", [&] { compile(std::make_shared<HugeMatrix>()); }));
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "affine4-g16", [&] {
    compile(SeededWeights().table(4, 32, WeightFormat::affine(4, 16, FloatType::f16)));
  }));
  EXPECT_TRUE(
      fails_with(ErrorKind::invalid_argument, "threads", [] { cpu::open_backend({.threads = 100'000}); }));
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "MMX", [] { cpu::open_backend({}, "MMX"); }));
}

}  // namespace
}  // namespace scoria::testing
