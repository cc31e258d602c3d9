// A model with recurrent, windowed and expert layers keeps every promise that a plain decoder does.
#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "backend/conformance/allocation_count.h"
#include "backend/conformance/conformance.h"
#include "backend/conformance/seeded_weights.h"
#include "support/residue.h"

namespace scoria::testing {
namespace {

constexpr Capacity kCapacity{.rows = 200,
                             .sequences = 12,
                             .outputs = 200,
                             .context = 224,
                             .pages = 40,
                             .window_pages = 40,
                             .states = 12};

Script one_sequence(const graph::Graph& graph, int prompt_length, int length, int prompt_size,
                    int generated_size = 1) {
  return with_memory_for(
      graph,
      {.sequences = make_sequences({length}, kDecoderVocabulary),
       .steps = side_by_side({prompt_then_generate(0, prompt_length, length, prompt_size, generated_size)})});
}

TEST_P(Hybrid, MatchesTheReference) {
  for (const WeightFormat& format : sweep<WeightFormat>({kAffine4}, {kBf16, kAffine8})) {
    const graph::Graph graph = small_hybrid(format);
    // Errors of successive operations add in quadrature.
    const double bound = 2 * std::max(tolerance(format), GetParam().tolerances.attention);
    EXPECT_TRUE(matches_reference(graph, one_sequence(graph, 100, 105, 64), bound)) << to_string(format);
  }
}

TEST_P(Hybrid, ChunkingsThreadsAndPlacements) {
  for (const WeightFormat& format : sweep<WeightFormat>({kAffine4}, {kBf16})) {
    SCOPED_TRACE(to_string(format));
    const graph::Graph graph = small_hybrid(format);
    const auto program = backend->compile(graph, kCapacity);
    Script script = one_sequence(graph, 193, 200, 193);
    const Transcript expected = play(*program, script);
    for (const int size : {32, 64, 96, 160}) {  // the first three leave a lone row
      EXPECT_TRUE(is_identical(play(*program, one_sequence(graph, 193, 200, size, size / 32)), expected))
          << "chunks of " << size;
    }
    for (const int threads : sweep<int>({5}, {1, 16})) {
      EXPECT_TRUE(is_identical(play(*open(threads), graph, script), expected)) << threads << " threads";
    }
    Sequence& sequence = script.sequences[0];
    sequence.slot = 11;
    sequence.state = 7;
    sequence.pages = {39, 2, 17, 0, 5, 30, 1};
    sequence.window_pages = {3, 39, 0, 21, 4, 1, 20};
    EXPECT_TRUE(is_identical(play(*program, script), expected));
  }
}

TEST_P(Hybrid, WipingLeavesNothingAndBreaksNothing) {
  const graph::Graph graph = small_hybrid(kAffine4);
  const auto program = backend->compile(graph, kCapacity);
  const auto residue = [&] { return residue_of(*program).size(); };
  const Script script = one_sequence(graph, 70, 73, 64);
  const Transcript expected = play(*program, script);
  const int64_t at_first = residue();

  const Sequence& sequence = script.sequences[0];
  program->wipe({sequence.pages, sequence.window_pages, {&sequence.state, 1}});
  const int64_t in_scratch = residue();
  EXPECT_GT(at_first, in_scratch);
  EXPECT_GT(in_scratch, 0);
  program->wipe_scratch();
  EXPECT_EQ(residue(), 0);
  EXPECT_TRUE(is_identical(play(*program, script), expected));
}

TEST_P(Hybrid, BatchesOfMixedLengthsAndRoles) {
  std::vector<int> lengths;
  std::vector<std::vector<Piece>> lanes;
  for (int i = 0; i < 9; ++i) {
    const int prompt_length = i % 2 == 0 ? 1 + i : 30 * i - 17 - i * i;
    lengths.push_back(prompt_length + 2 * i + 1);
    lanes.push_back(prompt_then_generate(i, prompt_length, lengths[i], 32, 1 + i % 2));
  }
  const graph::Graph graph = small_hybrid(kAffine4);
  const auto program = backend->compile(graph, kCapacity);
  const Script batched{.sequences = make_sequences(lengths, kDecoderVocabulary),
                       .steps = side_by_side(lanes)};
  const Transcript expected = play(*program, with_memory_for(graph, batched));
  EXPECT_TRUE(is_identical(play(*program, with_memory_for(graph, one_at_a_time(batched))), expected));
}

TEST_P(Hybrid, SnapshotsStayIntactAndResumeTwice) {
  constexpr int32_t kSnapshot = 5;
  const graph::Graph graph = small_hybrid(kAffine4);
  const auto program = backend->compile(graph, kCapacity);
  for (const Role role : {Role::prompt, Role::generated}) {
    // Three sequences share 96 tokens, and so the first three pages of each kind.
    Script script =
        with_memory_for(graph, {.sequences = make_sequences({130, 130, 130}, kDecoderVocabulary)});
    const int count = role == Role::prompt ? 33 : 1;
    for (int i = 0; i < 3; ++i) {
      Sequence& sequence = script.sequences[i];
      std::copy_n(script.sequences[0].tokens.begin(), i == 0 ? 0 : 96, sequence.tokens.begin());
      sequence.pages = sequence.window_pages = {0, 1, 2, 3 + 2 * i, 4 + 2 * i};
      script.steps.push_back({{i, Role::prompt, 0, 96}});
      script.steps.push_back({{i, role, 96, count}});
      script.steps.push_back({{i, Role::generated, 96 + count, 1}});
    }
    const Transcript expected = play(*program, script);

    const auto resumed = [&](int i) { return Piece{i, role, 96, count, Piece::kEveryRow, kSnapshot}; };
    const auto next = [&](int i) { return Piece{i, Role::generated, 96 + count, 1}; };
    script.steps = {{{0, Role::prompt, 0, 64}},
                    {{0, Role::prompt, 64, 32, Piece::kEveryRow, std::nullopt, kSnapshot}},
                    {resumed(0)},
                    {next(0), resumed(1), resumed(2)},
                    {next(2), next(1)}};
    EXPECT_TRUE(is_identical(play(*program, script), expected)) << count << " rows after the snapshot";
  }
}

TEST_P(Hybrid, MemoryMovesToAnotherProgramAndOtherNumbers) {
  const graph::Graph graph = small_hybrid(kAffine4);
  const MemoryEstimate sizes = backend->estimate(graph, kCapacity);
  Script script = with_memory_for(graph, {.sequences = make_sequences({98}, kDecoderVocabulary)});
  Sequence& sequence = script.sequences[0];
  const auto first_64_tokens = [&] {
    return Holdings{
        std::span(sequence.pages).first(2), std::span(sequence.window_pages).first(2), {&sequence.state, 1}};
  };
  const auto source = backend->compile(graph, kCapacity);
  sequence.pages = sequence.window_pages = {0, 1, 2, 3};
  script.steps = {{{0, Role::prompt, 0, 64}}};
  play(*source, script);
  std::vector<std::byte> bytes(2 * sizes.page_bytes + 2 * sizes.window_page_bytes + sizes.state_bytes);
  source->read(first_64_tokens(), bytes);
  script.steps = {{{0, Role::prompt, 64, 33}}, {{0, Role::generated, 97, 1}}};
  const Transcript expected = play(*source, script);

  const auto target = backend->compile(graph, kCapacity);
  sequence.pages = {7, 4, 0, 1};
  sequence.window_pages = {5, 6, 1, 0};
  sequence.state = 3;
  target->write(first_64_tokens(), bytes);
  std::vector<std::byte> read_back(bytes.size());
  target->read(first_64_tokens(), read_back);
  EXPECT_TRUE(read_back == bytes);
  EXPECT_TRUE(is_identical(play(*target, script), expected));
}

// Allows two tokens in three, and notes the order of the questions.
class RotatingMasks : public MaskSource {
 public:
  std::span<const uint32_t> mask(int position) override {
    asked.push_back(position);
    words_.assign(kDecoderVocabulary / 32 + 1, 0xB6DB6DB6U >> position % 3);
    return words_;
  }

