// The back end draws the token that the reference sampler draws from the same logits.
#include "backend/reference/sampler.h"

#include <algorithm>
#include <cmath>
#include <thread>

#include "backend/conformance/allocation_count.h"
#include "backend/conformance/conformance.h"
#include "backend/conformance/seeded_weights.h"
#include "base/integers.h"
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

// Masks take turns: half of the tokens, one token, a sixteenth, no mask, and the last token alone. Bits past
// the vocabulary are set, and each call overwrites the words of the one before.
class SeededMasks : public MaskSource {
 public:
  explicit SeededMasks(int vocabulary) : vocabulary_(vocabulary), words_(ceil_div(vocabulary, 32)) {}

  std::span<const uint32_t> mask(int position) override {
    const int kind = position % 5;
    if (kind == 3) return {};
    for (size_t i = 0; i < words_.size(); ++i) {
      const auto half = [&](int draw) { return static_cast<uint32_t>(keyed_random(4 * position + draw, i)); };
      words_[i] = kind == 0 ? half(0) : kind == 2 ? half(0) & half(1) & half(2) & half(3) : 0;
    }
    const auto token = static_cast<int>(kind == 4 ? vocabulary_ - 1 : mix64(position) % vocabulary_);
    words_[token / 32] |= 1U << token % 32;
    if (vocabulary_ % 32 != 0) words_.back() |= ~0U << vocabulary_ % 32;
    return words_;
  }

 private:
  int vocabulary_;
  std::vector<uint32_t> words_;
};

