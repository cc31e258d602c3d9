// Attention with windows, sinks, shared keys and values, and large heads.
#include <cmath>

#include "backend/conformance/conformance.h"
#include "backend/conformance/layer.h"
#include "backend/reference/reference_backend.h"

namespace scoria::testing {
namespace {

using graph::Value;

struct Shape {
  int head_size = 32;
  int kv_heads = 2;
  int group = 2;
  int rotated_pairs = 16;
  int window = 0;
  bool sinks = false;
  bool value_from_key = false;  // with a norm of its own, and not rotated
  bool shared = false;          // a second layer reads the same state
};

Value attend(Layer& layer, const Shape& shape) {
  graph::Builder& builder = layer.builder;
  const int heads = shape.kv_heads * shape.group;
  const auto normed = [&](Value x) { return builder.rms_norm(x, layer.weights.norm(shape.head_size)); };
  const auto rotated = [&](Value x) {
    return builder.rope(normed(x), rotation(shape.rotated_pairs), shape.head_size);
  };
  const float scale = 2 / std::sqrt(static_cast<float>(shape.head_size));

  const Value query = rotated(layer.input(heads * shape.head_size));
  const Value raw_key = layer.input(shape.kv_heads * shape.head_size);
  const Value key = rotated(raw_key);
  const Value value = shape.value_from_key ? normed(raw_key) : layer.input(builder.width(key));
  // From negligible to dominant, and one that overflows a softmax whose maximum leaves it out.
  std::vector<float> sinks = *layer.weights.vector(heads, 0, 8);
  sinks[1] = 150;
  const Value mixed =
      builder.attention(query, key, value, shape.head_size, scale, shape.window,
                        shape.sinks ? std::make_shared<const std::vector<float>>(sinks) : nullptr);
  if (!shape.shared) return mixed;
  return builder.add(mixed,
                     builder.shared_attention(rotated(layer.input(builder.width(query))), mixed, scale));
}

graph::Graph layers_of(const std::vector<Shape>& shapes) {
  Layer layer;
  Value sum = attend(layer, shapes[0]);
  for (size_t i = 1; i < shapes.size(); ++i) sum = layer.builder.add(sum, attend(layer, shapes[i]));
  return layer.finish(sum);
}

// Chunks that start inside pages. The second sequence generates its way out of short windows, and the others
// generate where long ones begin and end at the edges of splits.
Script three_sequences() {
  return {.sequences = make_sequences({462, 70, 290}, Layer::kInputs),
          .steps = side_by_side({prompt_then_generate(0, 450, 462, 75), prompt_then_generate(1, 3, 70, 3),
                                 prompt_then_generate(2, 250, 290, 41, 3)})};
}

TEST_P(Windows, OfEachLengthAlone) {
  for (const int window : sweep<int>({7, 200}, {1, 2, 32, 33, 45, 128, 257, 300, 1000})) {
    EXPECT_TRUE(matches_reference(layers_of({{.window = window}}), three_sequences(),
                                  GetParam().tolerances.attention))
        << window;
  }
}

TEST_P(Windows, TwoLengthsAndAFullLayerWithSinksAndSharing) {
  const graph::Graph graph = layers_of({{.window = 7, .sinks = true},
                                        {.sinks = true, .shared = true},
                                        {.window = 200, .value_from_key = true, .shared = true}});
  EXPECT_TRUE(matches_reference(graph, three_sequences(), GetParam().tolerances.attention));
}

TEST_P(Windows, HeadsOfRealModels) {
  const Script script{
      .sequences = make_sequences({75, 40}, Layer::kInputs),
      .steps = side_by_side({prompt_then_generate(0, 70, 75, 70), prompt_then_generate(1, 29, 40, 17, 3)})};
  for (const Shape& shape : sweep<Shape>(
           {{.head_size = 256, .kv_heads = 2, .group = 3, .rotated_pairs = 32, .window = 45},
            {.head_size = 512,
             .kv_heads = 1,
             .group = 8,
             .rotated_pairs = 256,
             .value_from_key = true,
             .shared = true}},
           {{.head_size = 64, .kv_heads = 2, .group = 8, .rotated_pairs = 32, .window = 20, .sinks = true},
            {.head_size = 256,
             .kv_heads = 1,
             .group = 8,
             .rotated_pairs = 128,
             .window = 33,
             .shared = true}})) {
    EXPECT_TRUE(matches_reference(layers_of({shape}), script, GetParam().tolerances.attention))
        << "heads of " << shape.head_size << " in groups of " << shape.group;
  }
}

TEST_P(Windows, ChunkingsAndBatchesChangeNoBits) {
  const graph::Graph graph = layers_of(
      {{.window = 7, .sinks = true}, {.window = 200}, {.head_size = 64, .group = 1, .window = 200}});
  const Transcript expected = play(*backend, graph, three_sequences());
  EXPECT_TRUE(is_identical(play(*open(7), graph, one_at_a_time(three_sequences())), expected));
  for (const int size : sweep<int>({97}, {1, 450})) {
    Script script = three_sequences();
    script.steps = side_by_side({prompt_then_generate(0, 450, 462, size, 5)});
    EXPECT_TRUE(is_identical(play(*backend, graph, script), expected)) << "chunks of " << size;
  }
}

// The two kinds of page have the same numbers, and only one kind is wiped.
TEST_P(Windows, WipedPagesHoldZeros) {
  const graph::Graph graph = layers_of({{.window = 200}, {}});
  Script script = with_memory_for(
      graph,
      {.sequences = make_sequences({100}, Layer::kInputs),
       .steps = {{{0, Role::prompt, 0, 96}}, {{0, Role::prompt, 96, 3}}, {{0, Role::generated, 99, 1}}}});
  const auto play_on = [&](Backend& device) {
    const auto program = device.compile(graph, capacity_for(script));
    play(*program, script);
    program->wipe({.window_pages = std::vector<int32_t>{2, 0}});
    Script after = script;
    after.steps.erase(after.steps.begin());
    return play(*program, after);
  };
  EXPECT_TRUE(
      is_close(play_on(*backend), play_on(*reference::open_backend()), GetParam().tolerances.attention));
}

}  // namespace
}  // namespace scoria::testing