  std::vector<int> asked;

 private:
  std::vector<uint32_t> words_;
};

// Each round ends in drafts of which some are wrong. The next one replays the right ones.
TEST_P(Hybrid, DraftsGiveTheRowsOfPlainDecodingAndLeaveNoTrace) {
  constexpr int kLanes = 3;
  constexpr int kPrompt = 25;
  const graph::Graph graph = small_hybrid(kAffine4);
  Capacity capacity = kCapacity;
  capacity.drafts = 7;  // with no draft_rows, so that a device must cut the steps
  const auto program = backend->compile(graph, capacity);
  Script script = with_memory_for(graph, {.sequences = make_sequences({64, 64, 64}, kDecoderVocabulary)});
  std::array<RotatingMasks, kLanes> masks;
  for (Sequence& sequence : script.sequences) {
    sequence.window_pages = sequence.pages;
    sequence.sampling = {.temperature = 1, .seed = 5, .frequency_penalty = sequence.slot == 0 ? 0.0F : -4.0F};
    if (sequence.slot != 1) sequence.sampling.masks = &masks[sequence.slot];
  }
  const auto sampling_after = [](const Sequence& sequence, int end, std::vector<LogitEdit>& edits) {
    std::map<int32_t, int> counts;
    for (int position = kPrompt; position < end; ++position) ++counts[sequence.tokens[position]];
    edits.clear();
    for (const auto& [token, count] : counts)
      edits.push_back({.token = token, .seen = 1, .generated = count});
    Sampling sampling = sequence.sampling;
    sampling.edits = edits;
    return sampling;
  };

  const std::vector<Piece> prompts = {
      {0, Role::prompt, 0, kPrompt, 0}, {1, Role::prompt, 0, kPrompt, 0}, {2, Role::prompt, 0, kPrompt, 0}};
  std::array<std::vector<LogitEdit>, kLanes> edits;
  script.steps = {prompts};
  play(*program, script);
  Transcript expected;
  for (int position = kPrompt; position < 56; ++position) {
    script.steps = {{}};
    for (int i = 0; i < kLanes; ++i) {
      script.sequences[i].sampling = sampling_after(script.sequences[i], position + 1, edits[i]);
      script.steps[0].push_back({i, Role::generated, position, 1});
    }
    expected.merge(play(*program, script));
  }

  script.steps = {prompts};
  play(*program, script);
  int start = kPrompt;
  int firm = 1;
  for (const auto& [drafts, right] : {std::pair(3, 0), {7, 1}, {2, 2}, {7, 7}, {7, 4}, {1, 0}, {0, 0}}) {
    std::array<std::vector<int32_t>, kLanes> tokens;
    std::vector<Segment> step;
    for (const Sequence& sequence : script.sequences) {
      std::vector<int32_t>& row = tokens[sequence.slot];
      row.assign(&sequence.tokens[start], &sequence.tokens[start + firm + drafts]);
      if (right < drafts) row[firm + right] = (row[firm + right] + 1) % kDecoderVocabulary;
      masks[sequence.slot].asked.clear();
      step.push_back({.slot = sequence.slot,
                      .role = Role::generated,
                      .start = start,
                      .tokens = row,
                      .pages = sequence.pages,
                      .outputs = drafts + 1,
                      .keep_logits = true,
                      .sampling = sampling_after(sequence, start + firm, edits[sequence.slot]),
                      .window_pages = sequence.window_pages,
                      .state_before = sequence.state,
                      .state_after = sequence.state,
                      .drafts = drafts});
    }
    program->submit(step);
    const std::span<const Output> outputs = program->wait();
    Transcript found;
    for (int i = 0; i < kLanes; ++i) {
      for (int row = 0; row <= right; ++row) {
        const Output& output = outputs[i * (drafts + 1) + row];
        found[{i, start + firm - 1 + row}] = {output.token, {output.logits.begin(), output.logits.end()}};
      }
    }
    EXPECT_TRUE(is_identical(found, expected)) << right << " of " << drafts << " drafts";
    std::vector<int> positions(drafts + 1);
    std::iota(positions.begin(), positions.end(), start + firm - 1);
    EXPECT_EQ(masks[2].asked, positions);
    start += std::exchange(firm, right + 1);
  }
}

TEST_P(Hybrid, RolesWhereTheyAgree) {
  if (!backend->roles_agree()) GTEST_SKIP() << "the roles round differently";
  const graph::Graph graph = small_hybrid(kAffine8);
  const Transcript expected = play(*backend, graph, one_sequence(graph, 150, 150, 150));
  EXPECT_TRUE(is_identical(play(*backend, graph, one_sequence(graph, 0, 150, 1)), expected));
}

TEST_P(Hybrid, SteadyDecodingAllocatesNothing) {
  const graph::Graph graph = small_hybrid(kAffine4);
  const auto program = backend->compile(graph, kCapacity);
  const Script script = one_sequence(graph, 100, 128, 128);
  const Sequence& sequence = script.sequences[0];
  const Transcript expected = play(*program, script);
  const auto decode = [&] {
    Segment segment{.tokens = std::span(sequence.tokens).first(100),
                    .pages = sequence.pages,
                    .outputs = 1,
                    .window_pages = sequence.window_pages,
                    .state_after = 0};
    program->submit({&segment, 1});
    for (int position = 100; position < 128; ++position) {
      segment.role = Role::generated;
      segment.start = position;
      segment.tokens = std::span(sequence.tokens).subspan(position, 1);
      segment.state_before = std::exchange(segment.state_after, position % 2);
      program->submit({&segment, 1});
      program->wait();
    }
    return program->wait()[0].token;
  };
  EXPECT_EQ(decode(), expected.at({0, 127}).token);
  const int64_t before = allocation_count();
  decode();
  EXPECT_EQ(allocation_count(), before);
}

TEST_P(Hybrid, EstimatesMemory) {
  const graph::Graph graph = small_hybrid(kBf16);
  const MemoryEstimate estimate = backend->estimate(graph, kCapacity);
  const auto expect_near = [](int64_t found, int64_t least) {
    EXPECT_TRUE(found >= least && found < 2 * least) << found << " for " << least;
  };
  expect_near(estimate.page_bytes, kv_values_per_token(graph) * kPageTokens * 2);
  expect_near(estimate.window_page_bytes,
              kv_values_per_token(graph, graph::KvKind::windowed) * kPageTokens * 2);
  expect_near(estimate.state_bytes, recurrent_values(graph) * 4);
}

}  // namespace
}  // namespace scoria::testing