// One sequence for each setting, all in one batch. With `masks`, a second for each setting asks that source.
void expect_reference_draws(Backend& backend, int vocabulary, int draws, MaskSource* masks = nullptr) {
  const MatrixPtr table = varied_logits(4, vocabulary);
  const std::vector<LogitEdit> edits = edits_for(vocabulary);
  std::vector<Sampling> all;
  for (Sampling sampling : settings(vocabulary, edits)) {
    all.push_back(sampling);
    sampling.masks = masks;
    if (masks != nullptr) all.push_back(sampling);
  }
  Script script{.sequences = make_sequences(std::vector<int>(all.size(), draws), 4)};
  std::vector<std::vector<Piece>> lanes;
  for (int i = 0; i < all.size(); ++i) {
    Sequence& sequence = script.sequences[i];
    sequence.sampling = all[i];
    sequence.sampling.seed = mix64(i);
    for (int position = 0; position < draws; ++position) sequence.tokens[position] = position % 4;
    // Only a segment's last row is masked, so masked sequences end theirs at different positions.
    const bool is_masked = all[i].masks != nullptr;
    const int size = 1 + draws / 8;
    lanes.push_back(
        prompt_then_generate(i, draws / 2 - (is_masked ? i % 3 : 0), draws, size, is_masked ? 1 : size));
  }
  script.steps = side_by_side(lanes);

  MatrixRows stored;
  stored.read(*table, 0, 4);
  std::vector<float> logits(vocabulary);
  for (const auto& [id, row] : play(backend, logits_from(table), script)) {
    stored.dequantize(id.position % 4, logits);
    EXPECT_TRUE(row.logits == logits) << "kept logits are those before any edit; setting " << id.sequence;
    const Sampling& sampling = script.sequences[id.sequence].sampling;
    const auto ends_here = [&](const Piece& piece) { return piece.start + piece.count == id.position + 1; };
    const bool is_masked = sampling.masks != nullptr && std::ranges::any_of(lanes[id.sequence], ends_here);
    const auto mask = is_masked ? masks->mask(id.position) : std::span<const uint32_t>();
    EXPECT_EQ(row.token, reference::sample(logits, sampling, id.position, std::nullopt, mask))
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

TEST_P(Sampler, MaskedRowsAmongOthers) {
  for (const int vocabulary : sweep<int>({4099}, {7, 64})) {
    SeededMasks masks(vocabulary);
    expect_reference_draws(*backend, vocabulary, 32, &masks);
  }
}

// Notes when it is asked. Step i is at position i + 1.
class WatchedMasks final : public SeededMasks {
 public:
  using SeededMasks::SeededMasks;

  std::span<const uint32_t> mask(int position) override {
    const int step = position - 1;
    ++calls;
    untimely += submitted > step && waited == step && std::this_thread::get_id() == caller_ ? 0 : 1;
    return SeededMasks::mask(position);
  }

  int submitted = 0;
  int waited = 0;
  int calls = 0;
  int untimely = 0;

 private:
  std::thread::id caller_ = std::this_thread::get_id();
};

TEST_P(Sampler, AsksForMasksLateWithTwoStepsInFlight) {
  constexpr int kVocabulary = 70;
  constexpr int kSteps = 20;
  const MatrixPtr table = varied_logits(kVocabulary, kVocabulary);
  const auto program =
      backend->compile(logits_from(table), {.rows = 4, .sequences = 3, .outputs = 2, .context = 32});
  WatchedMasks masks(kVocabulary);
  const Sampling masked{.temperature = 2, .top_k = 9, .seed = 3, .masks = &masks};
  const Sampling unmasked{.temperature = 2, .seed = 4};
  const int32_t pages[] = {0};  // the graph keeps nothing there
  const int32_t prompt[] = {5, 6};
  const int32_t fed_back[] = {kLastSampled};
  const auto submit = [&] {
    const int step = masks.submitted;
    const auto segment = [&](int slot, const Sampling& sampling) {
      return Segment{.slot = slot,
                     .role = step == 0 ? Role::prompt : Role::generated,
                     .start = step == 0 ? 0 : step + 1,
                     .tokens = step == 0 ? std::span<const int32_t>(prompt) : fed_back,
                     .pages = pages,
                     .outputs = 1,
                     .sampling = sampling};
    };
    // The third wants no token, and so no mask.
    const Segment segments[] = {segment(0, unmasked),
                                segment(1, masked),
                                {.slot = 2,
                                 .role = Role::generated,
                                 .tokens = std::span(prompt).first(1),
                                 .pages = pages,
                                 .sampling = masked}};
    program->submit(std::span(segments).first(step % 2 == 0 ? 2 : 3));
    ++masks.submitted;
  };

  int32_t tokens[kSteps + 1][2] = {{prompt[1], prompt[1]}};
  int64_t allocations = 0;
  submit();
  for (int step = 0; step < kSteps; ++step) {
    if (step == kSteps / 2) allocations = allocation_count();
    if (step + 1 < kSteps) submit();
    const std::span<const Output> outputs = program->wait();
    ASSERT_EQ(masks.calls, ++masks.waited);
    for (int i = 0; i < 2; ++i) tokens[step + 1][i] = outputs[i].token;
  }
  EXPECT_EQ(allocation_count(), allocations);
  EXPECT_EQ(masks.untimely, 0);

  MatrixRows stored;
  stored.read(*table, 0, kVocabulary);
  std::vector<float> logits(kVocabulary);
  for (int position = 1; position <= kSteps; ++position) {
    stored.dequantize(tokens[position - 1][0], logits);
    ASSERT_EQ(tokens[position][0], reference::sample(logits, unmasked, position)) << position;
    stored.dequantize(tokens[position - 1][1], logits);
    ASSERT_EQ(tokens[position][1],
              reference::sample(logits, masked, position, std::nullopt, masks.SeededMasks::mask(position)))
        << position;
  }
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
  Script script{.sequences = make_sequences({4, 4, 4}, 4),
                .steps = {{{0, Role::prompt, 0, 4}, {1, Role::generated, 0, 4}}}};
  for (Sequence& sequence : script.sequences) sequence.tokens = {0, 1, 2, 3};
  script.sequences[1].sampling = {.temperature = 1, .top_k = 9, .top_p = 0.5F};
  SeededMasks masks(kVocabulary);  // a fault shows even in a token that is ruled out
  script.sequences[2].sampling.masks = &masks;
  for (const Piece& piece : cut(2, Role::generated, 0, 4, 1)) script.steps.push_back({piece});
  for (const auto& [id, row] : play(*backend, logits_from(table), script)) {
    EXPECT_EQ(row.token == kNotFinite, id.position < 3) << id.sequence << ", " << id.position;
  }
}

}  // namespace
}  // namespace scoria::testing
