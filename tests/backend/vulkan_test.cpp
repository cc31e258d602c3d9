// Runs on the best Vulkan device there is, which without a GPU is lavapipe, under the validation layer.
// SCORIA_VULKAN=validate=0 does without the layer.

#include <deque>

#include "backend/conformance/conformance.h"
#include "backend/conformance/layer.h"
#include "backend/reference/reference_backend.h"
#include "backend/vulkan/instance.h"
#include "backend/vulkan/pace.h"
#include "backend/vulkan/vulkan_backend.h"
#include "base/file.h"
#include "base/system.h"
#include "graph/builder.h"
#include "support/errors.h"
#include "support/scoped_variable.h"
#include "support/temporary_folder.h"

namespace scoria::testing {
namespace {

using vulkan::Settings;
using vulkan::Tier;

Settings test_settings() {
  Settings settings = vulkan::settings_from_environment();
  // The layer allocates as it checks, which these tests would count.
  const std::string_view test = ::testing::UnitTest::GetInstance()->current_test_info()->name();
  if (!environment_variable("SCORIA_VULKAN"))
    settings.validate = !test.starts_with("SteadyDecodingAllocatesNothing") &&
                        !test.starts_with("AsksForMasksLate") &&
                        !test.starts_with("InputsAndFeaturesOfTwoStepsInFlight");
  return settings;
}

// Null if there is no device, or none of that tier.
std::unique_ptr<Backend> open_tier(Tier tier, Settings settings = test_settings(),
                                   const BackendOptions& options = {.threads = 2, .poison_memory = true}) {
  if (vulkan::list_devices().empty()) return nullptr;
  settings.highest_tier = tier;
  auto backend = vulkan::open_backend(std::nullopt, options, settings);
  return backend->description().kernels.starts_with(name_of(tier)) ? std::move(backend) : nullptr;
}

std::vector<Variant> variants() {
  std::vector<Variant> all;
  for (const Tier tier : {Tier::portable, Tier::integer, Tier::matrix}) {
    all.push_back({.name = std::string(name_of(tier)), .open = [tier](const BackendOptions& options) {
                     return open_tier(tier, test_settings(), options);
                   }});
  }
  return all;
}

class SilentValidation final : public ::testing::Environment {
  void TearDown() override { EXPECT_EQ(vulkan::validation_message_count(), 0); }
};

const auto* const kSilentValidation = ::testing::AddGlobalTestEnvironment(new SilentValidation);

class VulkanLimits : public ::testing::Test {
 protected:
  void SetUp() override {
    usual = open_tier(Tier::matrix);
    if (!usual) GTEST_SKIP() << "no Vulkan device with cooperative matrices";
  }

