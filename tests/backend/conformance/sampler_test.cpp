// The back end draws the token that the reference sampler draws from the same logits.
#include "backend/reference/sampler.h"

#include <cmath>

#include "backend/conformance/conformance.h"
#include "backend/conformance/seeded_weights.h"
#include "graph/builder.h"

namespace scoria::testing {
namespace {

// Token t's logits are row t of the table.
graph::Graph logits_from(MatrixPtr table) {
  graph::Builder builder;
  const graph::Value logits = builder.select_outputs(builder.embed(std::move(table)));
  return std::move(builder).finish(logits);
}

// Rows take turns: peaked, full of ties (of both zeros, too), nearly flat, and far below zero.
MatrixPtr varied_logits(int rows, int vocabulary) {
  SeededWeights weights;
  const auto table = std::make_shared<StoredMatrix>(rows, vocabulary, kF32);
  for (int row = 0; row < rows; ++row) {
    for (int token = 0; token < vocabulary; ++token) {
      const float x = weights.uniform(-3, 3) * weights.uniform(0, 2) * weights.uniform(0, 2);
      const float kinds[] = {x, std::round(x / 4), x / 16, x - 300};
      table->set(row, token, kinds[row % 4]);
    }
  }
  return table;
}

std::vector<LogitEdit> edits_for(int vocabulary) {
  SeededWeights weights;
  std::vector<LogitEdit> edits;
  for (int token = vocabulary - 1; token >= 0; token -= 2 + vocabulary / 700) {
    const int kind = static_cast<int>(edits.size() % 4);
    edits.push_back({.token = token,
                     .bias = kind == 0 ? weights.uniform(-9, 9) : 0,
                     .seen = kind > 0 ? 1 : 0,
                     .generated = kind > 1 ? kind : 0});
  }
  return {edits.rbegin(), edits.rend()};
}

std::vector<Sampling> settings(int vocabulary, std::span<const LogitEdit> edits) {
  return {{},
          {.temperature = 1},
          {.temperature = 1e-3F},
          {.temperature = 2, .top_k = 1},
          {.temperature = 5, .top_k = 5},
          {.temperature = 3, .top_k = vocabulary / 2},
          {.temperature = 1, .top_k = vocabulary + 9},
          {.temperature = 0.7F, .top_p = 0.9F},
          {.temperature = 4, .top_p = 0.31F},
          {.temperature = 1, .top_p = 1e-6F},
          {.temperature = 2, .min_p = 0.3F},
          {.temperature = 1, .min_p = 1},
          {.temperature = 3, .top_k = 40, .top_p = 0.71F, .min_p = 0.05F},
          {.repetition_penalty = 3, .edits = edits},
          {.presence_penalty = -2, .frequency_penalty = -1.5F, .edits = edits},
          {.temperature = 1.5F,
           .top_k = 20,
           .top_p = 0.93F,
           .repetition_penalty = 1.3F,
           .presence_penalty = 0.5F,
           .frequency_penalty = 0.25F,
           .edits = edits}};
}

// One sequence for each setting, all in one batch.
void expect_reference_draws(Backend& backend, int vocabulary, int draws) {
  const MatrixPtr table = varied_logits(4, vocabulary);
  const std::vector<LogitEdit> edits = edits_for(vocabulary);
  const std::vector<Sampling> all = settings(vocabulary, edits);
  Script script{.sequences = make_sequences(std::vector<int>(all.size(), draws), 4)};
  std::vector<std::vector<Piece>> lanes;
  for (int i = 0; i < all.size(); ++i) {
    Sequence& sequence = script.sequences[i];
    sequence.sampling = all[i];
    sequence.sampling.seed = mix64(i);
    for (int position = 0; position < draws; ++position) sequence.tokens[position] = position % 4;
    lanes.push_back(prompt_then_generate(i, draws / 2, draws, 1 + draws / 8, 1 + draws / 8));
  }
  script.steps = side_by_side(lanes);

  MatrixRows stored;
  stored.read(*table, 0, 4);
  std::vector<float> logits(vocabulary);
  for (const auto& [id, row] : play(backend, logits_from(table), script)) {
    stored.dequantize(id.position % 4, logits);
    EXPECT_TRUE(row.logits == logits) << "kept logits are those before any edit; setting " << id.sequence;
    EXPECT_EQ(row.token, reference::sample(logits, script.sequences[id.sequence].sampling, id.position))
        << "vocabulary " << vocabulary << ", setting " << id.sequence << ", position " << id.position;
  }
}

TEST_P(Sampler, SmallVocabulary) {
  expect_reference_draws(*backend, 7, 32);
}

TEST_P(Sampler, RaggedVocabulary) {
  expect_reference_draws(*backend, 4099, 32);
}

TEST_P(Sampler, LargeVocabulary) {
  expect_reference_draws(*backend, 151'936, 4);
}

TEST_P(Sampler, CountsTheTokenThatTheHostHasNotSeen) {
  constexpr int kVocabulary = 12;
  // Each token predicts itself, so that a draw turns on whether it was counted.
  SeededWeights weights;
  const auto table = weights.table(kVocabulary, kVocabulary);
  for (int token = 0; token < kVocabulary; ++token) table->set(token, token, 4);
  const auto program = backend->compile(logits_from(table), {.context = 64, .pages = 2});
  const std::vector<int32_t> pages = {0, 1};
  const std::vector<LogitEdit> edits = {
      {.token = 2, .bias = 0.5F}, {.token = 5, .seen = 1}, {.token = 8, .seen = 1, .generated = 1}};

  int32_t previous = 0;
  int decisive = 0;
  for (int position = 0; position < 64; ++position) {
    const int32_t token = position == 0 ? 3 : kLastSampled;
    const Segment segment{.role = Role::generated,
                          .start = position,
                          .tokens = {&token, 1},
                          .pages = pages,
                          .outputs = 1,
                          .keep_logits = true,
                          .sampling = {.temperature = position % 4 == 0 ? 0 : 1.0F,
                                       .seed = 5,
                                       .repetition_penalty = 1.6F,
                                       .presence_penalty = 0.4F,
                                       .frequency_penalty = 0.7F,
                                       .edits = position % 3 == 0 ? std::span<const LogitEdit>() : edits}};
    program->submit({&segment, 1});
    const Output output = program->wait()[0];
    const auto uncounted = position == 0 ? std::nullopt : std::optional(previous);
    ASSERT_EQ(output.logits[uncounted.value_or(3)], 4) << position;
    ASSERT_EQ(output.token, reference::sample(output.logits, segment.sampling, position, uncounted))
        << position;
    decisive += output.token != reference::sample(output.logits, segment.sampling, position) ? 1 : 0;
    previous = output.token;
  }
  EXPECT_GT(decisive, 10);
}

TEST_P(Sampler, OneLogitThatIsNotFinite) {
  constexpr int kVocabulary = 4099;
  const auto table = SeededWeights().table(4, kVocabulary);
  table->set(0, 0, NAN);
  table->set(1, kVocabulary - 1, INFINITY);
  table->set(2, 2000, -INFINITY);
  Script script{.sequences = make_sequences({4, 4}, 4),
                .steps = {{{0, Role::prompt, 0, 4}, {1, Role::generated, 0, 4}}}};
  for (Sequence& sequence : script.sequences) sequence.tokens = {0, 1, 2, 3};
  script.sequences[1].sampling = {.temperature = 1, .top_k = 9, .top_p = 0.5F};
  for (const auto& [id, row] : play(*backend, logits_from(table), script)) {
    EXPECT_EQ(row.token == kNotFinite, id.position < 3) << id.sequence << ", " << id.position;
  }
}

}  // namespace
}  // namespace scoria::testing
