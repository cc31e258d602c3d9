// Products with weights, what fusion folds into them, and embeddings.
#include "backend/conformance/conformance.h"
#include "backend/conformance/layer.h"
#include "backend/reference/reference_backend.h"
#include "base/system.h"
#include "graph/builder.h"

namespace scoria::testing {
namespace {

using graph::Value;

constexpr int kInputs = Layer::kInputs;

// Both roles, with one row, a few and more than a tile.
Script ragged_rows() {
  return {.sequences = make_sequences({86}, kInputs),
          .steps = {{{0, Role::prompt, 0, 70}},
                    {{0, Role::prompt, 70, 1}},
                    {{0, Role::generated, 71, 1}},
                    {{0, Role::generated, 72, 3}},
                    {{0, Role::generated, 75, 11}}}};
}

TEST_P(Linear, EveryFormatOnSizesThatFillNoTile) {
  for (const WeightFormat& format : weight_formats()) {
    Layer layer;
    const Value x = layer.input(format.group_size == 128 ? 384 : format.group_size == 64 ? 320 : 288);
    EXPECT_TRUE(
        matches_reference(layer.finish(layer.project(x, 77, format, true)), ragged_rows(), tolerance(format)))
        << to_string(format);
  }
}

TEST_P(Linear, ColumnsThatFillNoBlock) {
  for (const auto& [format, columns] : {std::pair(kBf16, 50), std::pair(WeightFormat::nvfp4(), 48)}) {
    Layer layer;
    const Value x = layer.norm(layer.input(columns));
    EXPECT_TRUE(
        matches_reference(layer.finish(layer.project(x, 41, format)), ragged_rows(), tolerance(format)))
        << to_string(format);
  }
}

TEST_P(Linear, NormGateBiasAndResidualTogether) {
  for (const WeightFormat& format : {kBf16, kAffine4, kAffine8, WeightFormat::mxfp4()}) {
    Layer layer;
    const Value residual = layer.input(107);
    const Value x = layer.norm(layer.input(192));
    const Value gate = layer.project(x, 107, format);
    const Value sum = layer.builder.add(residual, layer.gated(gate, layer.project(x, 107, format, true)));
    EXPECT_TRUE(matches_reference(layer.finish(sum), ragged_rows(), tolerance(format))) << to_string(format);
  }
}

TEST_P(Linear, GatesOfOtherActivations) {
  using enum graph::Activation;
  for (const graph::Activation activation :
       sweep<graph::Activation>({gelu}, {sigmoid, identity, clamped_swiglu})) {
    Layer layer;
    const Value x = layer.input(192, 4);
    const Value gate = layer.project(x, 107, kBf16);
    const Value hidden = layer.builder.gated_activation(gate, layer.project(x, 107, kBf16, true), activation);
    EXPECT_TRUE(matches_reference(layer.finish(hidden), two_roles(), tolerance(kBf16)))
        << static_cast<int>(activation);
  }
}

TEST_P(Linear, JoinedSiblings) {
  for (const WeightFormat& format : {kBf16, kAffine4}) {
    Layer layer;
    const Value x = layer.norm(layer.input(128));
    const Value first = layer.project(x, 96, format);
    const Value second = layer.project(x, 96, format, true);
    const Value third = layer.project(x, 96, format);
    // Each product has a reader that cannot absorb it, so that all three are joined.
    const Value sum = layer.builder.add(layer.gated(second, first), layer.norm(third));
    EXPECT_TRUE(matches_reference(layer.finish(sum), ragged_rows(), 2 * tolerance(format)))
        << to_string(format);
  }
}

TEST_P(Linear, MixedFormatsThatPreventFusion) {
  Layer layer;
  const Value x = layer.norm(layer.input(128));
  const Value gate = layer.project(x, 128, kAffine8);
  const Value hidden = layer.gated(gate, layer.project(x, 128, kBf16));
  const Value by_head = layer.builder.rms_norm(x, layer.weights.norm(32));
  EXPECT_TRUE(matches_reference(layer.finish(layer.builder.add(hidden, by_head)), ragged_rows(),
                                tolerance(kAffine8)));
}

TEST_P(Linear, LongRowsInABatch) {
  for (const WeightFormat& format : {kBf16, kAffine4, kAffine8}) {
    Layer layer;
    const Value residual = layer.input(45);
    const Value sum = layer.builder.add(residual, layer.project(layer.input(4288), 45, format));
    EXPECT_TRUE(matches_reference(layer.finish(sum), ragged_rows(), tolerance(format))) << to_string(format);
  }
}

// Kernels read a wide operand in pieces.
TEST_P(Linear, WideRowsAloneAndTogether) {
  const auto sequences = make_sequences({3}, kInputs);
  const Script alone{.sequences = sequences,
                     .steps = {{{0, Role::generated, 0, 1}}, {{0, Role::generated, 1, 1}}}};
  const Script together{.sequences = sequences, .steps = {{{0, Role::generated, 0, 2}}}};
  const Script prompt{.sequences = sequences, .steps = {{{0, Role::prompt, 0, 3}}}};
  for (const auto& [columns, is_normed] : {std::pair(5184, true), std::pair(12352, false)}) {
    Layer layer;
    const Value x = layer.input(columns);
    const graph::Graph graph = layer.finish(layer.project(is_normed ? layer.norm(x) : x, 17, kAffine4));
    EXPECT_TRUE(matches_reference(graph, alone, tolerance(kAffine4))) << columns;
    EXPECT_TRUE(matches_reference(graph, prompt, tolerance(kAffine4))) << columns;
    EXPECT_TRUE(is_identical(play(*backend, graph, alone), play(*backend, graph, together))) << columns;
  }
}

// Many generated rows have kernels of their own, which divide a short matrix's columns among several blocks.
TEST_P(Linear, ManyGeneratedRowsAloneAndTogether) {
  constexpr int kRows = 75;
  const auto sequences = make_sequences({kRows}, kInputs);
  const Script together{.sequences = sequences,
                        .steps = {{{0, Role::generated, 0, 41}}, {{0, Role::generated, 41, 34}}}};
  const Script at_once{.sequences = sequences, .steps = {{{0, Role::generated, 0, kRows}}}};
  Script few{.sequences = sequences};
  for (int row = 0; row < kRows; row += 5) few.steps.push_back({{0, Role::generated, row, 5}});
  for (const auto& [format, columns, rows, is_gated] :
       {std::tuple(kAffine4, 704, 45, false), std::tuple(kBf16, 200, 107, true),
        std::tuple(kAffine8, 1344, 261, true)}) {
    Layer layer;
    const Value residual = layer.input(rows);
    const Value x = layer.norm(layer.input(columns));
    const Value product = layer.project(x, rows, format, true);
    const Value value = is_gated ? layer.gated(layer.project(x, rows, format), product) : product;
    const graph::Graph graph = layer.finish(layer.builder.add(residual, value));
    EXPECT_TRUE(matches_reference(graph, together, tolerance(format))) << columns;
    const Transcript expected = play(*backend, graph, few);
    EXPECT_TRUE(is_identical(play(*backend, graph, together), expected)) << columns;
    EXPECT_TRUE(is_identical(play(*backend, graph, at_once), expected)) << columns;
  }
}

TEST_P(Linear, ManyOutputRows) {
  for (const WeightFormat& format : {kBf16, kAffine8}) {
    Layer layer;
    const Value x = layer.builder.select_outputs(layer.input(64));
    const Value logits = layer.project(x, 2501, format);
    EXPECT_TRUE(matches_reference(std::move(layer.builder).finish(logits), ragged_rows(), tolerance(format)))
        << to_string(format);
  }
}

TEST_P(Linear, ActivationsBeyondHalfPrecision) {
  constexpr float kSizes[] = {3e7F, 1, 1e-9F, 0, 1e5F};
  for (const WeightFormat& format : {kBf16, kAffine4}) {
    Layer layer;
    const auto table = layer.weights.table(kInputs, 128);
    for (int row = 0; row < kInputs; ++row) {
      for (int c = 0; c < 128; ++c) table->set(row, c, kSizes[row % 5] * layer.weights.uniform(-1, 1));
    }
    const Value product = layer.project(layer.builder.embed(table), 77, format);
    EXPECT_TRUE(matches_reference(layer.finish(product), ragged_rows(), tolerance(format)))
        << to_string(format);
  }
}

// The largest codes times the largest activations, all of one sign, overflow narrow integer sums.
TEST_P(Linear, SaturatedCodes) {
  for (const int bits : {2, 3, 4, 5, 6, 8}) {
    const auto format = WeightFormat::affine(bits, 128, FloatType::bf16);
    Layer layer;
    const auto table = layer.weights.table(kInputs, 256);
    for (int i = 0; i < kInputs * 256; ++i) table->set(0, i, i / 256 % 2 == 0 ? 3 : -3);
    const auto weight = layer.weights.matrix(40, 256, format);
    const size_t half = weight->values.size() / 2;
    for (size_t i = 0; i < 2 * half; ++i) weight->values[i] = i < half ? std::byte{0xFF} : std::byte{0};
    const Value product = layer.builder.linear(layer.builder.embed(table), weight);
    EXPECT_TRUE(matches_reference(layer.finish(product), ragged_rows(), tolerance(format)))
        << bits << " bits";
  }
}

TEST_P(Linear, EmbedsEveryFormat) {
  for (const WeightFormat& format : weight_formats()) {
    Layer layer;
    const Value x = layer.builder.embed(layer.weights.table(kInputs, 384, format));
    EXPECT_TRUE(matches_reference(layer.finish(x), ragged_rows(), 1e-6)) << to_string(format);
  }
}

graph::Graph tied_head(const MatrixPtr& table) {
  graph::Builder builder;
  // Weights of both signs keep a row's product with itself from dwarfing all the others.
  const graph::Norm norm{.weight = SeededWeights().bias(table->columns), .epsilon = 1e-6F};
  const Value logits =
      builder.linear(builder.rms_norm(builder.select_outputs(builder.embed(table)), norm), table);
  return std::move(builder).finish(logits);
}

TEST_P(Linear, OffsetsPastTwoGibibytes) {
  if (!environment_variable("SCORIA_TEST_LARGE")) GTEST_SKIP() << "set SCORIA_TEST_LARGE; it takes 3 GB";
  constexpr int kPeriod = 251;  // a prime, so that an offset that wraps finds another row
  constexpr int kColumns = 8192;
  for (const WeightFormat& format : {kBf16, kAffine8}) {
    const MatrixPtr period = SeededWeights().matrix(kPeriod, kColumns, format);
    const auto rows = static_cast<int32_t>((int64_t{17} << 27) / format.value_bytes(kColumns));
    Script script{.sequences = {{.tokens = {rows - 1, 3, rows - 1000}, .pages = {0}}},
                  .steps = {{{0, Role::prompt, 0, 2}}, {{0, Role::generated, 2, 1}}}};
    const Transcript found =
        play(*backend, tied_head(std::make_shared<RepeatedMatrix>(period, rows)), script);

    for (int32_t& token : script.sequences[0].tokens) token %= kPeriod;
    Transcript expected = play(*reference::open_backend(), tied_head(period), script);
    for (auto& [id, row] : expected) {
      row.logits.resize(rows);
      for (int i = kPeriod; i < rows; ++i) row.logits[i] = row.logits[i % kPeriod];
    }
    EXPECT_TRUE(is_close(found, expected, tolerance(format))) << to_string(format);
  }
}

}  // namespace
}  // namespace scoria::testing
