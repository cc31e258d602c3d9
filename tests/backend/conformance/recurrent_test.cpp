// Convolutions and the gated delta rule, in graphs that have no attention.
#include "backend/conformance/conformance.h"
#include "backend/conformance/layer.h"
#include "backend/reference/reference_backend.h"

namespace scoria::testing {
namespace {

using graph::Value;

// Prompts of more than two chunks of 64, of less than a convolution's taps, and with a lone last row.
Script three_sequences() {
  return {.sequences = make_sequences({170, 12, 72}, Layer::kInputs),
          .steps = side_by_side({prompt_then_generate(0, 167, 170, 160), prompt_then_generate(1, 1, 12, 1, 2),
                                 prompt_then_generate(2, 65, 72, 32, 3)})};
}

Value convolve(Layer& layer, Value x, int taps, bool silu) {
  return layer.builder.convolution(x, layer.weights.bias(layer.builder.width(x) * taps), silu);
}

// The first head forgets almost nothing. In the last, some tokens erase the state, and overflow a softplus
// that is computed as it is written.
Value recall(Layer& layer, Value x, const graph::DeltaHeads& heads) {
  const int last = heads.value_heads - 1;
  const auto decays = layer.weights.table(Layer::kInputs, heads.value_heads);
  decays->set(5, last, 120);
  decays->set(6, last, -120);
  std::vector<float> rates = *layer.weights.vector(heads.value_heads, -0.5F, -0.05F);
  rates[0] = -1e-3F;
  rates[last] = -4;
  const Value decay = layer.builder.embed(decays);
  const Value strength = layer.input(heads.value_heads, 2);
  return layer.builder.gated_delta(x, decay, strength, std::make_shared<const std::vector<float>>(rates),
                                   layer.weights.bias(heads.value_heads), heads);
}

int input_width(const graph::DeltaHeads& heads) {
  return 2 * heads.key_heads * heads.key_size + heads.value_heads * heads.value_size;
}

TEST_P(Recurrent, Convolutions) {
  for (const auto& [width, taps] :
       sweep<std::pair<int, int>>({{107, 4}}, {{32, 2}, {1100, graph::kMaxTaps}})) {
    Layer layer;
    const Value x = convolve(layer, convolve(layer, layer.input(width), taps, true), 3, false);
    EXPECT_TRUE(matches_reference(layer.finish(x), three_sequences(), GetParam().tolerances.elementwise))
        << taps << " taps";
  }
}

TEST_P(Recurrent, GatedDeltaWithOneTwoAndThreeValueHeadsToAKeyHead) {
  for (const graph::DeltaHeads& heads :
       sweep<graph::DeltaHeads>({{2, 2, 128, 128}, {2, 4, 32, 32}, {2, 6, 128, 128}},
                                {{2, 4, 128, 128}, {1, 3, 64, 96}, {1, 2, 256, 32}})) {
    Layer layer;
    // Small enough in two rows that the epsilon of the lengths matters.
    const auto table = layer.weights.table(Layer::kInputs, input_width(heads));
    for (int c = 0; c < 2 * heads.key_heads * heads.key_size; ++c) {
      table->set(3, c, layer.weights.uniform(-2e-4F, 2e-4F));
      table->set(4, c, 0);
    }
    const Value x = recall(layer, layer.builder.embed(table), heads);
    EXPECT_TRUE(matches_reference(layer.finish(x), three_sequences(), GetParam().tolerances.recurrent))
        << heads.value_heads << " value heads of " << heads.value_size;
  }
}

TEST_P(Recurrent, WipedStatesHoldZeros) {
  constexpr graph::DeltaHeads kHeads{2, 4, 32, 32};
  Layer layer;
  const graph::Graph graph =
      layer.finish(recall(layer, convolve(layer, layer.input(input_width(kHeads)), 4, true), kHeads));
  const Script script = with_memory_for(
      graph, {.sequences = make_sequences({36, 36, 36}, Layer::kInputs),
              .steps = side_by_side({prompt_then_generate(0, 32, 36, 32), prompt_then_generate(1, 36, 36, 32),
                                     prompt_then_generate(2, 32, 36, 32)})});
  const auto play_on = [&](Backend& device) {
    const auto program = device.compile(graph, capacity_for(script));
    Script part = script;
    part.steps = {script.steps[0]};
    play(*program, part);
    program->wipe({.states = std::vector<int32_t>{1, 0}});
    part.steps = {script.steps.begin() + 1, script.steps.end()};
    return play(*program, part);
  };
  EXPECT_TRUE(
      is_close(play_on(*backend), play_on(*reference::open_backend()), GetParam().tolerances.recurrent));
}

}  // namespace
}  // namespace scoria::testing