  const graph::Graph graph = small_decoder(kBf16, SeededWeights().table(2000, kDecoderWidth));
  const Script script{
      .sequences = make_sequences({150, 40, 70}, kDecoderVocabulary),
      .steps = side_by_side({prompt_then_generate(0, 147, 150, 147), prompt_then_generate(1, 33, 40, 20, 4),
                             prompt_then_generate(2, 68, 70, 30)})};
  std::unique_ptr<Backend> usual;
};

TEST_F(VulkanLimits, SmallAllocationsSplitWeightsScratchAndPagesWithoutChangingABit) {
  Settings settings = test_settings();
  settings.max_allocation_bytes = 120'000;
  EXPECT_TRUE(
      is_identical(play(*open_tier(Tier::matrix, settings), graph, script), play(*usual, graph, script)));
}

TEST_F(VulkanLimits, ShortSubmissionsCutStepsWithoutChangingABit) {
  Settings settings = test_settings();
  settings.submission_seconds = 1e-5;
  EXPECT_TRUE(
      is_identical(play(*open_tier(Tier::matrix, settings), graph, script), play(*usual, graph, script)));
}

TEST_F(VulkanLimits, RowsThatShareTheirOperandOrTheirAppendsChangeNoBit) {
  const Script drafts{.sequences = script.sequences,
                      .steps = {{{0, Role::generated, 0, 2}},
                                {{0, Role::generated, 2, 4}},
                                {{0, Role::generated, 6, 13}},
                                {{0, Role::generated, 19, 7}}}};
  Settings settings = test_settings();
  for (const graph::Graph& model : {graph, small_decoder(kAffine4)}) {
    const Transcript expected = play(*usual, model, drafts);
    for (const int rows : {1, 4}) {
      settings.tuning.shared_rows = rows;
      settings.tuning.appending_rows = rows * rows;
      EXPECT_TRUE(is_identical(play(*open_tier(Tier::matrix, settings), model, drafts), expected)) << rows;
    }
  }
}

// The shapes have whole runs, runs that end inside a step, runs that lie beyond the row, and floats.
TEST_F(VulkanLimits, HowWorkgroupsShareAProductChangesNoBit) {
  Script rows{.sequences = make_sequences({80}, Layer::kInputs)};
  for (const auto& [start, count] : {std::pair(0, 1), {1, 3}, {4, 13}, {17, 22}, {39, 41}})
    rows.steps.push_back({{0, Role::generated, start, count}});
  Settings whole = test_settings();
  whole.tuning.wanted_groups = whole.tuning.matrix_groups = 1;
  Settings plain = whole;
  plain.tuning.matrix_rows = 512;
  Settings pieces = test_settings();
  pieces.max_allocation_bytes = 1'100'000;
  for (const auto& [format, columns, is_gated] : {std::tuple(kAffine4, 4096, false),
                                                  {kAffine8, 2880, true},
                                                  {WeightFormat::mxfp4(), 544, false},
                                                  {kBf16, 1000, true}}) {
    Layer layer;
    const graph::Value x = layer.norm(layer.input(columns));
    const graph::Value product = layer.project(x, 500, format, true);
    const graph::Value value = is_gated ? layer.gated(layer.project(x, 500, format), product) : product;
    const graph::Graph model = layer.finish(layer.project(layer.norm(value), 40, kBf16));
    const Transcript expected = play(*open_tier(Tier::matrix, plain), model, rows);
    for (const Settings& settings : {test_settings(), whole, pieces})
      EXPECT_TRUE(is_identical(play(*open_tier(Tier::matrix, settings), model, rows), expected)) << columns;
  }
}

// Passes end at chunk boundaries, runs go on from the state that the last pass left, and stacks come in
// pieces.
TEST_F(VulkanLimits, SplitsAndCutsAHybridModelWithoutChangingABit) {
  const graph::Graph hybrid = small_hybrid(kAffine4);
  const Script ragged = with_memory_for(
      hybrid,
      {.sequences = make_sequences({41, 150, 80}, kDecoderVocabulary),
       .steps = side_by_side({prompt_then_generate(0, 39, 41, 64), prompt_then_generate(1, 147, 150, 160),
                              prompt_then_generate(2, 70, 80, 96, 10)})});
  const Transcript expected = play(*usual, hybrid, ragged);
  Settings settings = test_settings();
  settings.submission_seconds = 1e-9;
  EXPECT_TRUE(is_identical(play(*open_tier(Tier::matrix, settings), hybrid, ragged), expected));
  settings.max_allocation_bytes = 250'000;
  EXPECT_TRUE(is_identical(play(*open_tier(Tier::matrix, settings), hybrid, ragged), expected));
}

// A device for which even the smallest pass is over time must not end up with a pass for each row.
TEST_F(VulkanLimits, ASlowDeviceStillGetsWholeTiles) {
  Settings settings = test_settings();
  settings.submission_seconds = 1e-9;
  const Script prompt{.sequences = script.sequences, .steps = {{{0, Role::prompt, 0, 147, 1}}}};
  const auto backend = open_tier(Tier::matrix, settings);
  const auto program = backend->compile(graph, capacity_for(prompt));
  program->start_profile();
  play(*program, prompt);
  EXPECT_EQ(program->finish_profile().at(0).calls, 3);  // 64 + 64 + 19 rows
}

// It has more rows than a pass of generated rows, and more outputs than any pass.
TEST_F(VulkanLimits, ASegmentThatSeesAheadIsCutBetweenStages) {
  Layer layer;
  const graph::Value x = layer.input(32);
  const graph::Value first = layer.builder.attention(x, x, x, 32, 0.1F);
  const graph::Value chosen = layer.builder.select_outputs(layer.builder.attention(first, x, x, 32, 0.1F));
  // The head's second temporary would be free to take the place of its input.
  const graph::Value logits = layer.builder.soft_cap(layer.builder.soft_cap(chosen, 5), 5);
  const graph::Graph model = std::move(layer.builder).finish(logits);
  const Script image{
      .sequences = make_sequences({530, 20}, Layer::kInputs),
      .steps = {{{0, Role::prompt, 0, 10}},
                {{.sequence = 0, .role = Role::prompt, .start = 10, .count = 520, .sight = Sight::whole},
                 {1, Role::prompt, 0, 20}}}};
  const Transcript expected = play(*reference::open_backend(), model, image);
  for (const Tier tier : {Tier::portable, Tier::matrix}) {
    Settings settings = test_settings();
    settings.submission_seconds = 1e-9;
    const Transcript found = play(*open_tier(tier, settings), model, image);
    EXPECT_TRUE(is_close(found, expected, Tolerances().attention)) << name_of(tier);
    EXPECT_TRUE(is_identical(found, play(*open_tier(tier), model, image))) << name_of(tier);
  }
  Settings settings = test_settings();
  settings.max_allocation_bytes = 60'000;
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "520 rows attend to one another",
                         [&] { play(*open_tier(Tier::matrix, settings), model, image); }));
}

