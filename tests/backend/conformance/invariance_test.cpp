// A row's logits depend on its sequence's tokens and roles, and on nothing else.
#include <algorithm>

#include "backend/conformance/conformance.h"
#include "backend/conformance/seeded_weights.h"
#include "graph/builder.h"

namespace scoria::testing {
namespace {

constexpr WeightFormat kFormats[] = {kBf16, kAffine4, kAffine8};
constexpr Capacity kCapacity{.rows = 300, .sequences = 24, .outputs = 300, .context = 320, .pages = 64};

Script one_sequence(int prompt_length, int length, int prompt_size, int generated_size = 1) {
  return {
      .sequences = make_sequences({length}, kDecoderVocabulary),
      .steps = side_by_side({prompt_then_generate(0, prompt_length, length, prompt_size, generated_size)})};
}

TEST_P(Invariance, DecoderMatchesTheReference) {
  for (const WeightFormat& format : kFormats) {
    // Errors of successive operations add in quadrature.
    const double bound = 2 * std::max(tolerance(format), GetParam().tolerances.attention);
    EXPECT_TRUE(matches_reference(small_decoder(format), one_sequence(45, 50, 40), bound))
        << to_string(format);
  }
}

TEST_P(Invariance, RunsThreadCountsAndCapacities) {
  const Script script = one_sequence(70, 74, 70);
  for (const WeightFormat& format : kFormats) {
    const graph::Graph graph = small_decoder(format);
    const auto program = backend->compile(graph, kCapacity);
    const Transcript expected = play(*program, script);
    EXPECT_TRUE(is_identical(play(*program, script), expected)) << to_string(format);
    for (const int threads : {1, 5}) {
      EXPECT_TRUE(is_identical(play(*open(threads), graph, script), expected))
          << to_string(format) << ", " << threads << " threads";
    }
  }
}

TEST_P(Invariance, PagePlacementsAndSharedPrefixes) {
  const auto program = backend->compile(small_decoder(kAffine4), kCapacity);
  Script script = one_sequence(100, 104, 100);
  const Transcript expected = play(*program, script);

  script.sequences[0].pages = {63, 7, 40, 6};
  script.sequences[0].slot = 23;
  EXPECT_TRUE(is_identical(play(*program, script), expected));

  script.sequences[0].pages = {63, 1, 12, 13};  // the first two were filled above
  script.steps[0] = {{0, Role::prompt, 64, 36}};
  EXPECT_TRUE(is_identical(play(*program, script), expected));
}

TEST_P(Invariance, PromptChunkings) {
  for (const WeightFormat& format : kFormats) {
    const auto program = backend->compile(small_decoder(format), kCapacity);
    const Transcript expected = play(*program, one_sequence(289, 291, 289));
    for (const int size : {31, 96, 144}) {  // the last two leave a lone row
      EXPECT_TRUE(is_identical(play(*program, one_sequence(289, 291, size)), expected))
          << to_string(format) << ", chunks of " << size;
    }
    for (const int size : {1, 2, 3, 5}) {
      EXPECT_TRUE(is_identical(play(*program, one_sequence(10, 10, size)), expected))
          << to_string(format) << ", chunks of " << size;
    }
  }
}

TEST_P(Invariance, RowsThatWantNoLogits) {
  const auto program = backend->compile(small_decoder(kAffine8), kCapacity);
  Script script{.sequences = make_sequences({60, 41}, kDecoderVocabulary),
                .steps = side_by_side({cut(0, Role::prompt, 0, 60, 20), cut(1, Role::prompt, 0, 41, 14)})};
  const Transcript expected = play(*program, script);
  constexpr int kOutputs[3][2] = {{0, 0}, {0, 3}, {1, 1}};
  for (int step = 0; step < 3; ++step) {
    for (int i = 0; i < 2; ++i) script.steps[step][i].outputs = kOutputs[step][i];
  }
  program->wipe({.pages = script.sequences[0].pages});
  EXPECT_TRUE(is_identical(play(*program, script), expected));
}

TEST_P(Invariance, BatchSizes) {
  // Sequence i generates i + 1 tokens, so the batch shrinks from twenty to one.
  std::vector<int> lengths;
  std::vector<std::vector<Piece>> lanes;
  for (int i = 0; i < 20; ++i) {
    const int prompt_length = 1 + i * 7 % 19;
    lengths.push_back(prompt_length + i + 1);
    lanes.push_back(prompt_then_generate(i, prompt_length, lengths[i], prompt_length));
  }
  Script batched{.sequences = make_sequences(lengths, kDecoderVocabulary), .steps = side_by_side(lanes)};
  for (Sequence& sequence : batched.sequences) {
    sequence.sampling = {.temperature = 20, .top_k = sequence.slot * 3, .seed = uint64_t(sequence.slot)};
  }
  for (const WeightFormat& format : kFormats) {
    const auto program = backend->compile(small_decoder(format), kCapacity);
    const Transcript expected = play(*program, batched);
    EXPECT_TRUE(is_identical(play(*program, one_at_a_time(batched)), expected)) << to_string(format);
  }
}

TEST_P(Invariance, LongRowsAtEveryBatchSize) {
  for (const WeightFormat& format : kFormats) {
    SeededWeights weights;
    graph::Builder builder;
    const graph::Value x = builder.embed(weights.table(kDecoderVocabulary, 4288));
    const graph::Value logits = builder.select_outputs(builder.linear(x, weights.matrix(45, 4288, format)));
    const auto program = backend->compile(std::move(builder).finish(logits), kCapacity);
    const Transcript expected = play(*program, one_sequence(70, 110, 70, 40));
    for (const int size : {1, 3, 17}) {
      EXPECT_TRUE(is_identical(play(*program, one_sequence(70, 110, size, size)), expected))
          << to_string(format) << ", " << size << " rows";
    }
  }
}

TEST_P(Invariance, StepsThatMixRoles) {
  const Script mixed{
      .sequences = make_sequences({12, 90, 8, 50}, kDecoderVocabulary),
      .steps = side_by_side({prompt_then_generate(0, 5, 12, 5), prompt_then_generate(1, 88, 90, 22),
                             prompt_then_generate(2, 1, 8, 1, 2), prompt_then_generate(3, 47, 50, 9)})};
  for (const WeightFormat& format : kFormats) {
    const auto program = backend->compile(small_decoder(format), kCapacity);
    const Transcript expected = play(*program, mixed);
    EXPECT_TRUE(is_identical(play(*program, one_at_a_time(mixed)), expected)) << to_string(format);
  }
}

TEST_P(Invariance, GeneratedRowsTogetherAndAfterRejectedOnes) {
  const auto program = backend->compile(small_decoder(kAffine4), kCapacity);
  const Transcript expected = play(*program, one_sequence(250, 268, 250));
  for (const int size : {4, 9}) {
    EXPECT_TRUE(is_identical(play(*program, one_sequence(250, 268, 250, size)), expected)) << size << " rows";
  }

  Script rejected = one_sequence(250, 268, 250);
  for (int32_t& token : rejected.sequences[0].tokens) token = 0;
  rejected.steps = {{{0, Role::generated, 253, 8}}};
  play(*program, rejected);
  Script accepted = one_sequence(250, 268, 250);
  accepted.steps = side_by_side({cut(0, Role::generated, 253, 268, 2)});
  EXPECT_TRUE(is_identical(play(*program, accepted), expected));
}

TEST_P(Invariance, RolesWhereTheyAgree) {
  if (!backend->roles_agree()) GTEST_SKIP() << "the roles round differently";
  for (const WeightFormat& format : weight_formats()) {
    if (format.group_size == 128) continue;  // the decoder's hidden width is no multiple of it
    const auto program = backend->compile(small_decoder(format), kCapacity);
    const Transcript expected = play(*program, one_sequence(290, 290, 290));
    EXPECT_TRUE(is_identical(play(*program, one_sequence(0, 290, 1)), expected)) << to_string(format);
  }
}

}  // namespace
}  // namespace scoria::testing
