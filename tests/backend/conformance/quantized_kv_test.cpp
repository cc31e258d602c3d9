// Keys and values of 8 and 4 bits.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "backend/conformance/conformance.h"
#include "backend/conformance/layer.h"
#include "backend/reference/reference_backend.h"
#include "support/residue.h"

namespace scoria::testing {
namespace {

using graph::Value;

graph::Graph with_kv_bits(graph::Graph graph, int bits) {
  for (graph::KvState& state : graph.states) state.bits = bits;
  return graph;
}

// A back end's own rounding can move a number over the edge of a code, which no useful tolerance covers. Keys
// and values that are small integers, straight from a table, are mixed without rounding in any order.
Value integers(Layer& layer, int width) {
  const auto table = layer.weights.table(Layer::kInputs, width);
  for (int i = 0; i < Layer::kInputs * width; ++i)
    table->set(i / width, i % width, std::round(layer.weights.uniform(-1800, 1800)) / 1024);
  return layer.builder.embed(table);
}

// A windowed layer with sinks, and a full one that a third reads too.
graph::Graph three_layers(int head_size, int group, int bits) {
  Layer layer;
  const float scale = 2 / std::sqrt(static_cast<float>(head_size));
  const auto attend = [&](int window, const VectorPtr& sinks) {
    const Value query = layer.input(2 * group * head_size);
    const Value key = integers(layer, 2 * head_size);
    return layer.builder.attention(query, key, integers(layer, 2 * head_size), head_size, scale, window,
                                   sinks);
  };
  const Value windowed = attend(45, layer.weights.vector(2 * group, 0, 8));
  const Value full = attend(0, nullptr);
  const Value shared = layer.builder.shared_attention(layer.input(2 * group * head_size), full, scale);
  return with_kv_bits(layer.finish_with_features({windowed, full, shared}), bits);
}

Script all_roles_and_sights() {
  return {.sequences = make_sequences({290, 40}, Layer::kInputs),
          .steps = {{{0, Role::prompt, 0, 150, 0}, seeing(Sight::whole, 1, 0, 29)},
                    {{1, Role::generated, 29, 3}, seeing(Sight::ahead_in_windows, 0, 150, 103)},
                    {{0, Role::generated, 253, 1}, {1, Role::generated, 32, 1}},
                    {{0, Role::prompt, 254, 35, 0}, {1, Role::prompt, 33, 2}},
                    {{0, Role::generated, 289, 1}}}};
}

// The bound is that of 16 bits, which is less than the error of either format.
TEST_P(QuantizedKv, HoldsTheFormatsNumbers) {
  for (const int bits : {8, 4}) {
    for (const auto& [head_size, group] :
         sweep<std::pair<int, int>>({{64, 3}}, {{32, 7}, {160, 1}, {512, 2}})) {
      EXPECT_TRUE(matches_reference(three_layers(head_size, group, bits), all_roles_and_sights(),
                                    GetParam().tolerances.attention))
          << bits << " bits, heads of " << head_size;
    }
  }
}

// Rounding a normal number to steps of a 2^(bits - 1)-th of its group's largest costs about 1.4 / 2^bits of
// it. Scores with a deviation of 1 pass the keys' error on as it is, and the worst row has twice the mean.
TEST_P(QuantizedKv, ComesAfterNormsAndRotation) {
  Layer layer;
  const auto heads = [&](int count) {
    return layer.builder.rms_norm(layer.input(count * 64), layer.weights.norm(64));
  };
  const Value query = layer.builder.rope(heads(6), rotation(24), 64);
  const Value key = layer.builder.rope(heads(2), rotation(24), 64);
  const graph::Graph graph = layer.finish(layer.builder.attention(query, key, heads(2), 64, 0.125F));
  const Transcript exact = play(*reference::open_backend(), graph, two_roles());
  for (const int bits : {8, 4}) {
    const Transcript found = play(*backend, with_kv_bits(graph, bits), two_roles());
    EXPECT_TRUE(is_close(found, exact, 2 * std::numbers::sqrt2 * 1.4 / (1 << bits))) << bits;
    EXPECT_FALSE(is_close(found, exact, 0.7 / (1 << bits))) << bits;
  }
}

TEST_P(QuantizedKv, ChunkingsBatchesAndThreadsChangeNoBits) {
  for (const int bits : sweep<int>({4}, {8})) {
    const graph::Graph graph = with_kv_bits(small_hybrid(kAffine4), bits);
    Script script{
        .sequences = make_sequences({270, 50}, kDecoderVocabulary),
        .steps = side_by_side({prompt_then_generate(0, 257, 270, 257), prompt_then_generate(1, 33, 50, 33)})};
    const Transcript expected = play(*backend, graph, script);
    script.steps =
        side_by_side({prompt_then_generate(1, 33, 50, 32, 5), prompt_then_generate(0, 257, 270, 64, 3)});
    EXPECT_TRUE(is_identical(play(*open(16), graph, one_at_a_time(script)), expected)) << bits;
  }
}

TEST_P(QuantizedKv, PagesAreSmallMoveAndAreWiped) {
  constexpr Capacity kCapacity{.rows = 64, .outputs = 64, .context = 96, .pages = 5, .window_pages = 5};
  const MemoryEstimate wide = backend->estimate(three_layers(64, 3, 16), kCapacity);
  for (const auto& [bits, share] : {std::pair(8, 0.55), std::pair(4, 0.32)}) {
    SCOPED_TRACE(bits);
    const graph::Graph graph = three_layers(64, 3, bits);
    const MemoryEstimate sizes = backend->estimate(graph, kCapacity);
    EXPECT_LE(sizes.page_bytes, share * wide.page_bytes);
    EXPECT_LE(sizes.window_page_bytes, share * wide.window_page_bytes);

    Script script = with_memory_for(graph, {.sequences = make_sequences({70}, Layer::kInputs)});
    Sequence& sequence = script.sequences[0];
    const auto held = [&] { return Holdings{sequence.pages, sequence.window_pages}; };
    const auto program = backend->compile(graph, kCapacity);
    sequence.pages = sequence.window_pages = {0, 1, 2};
    script.steps = {{{0, Role::prompt, 0, 60}}};
    play(*program, script);
    std::vector<std::byte> bytes(3 * (sizes.page_bytes + sizes.window_page_bytes));
    program->read(held(), bytes);
    script.steps = {{{0, Role::prompt, 60, 9}}, {{0, Role::generated, 69, 1}}};
    const Transcript expected = play(*program, script);

    program->wipe(held());
    program->wipe_scratch();
    EXPECT_EQ(residue_of(*program).size(), 0);
    const auto on_zeros = reference::open_backend()->compile(graph, kCapacity);
    on_zeros->wipe(held());
    EXPECT_TRUE(is_close(play(*program, script), play(*on_zeros, script), GetParam().tolerances.attention));

    sequence.pages = {4, 0, 3};
    sequence.window_pages = {2, 3, 1};
    program->write(held(), bytes);
    EXPECT_TRUE(is_identical(play(*program, script), expected));
  }
}

// Codes cannot hold a NaN, so the scale must.
TEST_P(QuantizedKv, KeysAndValuesThatAreNotFiniteShow) {
  Layer layer;
  const auto keys = layer.weights.table(Layer::kInputs, 128);
  const auto values = layer.weights.table(Layer::kInputs, 128);
  keys->set(1, 77, NAN);
  values->set(2, 5, NAN);
  values->set(3, 40, -INFINITY);
  const Value query = layer.input(384);
  const Value key = layer.builder.embed(keys);
  const graph::Graph graph =
      layer.finish(layer.builder.attention(query, key, layer.builder.embed(values), 64, 0.25F));
  Script script{.sequences = make_sequences({3, 3, 3, 3}, 1), .steps = {{}, {}}};
  for (int i = 0; i < 4; ++i) {
    script.sequences[i].tokens[1] = i;
    script.steps[0].push_back({i, Role::prompt, 0, 2, 1});
    script.steps[1].push_back({i, Role::generated, 2, 1});
  }
  for (const int bits : sweep<int>({4}, {8})) {
    for (const auto& [id, row] : play(*backend, with_kv_bits(graph, bits), script))
      EXPECT_EQ(row.token == kNotFinite, id.sequence > 0) << bits << " bits, sequence " << id.sequence;
  }
}

}  // namespace
}  // namespace scoria::testing