TEST_F(VulkanLimits, AVeryWideProductGoesInSpans) {
  Layer layer;
  const graph::Value wide = layer.norm(layer.builder.input(65'536 + 75));
  const graph::Value product = layer.project(wide, 40, kBf16, true);
  const graph::Graph model = layer.finish(layer.builder.add(product, layer.input(40)));
  const Script rows{.sequences = make_sequences({3}, Layer::kInputs), .steps = {{{0, Role::prompt, 0, 3}}}};
  EXPECT_TRUE(is_close(play(*usual, model, rows), play(*reference::open_backend(), model, rows),
                       Tolerances().float_weights));
}

TEST_F(VulkanLimits, ScratchGrowsNoFasterThanTheContext) {
  const graph::Graph hybrid = small_hybrid(kAffine4);
  for (const Tier tier : {Tier::portable, Tier::matrix}) {
    const auto scratch = [&](int context) {
      return open_tier(tier)->estimate(hybrid, {.rows = 4096, .context = context}).scratch_bytes;
    };
    EXPECT_LE(scratch(128'000) - scratch(64'000), 2 * (scratch(64'000) - scratch(32'000)) + 4096)
        << name_of(tier);
  }
}

TEST_F(VulkanLimits, WhatCannotBeSplitIsRefused) {
  Settings settings = test_settings();
  settings.max_allocation_bytes = 1000;
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "allocates at most 1000",
                         [&] { play(*open_tier(Tier::matrix, settings), graph, script); }));
}

TEST_F(VulkanLimits, AnUnsupportedShapeIsRefusedBeforeLoading) {
  graph::Builder builder;
  const graph::Value x = builder.embed(SeededWeights().table(10, 80));
  const graph::Value logits = builder.select_outputs(builder.attention(x, x, x, 80, 1));
  const graph::Graph wide = std::move(builder).finish(logits);
  EXPECT_TRUE(fails_with(ErrorKind::unsupported, "head size is 80", [&] { usual->estimate(wide, {}); }));
}

TEST_F(VulkanLimits, ADamagedPipelineCacheIsReplaced) {
  const TemporaryFolder folder;
  const ScopedVariable cache("XDG_CACHE_HOME", folder.path());
  const Transcript expected = play(*usual, graph, script);
  const auto path = std::filesystem::directory_iterator(folder.path() / "scoria" / "vulkan")->path();
  std::string damaged = read_file(path, 1 << 26);
  ASSERT_TRUE(damaged.starts_with("scoria pipelines 1\n"));
  damaged.back() ^= 1;
  write_file_atomically(path, damaged);
  EXPECT_TRUE(is_identical(play(*usual, graph, script), expected));
  EXPECT_NE(read_file(path, 1 << 26), damaged);
}

// A simulated device with gpt-oss-20b's work for a row. It reads a short prompt, the end of a cached long
// one, and then all of a long one, and the time of each pass is known only four passes later.
TEST(VulkanSettings, PassesKeepTimeHoweverSlowAttentionIs) {
  constexpr double kRate = 1e14;
  for (const double slowness : {0.5, 1.0, 3.0, 8.0}) {
    vulkan::Pace pace(Settings().submission_seconds, 1e12);
    std::deque<std::pair<vulkan::Work, double>> in_flight;
    double longest = 0;
    int passes = 0;
    for (const auto& [start, end] : {std::pair(0, 8000), {100'000, 128'000}, {0, 128'000}}) {
      for (int position = start; position < end; ++passes) {
        if (in_flight.size() == 4) {
          pace.observe(in_flight.front().first, in_flight.front().second);
          in_flight.pop_front();
        }
        const auto next_rows = [&] { return vulkan::Work{64 * 3e9, 64 * 98'304.0 * position}; };
        vulkan::Work work;
        for (int rows = 0; rows == 0 || (rows < 4096 && pace.submissions(work.plus(next_rows())) <= 1);
             rows += 64) {
          work = work.plus(next_rows());
          position += 64;
        }
        in_flight.emplace_back(work, (work.products + slowness * work.attention) / kRate);
        longest = std::max(longest, in_flight.back().second);
      }
    }
    EXPECT_LT(longest, 0.5) << slowness;
    EXPECT_LT(passes, 600) << slowness;  // of 2,563 if they stayed small
  }
}

TEST(VulkanSettings, BadValuesAreNamed) {
  for (const char* bad : {"tier=fast", "tile_tokens=100", "tile_tokens=64x", "tile_tokens", "speed=1"}) {
    const ScopedVariable variable("SCORIA_VULKAN", bad);
    EXPECT_TRUE(
        fails_with(ErrorKind::invalid_argument, "SCORIA_VULKAN sets", vulkan::settings_from_environment))
        << bad;
  }
  const ScopedVariable variable("SCORIA_VULKAN", "tier=integer,tile_tokens=64");
  EXPECT_EQ(vulkan::settings_from_environment().highest_tier, Tier::integer);
  EXPECT_EQ(vulkan::settings_from_environment().tuning.tile_tokens, 64);
}

}  // namespace

SCORIA_INSTANTIATE_CONFORMANCE(Vulkan, variants());

}  // namespace scoria::testing
