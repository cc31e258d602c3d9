// The protocol of Program: steps in flight, faults, allocation and profiles.
#include <algorithm>
#include <cmath>

#include "backend/conformance/allocation_count.h"
#include "backend/conformance/conformance.h"
#include "backend/conformance/seeded_weights.h"
#include "graph/builder.h"

namespace scoria::testing {
namespace {

constexpr Capacity kCapacity{.rows = 128, .sequences = 4, .outputs = 128, .context = 64, .pages = 8};
constexpr int32_t kFeedBack[] = {kLastSampled};

Segment fed_back(const Sequence& sequence, int position, bool keep_logits) {
  return {.slot = sequence.slot,
          .role = Role::generated,
          .start = position,
          .tokens = kFeedBack,
          .pages = sequence.pages,
          .outputs = 1,
          .keep_logits = keep_logits,
          .sampling = sequence.sampling};
}

TEST_P(Steps, LastSampledTokensWithTwoStepsInFlight) {
  constexpr int kPrompt = 28;
  constexpr int kLength = 38;
  const auto program = backend->compile(small_decoder(kAffine4), kCapacity);
  Script script{.sequences = make_sequences({kLength, kLength}, kDecoderVocabulary),
                .steps = {{{0, Role::prompt, 0, kPrompt, 2}, {1, Role::prompt, 0, kPrompt, 1}}}};
  script.sequences[0].sampling = {.temperature = 30, .seed = 1};
  script.sequences[1].sampling = {.temperature = 30, .seed = 2};
  Transcript found = play(*program, script);

  // The sequences swap places from step to step: the slot names them, not the row.
  const auto submit = [&](int position) {
    const Segment step[] = {fed_back(script.sequences[position % 2], position, true),
                            fed_back(script.sequences[1 - position % 2], position, true)};
    program->submit(step);
  };
  submit(kPrompt);
  for (int position = kPrompt; position < kLength; ++position) {
    if (position + 1 < kLength) submit(position + 1);
    int sequence = position % 2;
    for (const Output& output : program->wait()) {
      found[{sequence, position}] = {output.token, {output.logits.begin(), output.logits.end()}};
      sequence = 1 - sequence;
    }
  }

  for (int position = kPrompt; position < kLength; ++position) {
    for (int i = 0; i < 2; ++i) {
      script.sequences[i].tokens[position] = found.at({i, position - 1}).token;
      script.steps.push_back({{i, Role::generated, position, 1}});
    }
  }
  EXPECT_TRUE(is_identical(play(*program, script), found));
}

TEST_P(Steps, WipesBetweenStepsInFlight) {
  const auto program = backend->compile(small_decoder(kAffine4), kCapacity);
  const Sequence sequence = make_sequences({40}, kDecoderVocabulary)[0];
  const Segment steps[] = {
      {.tokens = sequence.tokens, .pages = sequence.pages, .outputs = 1, .keep_logits = true},
      fed_back(sequence, 40, true)};
  const auto read = [&] {
    const std::span<const float> logits = program->wait()[0].logits;
    return std::vector<float>(logits.begin(), logits.end());
  };
  program->submit({&steps[0], 1});
  const std::vector<float> first = read();
  program->wipe({.pages = std::span(sequence.pages).first(1)});
  program->submit({&steps[1], 1});
  const std::vector<float> second = read();

  program->submit({&steps[0], 1});
  program->wipe({.pages = std::span(sequence.pages).first(1)});
  program->submit({&steps[1], 1});
  EXPECT_EQ(read(), first);
  EXPECT_EQ(read(), second);
}

TEST_P(Steps, ReturnsLogitsOnlyWhereTheyAreKept) {
  const auto program = backend->compile(small_decoder(kAffine4), kCapacity);
  const Script script{.sequences = make_sequences({3, 3}, kDecoderVocabulary),
                      .steps = {{{0, Role::prompt, 0, 3, 2}, {1, Role::prompt, 0, 3, 1}}}};
  const Transcript expected = play(*program, script);
  const Sequence& first = script.sequences[0];
  const Sequence& second = script.sequences[1];
  const Segment step[] = {
      {.slot = 0, .tokens = first.tokens, .pages = first.pages, .outputs = 2},
      {.slot = 1, .tokens = second.tokens, .pages = second.pages, .outputs = 1, .keep_logits = true}};
  program->submit(step);
  const std::span<const Output> outputs = program->wait();
  ASSERT_EQ(outputs.size(), 3);
  EXPECT_TRUE(outputs[0].logits.empty() && outputs[1].logits.empty());
  EXPECT_EQ(outputs[1].token, expected.at({0, 2}).token);
  EXPECT_TRUE(std::ranges::equal(outputs[2].logits, expected.at({1, 2}).logits));
}

TEST_P(Steps, InputThatIsNotFiniteSpoilsOnlyItsSequence) {
  constexpr int32_t kNanToken = kDecoderVocabulary;
  constexpr int32_t kInfiniteToken = kDecoderVocabulary + 1;
  constexpr int kFaultAt[] = {0, 17, 36};  // by sequence; the first has none
  const auto table = SeededWeights().table(kDecoderVocabulary + 2, kDecoderWidth);
  table->set(kNanToken, 77, NAN);
  table->set(kInfiniteToken, 5, INFINITY);
  for (const WeightFormat& format : {kBf16, kAffine4}) {
    SCOPED_TRACE(to_string(format));
    const auto program = backend->compile(small_decoder(format, table), kCapacity);
    Script script{
        .sequences = make_sequences({40, 40, 40}, kDecoderVocabulary),
        .steps = side_by_side({prompt_then_generate(1, 35, 40, 35), prompt_then_generate(0, 35, 40, 35),
                               prompt_then_generate(2, 35, 40, 35)})};
    script.sequences[2].sampling = {.temperature = 1, .top_k = 5, .top_p = 0.5F};
    const Script healthy = script;
    const Transcript expected = play(*program, healthy);

    script.sequences[1].tokens[kFaultAt[1]] = kNanToken;
    script.sequences[2].tokens[kFaultAt[2]] = kInfiniteToken;
    Transcript bystander;
    for (const auto& [id, row] : play(*program, script)) {
      if (id.sequence == 0) {
        bystander[id] = row;
      } else if (id.position >= kFaultAt[id.sequence]) {
        EXPECT_EQ(row.token, kNotFinite) << id.sequence << ", " << id.position;
      }
    }
    EXPECT_TRUE(is_identical(bystander, expected));

    // The step that was queued before the host saw the fault must be harmless.
    const Segment surplus = fed_back(script.sequences[1], 40, false);
    program->submit({&surplus, 1});
    EXPECT_EQ(program->wait()[0].token, kNotFinite);

    // The spoiled pages go to other sequences without being wiped.
    EXPECT_TRUE(is_identical(play(*program, healthy), expected));
  }
}

TEST_P(Steps, WeightsThatAreNotFinite) {
  const Script script{.sequences = make_sequences({5}, 9),
                      .steps = side_by_side({prompt_then_generate(0, 4, 5, 4)})};
  for (const WeightFormat& format : {kBf16, kAffine4}) {
    for (const float fault : {NAN, INFINITY}) {
      SeededWeights weights;
      graph::Builder builder;
      const auto damaged = weights.matrix(64, 64, format);
      damaged->set(41, 7, fault);
      const graph::Value hidden = builder.linear(builder.embed(weights.table(9, 64)), damaged);
      const graph::Value logits =
          builder.select_outputs(builder.linear(hidden, weights.matrix(64, 64, format)));
      for (const auto& [id, row] : play(*backend, std::move(builder).finish(logits), script)) {
        EXPECT_EQ(row.token, kNotFinite)
            << to_string(format) << ", " << fault << ", position " << id.position;
      }
    }
  }
}

TEST_P(Steps, SteadyDecodingAllocatesNothing) {
  const auto program = backend->compile(small_decoder(kAffine4), kCapacity);
  Script script{.sequences = make_sequences({32, 32}, kDecoderVocabulary),
                .steps = {{{0, Role::prompt, 0, 4, 1}, {1, Role::prompt, 0, 4, 1}}}};
  const LogitEdit edits[] = {{.token = 3, .bias = 1}, {.token = 9, .seen = 1, .generated = 2}};
  script.sequences[1].sampling = {
      .temperature = 1, .top_k = 20, .top_p = 0.9F, .repetition_penalty = 1.1F, .edits = edits};
  play(*program, script);
  const auto decode = [&](int begin, int end) {
    for (int position = begin; position < end; ++position) {
      const Segment step[] = {fed_back(script.sequences[0], position, true),
                              fed_back(script.sequences[1], position, false)};
      program->submit(step);
      if (position > begin) program->wait();
    }
    program->wait();
  };
  decode(4, 12);
  const int64_t before = allocation_count();
  decode(12, 32);
  EXPECT_EQ(allocation_count(), before);
}

TEST_P(Steps, ProfilesBothRolesWithoutChangingResults) {
  const graph::Graph graph = small_decoder(kAffine4);
  const auto program = backend->compile(graph, kCapacity);
  const Script script{.sequences = make_sequences({12}, kDecoderVocabulary),
                      .steps = side_by_side({prompt_then_generate(0, 10, 12, 10)})};
  const Transcript expected = play(*program, script);
  program->start_profile();
  EXPECT_TRUE(is_identical(play(*program, script), expected));
  int64_t prompt_calls = 0;
  int64_t generated_bytes = 0;
  for (const KernelTime& kernel : program->finish_profile()) {
    EXPECT_FALSE(kernel.name.empty());
    prompt_calls += kernel.role == Role::prompt ? kernel.calls : 0;
    generated_bytes += kernel.role == Role::generated ? kernel.bytes : 0;
  }
  EXPECT_GT(prompt_calls, 0);
  EXPECT_GE(generated_bytes, 2 * weight_bytes_per_token(graph));
}

TEST_P(Steps, TimesItsPassesOnAGpu) {
  const graph::Graph graph = small_decoder(kAffine4);
  const auto program = backend->compile(graph, kCapacity);
  EXPECT_EQ(program->longest_pass_seconds(), 0);
  play(*program, {.sequences = make_sequences({12}, kDecoderVocabulary),
                  .steps = side_by_side({prompt_then_generate(0, 10, 12, 10)})});
  const double seconds = program->longest_pass_seconds();
  EXPECT_EQ(seconds > 0, !backend->runs_on_host());
  EXPECT_EQ(program->longest_pass_seconds(), seconds);
}

TEST_P(Steps, EstimatesMemory) {
  const graph::Graph graph = small_decoder(kBf16);
  int64_t stored = 0;
  for (const MatrixPtr& matrix : matrices_of(graph)) stored += matrix->stored_bytes();
  const MemoryEstimate estimate = backend->estimate(graph, kCapacity);
  EXPECT_GE(estimate.weight_bytes, stored);
  EXPECT_GT(estimate.scratch_bytes, 0);
  EXPECT_GE(estimate.page_bytes, kv_values_per_token(graph) * kPageTokens * 2);
}

}  // namespace
}  // namespace scoria::testing
