// Attention with its head norms, rotation and pages.
#include <cmath>

#include "backend/conformance/conformance.h"
#include "backend/conformance/seeded_weights.h"
#include "backend/reference/reference_backend.h"
#include "graph/builder.h"

namespace scoria::testing {
namespace {

constexpr int kInputs = 211;

struct Heads {
  int size;
  int kv_heads;
  int group;  // query heads for each KV head
  bool normed = false;
  int rotated_pairs = 0;
  float sharpness = 2;  // the standard deviation of the scores
};

// Queries, keys and values come straight from tables, so that no product blurs the comparison.
graph::Graph attention_alone(const Heads& heads) {
  SeededWeights weights;
  graph::Builder builder;
  const auto operand = [&](int count) {
    graph::Value x = builder.embed(weights.table(kInputs, count * heads.size));
    if (heads.normed) x = builder.rms_norm(x, weights.norm(heads.size));
    return heads.rotated_pairs > 0 ? builder.rope(x, rotation(heads.rotated_pairs), heads.size) : x;
  };
  const graph::Value query = operand(heads.kv_heads * heads.group);
  const graph::Value key = operand(heads.kv_heads);
  const graph::Value value = builder.embed(weights.table(kInputs, heads.kv_heads * heads.size));
  const float scale = heads.sharpness / std::sqrt(static_cast<float>(heads.size));
  const graph::Value logits = builder.select_outputs(builder.attention(query, key, value, heads.size, scale));
  return std::move(builder).finish(logits);
}

TEST_P(Attention, HeadShapes) {
  const Script script{
      .sequences = make_sequences({75, 40}, kInputs),
      .steps = side_by_side({prompt_then_generate(0, 70, 75, 70), prompt_then_generate(1, 29, 40, 17, 3)})};
  for (const Heads& heads :
       {Heads{.size = 32, .kv_heads = 3, .group = 1},
        Heads{.size = 64, .kv_heads = 2, .group = 7, .rotated_pairs = 32},
        Heads{.size = 64, .kv_heads = 1, .group = 3, .normed = true, .rotated_pairs = 12},
        Heads{.size = 128, .kv_heads = 2, .group = 2, .normed = true, .rotated_pairs = 64}}) {
    EXPECT_TRUE(matches_reference(attention_alone(heads), script, GetParam().tolerances.attention))
        << "heads of " << heads.size << " in groups of " << heads.group;
  }
}

constexpr Heads kSmallHeads{.size = 32, .kv_heads = 2, .group = 2, .normed = true, .rotated_pairs = 16};

TEST_P(Attention, LengthsAroundPagesTilesAndSplits) {
  Script script{.sequences = make_sequences({601}, kInputs)};
  int position = 0;
  for (const int boundary : {32, 64, 128, 256, 512, 599}) {
    script.steps.push_back({{0, Role::prompt, position, boundary - 2 - position}});
    for (position = boundary - 2; position < boundary + 2; ++position) {
      script.steps.push_back({{0, Role::generated, position, 1}});
    }
  }
  EXPECT_TRUE(matches_reference(attention_alone(kSmallHeads), script, GetParam().tolerances.attention));
}

// Enough tiles of keys for every stage of a kernel's pipeline to be used again.
TEST_P(Attention, LongPromptsAtPublishedHeadSizes) {
  const Script script{.sequences = make_sequences({540}, kInputs),
                      .steps = side_by_side({prompt_then_generate(0, 539, 540, 400)})};
  for (const int size : {64, 128, 256}) {
    const graph::Graph graph = attention_alone({.size = size, .kv_heads = 1, .group = 1});
    EXPECT_TRUE(matches_reference(graph, script, GetParam().tolerances.attention)) << "heads of " << size;
  }
}

TEST_P(Attention, RotatesOneTokenOfEachOfSeveralSequences) {
  const std::vector<int> lengths = {3, 34, 9, 66, 2, 21};
  std::vector<std::vector<Piece>> lanes;
  lanes.reserve(lengths.size());
  for (int i = 0; i < lengths.size(); ++i) {
    lanes.push_back(prompt_then_generate(i, lengths[i] - 1, lengths[i], lengths[i]));
  }
  const Script script{.sequences = make_sequences(lengths, kInputs), .steps = side_by_side(lanes)};
  EXPECT_TRUE(matches_reference(attention_alone(kSmallHeads), script, GetParam().tolerances.attention));
}

// Scores of a hundred overflow a softmax that does not subtract their maximum. They also magnify the
// rounding of the keys in proportion.
TEST_P(Attention, LargeScores) {
  Heads heads = kSmallHeads;
  heads.sharpness = 40;
  const Script script{.sequences = make_sequences({140}, kInputs),
                      .steps = side_by_side({prompt_then_generate(0, 136, 140, 136)})};
  const double magnified = heads.sharpness / kSmallHeads.sharpness * GetParam().tolerances.attention;
  EXPECT_TRUE(matches_reference(attention_alone(heads), script, magnified));
}

// One wiped page stands for all the earlier positions, which would take too long to compute.
TEST_P(Attention, LargePositions) {
  constexpr int kStart = 1250 * kPageTokens;
  Script script{.sequences = make_sequences({kStart + 12}, kInputs),
                .steps = {{{0, Role::prompt, kStart, 10}},
                          {{0, Role::generated, kStart + 10, 1}},
                          {{0, Role::generated, kStart + 11, 1}}}};
  std::vector<int32_t>& pages = script.sequences[0].pages;
  pages.assign(pages.size(), 0);
  pages.back() = 1;
  const auto play_on = [&](Backend& device) {
    const auto program = device.compile(attention_alone(kSmallHeads), capacity_for(script));
    program->wipe({.pages = std::span(pages).first(1)});
    return play(*program, script);
  };
  // Here the error in a score is the relative error of the output: the zeros dominate the softmax's sum.
  EXPECT_TRUE(
      is_close(play_on(*backend), play_on(*reference::open_backend()), 2 * GetParam().tolerances.attention));
}

TEST_P(Attention, WipedPagesHoldZeros) {
  const Script before{.sequences = make_sequences({100}, kInputs), .steps = {{{0, Role::prompt, 0, 96}}}};
  const Script after{.sequences = before.sequences,
                     .steps = {{{0, Role::prompt, 96, 3}}, {{0, Role::generated, 99, 1}}}};
  const auto play_on = [&](Backend& device) {
    const auto program = device.compile(attention_alone(kSmallHeads), capacity_for(before));
    play(*program, before);
    program->wipe({.pages = std::vector<int32_t>{2, 0}});
    return play(*program, after);
  };
  EXPECT_TRUE(
      is_close(play_on(*backend), play_on(*reference::open_backend()), GetParam().tolerances.attention));
}

}  // namespace
}  // namespace scoria::testing
