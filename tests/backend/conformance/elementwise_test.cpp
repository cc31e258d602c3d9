// Operations that work along one row and multiply by no matrix.
#include "backend/conformance/conformance.h"
#include "backend/conformance/layer.h"

namespace scoria::testing {
namespace {

using graph::Activation;
using graph::Value;

constexpr int kWidth = 107;

// Values on both sides of the clamps, and in the first two rows far enough out to overflow an exponential.
Value wide_ranging(Layer& layer, int width) {
  const auto table = layer.weights.table(Layer::kInputs, width, kF32, 5);
  for (int c = 0; c < width; ++c) {
    table->set(0, c, layer.weights.uniform(-200, 200));
    table->set(1, c, layer.weights.uniform(-1e5F, 1e5F));
  }
  return layer.builder.embed(table);
}

TEST_P(Elementwise, EveryActivationWithWholeAndBroadcastGates) {
  using enum Activation;
  for (const Activation activation : {silu, gelu, sigmoid, identity, clamped_swiglu}) {
    Layer layer;
    const Value gate = wide_ranging(layer, kWidth);
    const Value whole = layer.builder.gated_activation(gate, layer.input(kWidth, 5), activation);
    const Value one_gate = layer.input(1, 3);
    const Value broadcast = layer.builder.gated_activation(one_gate, layer.input(kWidth, 5), activation);
    EXPECT_TRUE(matches_reference(layer.finish(layer.builder.add(whole, broadcast)), two_roles(),
                                  GetParam().tolerances.elementwise))
        << static_cast<int>(activation);
  }
}

TEST_P(Elementwise, ScaledEmbeddingsAndSums) {
  for (const WeightFormat& format : sweep({kAffine4, kBf16}, weight_formats())) {
    Layer layer;
    const Value on_device = layer.builder.embed(layer.weights.table(Layer::kInputs, 384, format), 3.5F);
    const Value on_host = layer.builder.embed(layer.weights.table(Layer::kInputs, 384, format), -2.25F, true);
    EXPECT_TRUE(matches_reference(layer.finish(layer.builder.add(on_device, on_host, 0.7F)), two_roles(),
                                  GetParam().tolerances.elementwise))
        << to_string(format);
  }
}

// The host cannot look up a token that it has not read yet.
TEST_P(Elementwise, HostTablesSeeTheLastSampledToken) {
  constexpr int kSteps = 8;
  Layer layer;
  const auto table = layer.weights.table(Layer::kInputs, Layer::kInputs);
  const auto program =
      backend->compile(layer.finish(layer.builder.embed(table, 1, true)), {.context = kSteps});
  const int32_t pages[] = {0};
  int32_t expected = 3;
  const auto submit = [&](int position) {
    const int32_t token = position == 0 ? expected : kLastSampled;
    const Segment segment{.role = Role::generated,
                          .start = position,
                          .tokens = {&token, 1},
                          .pages = pages,
                          .outputs = 1,
                          .keep_logits = true,
                          .sampling = {.temperature = 9}};
    program->submit({&segment, 1});
  };
  submit(0);
  for (int position = 0; position < kSteps; ++position) {
    if (position + 1 < kSteps) submit(position + 1);
    const Output output = program->wait()[0];
    EXPECT_EQ(output.logits[0], load_float(FloatType::f32, table->values.data(), expected * Layer::kInputs))
        << position;
    expected = output.token;
  }
}

TEST_P(Elementwise, SoftCap) {
  Layer layer;
  const Value logits = layer.builder.soft_cap(layer.builder.select_outputs(wide_ranging(layer, kWidth)), 30);
  EXPECT_TRUE(matches_reference(std::move(layer.builder).finish(logits), two_roles(),
                                GetParam().tolerances.elementwise));
}

TEST_P(Elementwise, Slices) {
  Layer layer;
  const Value whole = layer.project(layer.input(128), 288, kBf16);
  const Value first = layer.builder.slice(whole, 0, 96);
  const Value rest = layer.builder.slice(whole, 96, 192);
  const Value gated = layer.gated(first, layer.builder.slice(rest, 96, 96));
  const Value product = layer.project(layer.builder.slice(rest, 32, 128), 96, kBf16);
  // The last slice is read long after the others, and as a residual.
  const Value sum =
      layer.builder.add(layer.norm(layer.builder.add(gated, product)), layer.builder.slice(rest, 0, 96));
  EXPECT_TRUE(matches_reference(layer.finish(sum), two_roles(), 2 * tolerance(kBf16)));
}

TEST_P(Elementwise, NormsWithGatesResidualsAndScales) {
  struct Case {
    int width;
    int head_size;
    std::optional<Activation> gate;
    std::optional<float> scale;  // of the sum with a residual
  };
  for (const Case& c : sweep<Case>(
           {{96, 32, Activation::silu, {}}, {kWidth, kWidth, {}, 0.6F}, {96, 32, Activation::gelu, 1}},
           {{384, 128, Activation::sigmoid, -2}, {160, 32, Activation::clamped_swiglu, 3}})) {
    Layer layer;
    Value x = layer.input(c.width);
    x = layer.builder.rms_norm(x, layer.weights.norm(c.head_size));
    if (c.gate) x = layer.builder.gated_activation(layer.input(c.width, 3), x, *c.gate);
    if (c.scale) x = layer.builder.add(layer.input(c.width), x, *c.scale);
    EXPECT_TRUE(matches_reference(layer.finish(x), two_roles(), GetParam().tolerances.elementwise))
        << c.width;
  }
}

}  // namespace
}  // namespace scoria::testing
