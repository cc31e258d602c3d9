// What diffusion needs: a softmax over the vocabulary, draws from it, and its product with the embeddings.
#include <cmath>

#include "backend/conformance/conformance.h"
#include "backend/conformance/layer.h"
#include "backend/reference/reference_backend.h"

namespace scoria::testing {
namespace {

using graph::Value;

// Three canvases in one step, each with its own temperatures. The second does not start its sequence.
Script canvases(int rows) {
  Script script{.sequences = make_sequences({rows, rows + 40, 3}, Layer::kInputs),
                .steps = {{seeing(Sight::whole, 0, 0, rows), seeing(Sight::whole, 1, 40, rows),
                           seeing(Sight::whole, 2, 0, 3)}}};
  script.sequences[0].denoising = {.temperature = 0.4F};
  script.sequences[1].denoising = {.temperature = 0.8F, .draw_temperature = 1.3F, .seed = 0x1234'5678'9ABC};
  script.sequences[1].position_shift = -7;  // the noise ignores it
  script.sequences[2].denoising = {.temperature = 2, .draw_temperature = 0.5F, .seed = 7};
  return script;
}

graph::Graph drawing(int width) {
  Layer layer;
  return layer.finish_with_features({layer.builder.draw(layer.builder.softmax(layer.builder.input(width)))});
}

// The logits of the first row overflow a softmax that does not subtract their maximum.
TEST_P(Canvas, SoftmaxAtEachSegmentsTemperature) {
  for (const int width : sweep<int>({5003}, {1, 31, 107})) {
    Layer layer;
    const auto table = layer.weights.table(Layer::kInputs, width, kF32, 2);
    for (int c = 0; c < width; ++c) table->set(0, c, layer.weights.uniform(195, 200));
    const graph::Graph graph =
        layer.finish_with_features({layer.builder.softmax(layer.builder.embed(table))});
    Script script = canvases(19);
    script.sequences[0].tokens[4] = 0;
    EXPECT_TRUE(matches_reference(graph, script, GetParam().tolerances.elementwise)) << width;
  }
}

TEST_P(Canvas, DrawsWhatTheReferenceDraws) {
  for (const int width : sweep<int>({5003}, {1, 31, 262'144})) {
    const graph::Graph graph = drawing(width);
    Script script = with_memory_for(graph, canvases(width > 10'000 ? 3 : 19));
    for (Sequence& sequence : script.sequences) {
      for (float& logit : sequence.inputs) logit *= 4;
    }
    std::vector<float>& logits = script.sequences[0].inputs;
    logits[width / 3] = logits[width - 1] = 9;  // a tie
    logits[width + width / 2] = 500;            // all others have a probability of zero
    script.sequences[2].inputs[2 * width - 1] = 900;
    const Transcript found = play(*backend, graph, script);
    const double bound = 4 * GetParam().tolerances.elementwise;
    for (const auto& [id, row] : play(*reference::open_backend(), graph, script)) {
      SCOPED_TRACE(::testing::Message() << width << " wide, row " << id.sequence << ", " << id.position);
      const std::vector<float>& drawn = found.at(id).features;
      EXPECT_NEAR(drawn[0], row.features[0], bound * (1 + row.features[0]));
      EXPECT_EQ(drawn[1], row.features[1]);
      EXPECT_NEAR(drawn[2], row.features[2], bound * row.features[2]);
      EXPECT_EQ(drawn[3], row.features[3]);
    }
    EXPECT_EQ(found.at({0, 0}).features[1], width / 3);
    const float certain = std::floor(width / 2.0F);
    EXPECT_EQ(found.at({0, 1}).features, (std::vector<float>{0, certain, 1, certain}));
    EXPECT_TRUE(is_identical(play(*open(5), graph, one_at_a_time(script)), found));
  }
}

TEST_P(Canvas, ARowThatIsNotFiniteHasNoEntropyAndAValidToken) {
  constexpr int kWidth = 5003;
  const graph::Graph graph = drawing(kWidth);
  Script script = with_memory_for(graph, canvases(3));
  script.sequences[0].inputs[kWidth + 77] = NAN;
  script.sequences[2].inputs[2 * kWidth - 1] = INFINITY;
  for (const auto& [id, row] : play(*backend, graph, script)) {
    EXPECT_EQ(std::isfinite(row.features[0]), id.position != 1) << id.sequence << ", " << id.position;
    for (const float token : {row.features[1], row.features[3]}) EXPECT_TRUE(token >= 0 && token < kWidth);
  }
}

// Most probabilities are below the least normal f16, and the sum is a hundred times longer than any other.
TEST_P(Canvas, SoftEmbeddings) {
  for (const int width : sweep<int>({32'768 + 64}, {262'144})) {
    for (const WeightFormat& format : sweep<WeightFormat>({kBf16}, {kAffine8})) {
      Layer layer;
      const Value probabilities = layer.builder.softmax(layer.builder.input(width));
      const graph::Graph graph = layer.finish_with_features(
          {layer.builder.linear(probabilities, layer.weights.table(40, width, format))});
      Script script = canvases(5);
      script.sequences[1].tokens.resize(5);
      script.steps[0][1].start = script.sequences[1].position_shift = 0;
      script = with_memory_for(graph, script);
      const auto program = backend->compile(graph, capacity_for(script));
      const Transcript found = play(*program, script);
      // The rounding of a sum in f32 grows with the root of its length.
      const double bound = std::max(tolerance(format), 0x1p-24 * std::sqrt(width));
      EXPECT_TRUE(is_close(found, play(*reference::open_backend(), graph, script), bound))
          << width << " wide, " << to_string(format);
      EXPECT_TRUE(is_identical(play(*program, one_at_a_time(script)), found));
    }
  }
}

}  // namespace
}  // namespace scoria::testing
