// What needs no reference. test_towers.py compares values.
#include "vision/vision.h"

#include <gtest/gtest.h>

#include <random>

#include "backend/cpu/cpu_backend.h"
#include "base/error.h"
#include "base/file.h"
#include "checkpoint/random_matrix.h"
#include "support/errors.h"
#include "support/temporary_folder.h"
#include "vision/matrices.h"
#include "vision/tower.h"

namespace scoria::testing {
namespace {

constexpr const char* kGemma = R"("gemma4", "vision_config": {"hidden_size": 40, "intermediate_size": 50,
    "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 20,
    "use_clipped_linears": true, "standardize": true})";
constexpr const char* kQwen = R"("qwen3_5", "vision_config": {"hidden_size": 40, "intermediate_size": 50,
    "depth": 2, "num_heads": 2})";

std::shared_ptr<const vision::Tower> random_tower(const char* settings, std::optional<int> max_tokens,
                                                  int vocabulary_size = 262144) {
  const TemporaryFolder folder;
  write_file_atomically(
      folder.path() / "config.json",
      formatted(R"({{"hidden_size": 24, "vocab_size": {}, "model_type": {}}})", vocabulary_size, settings));
  const Config config = Config::read(folder.path() / "config.json");
  return std::dynamic_pointer_cast<const vision::Tower>(
      vision::load_vision(config, folder.path(), *open_random_weights(1, config, {}), max_tokens));
}

image::Picture noise(const vision::Tower& tower, vision::Grid grid) {
  const int side = tower.parts().token_side();
  image::Picture picture{.size = {.width = grid.columns * side, .height = grid.rows * side}};
  std::mt19937 random(grid.rows);
  for (int i = 0; i < 3 * grid.tokens() * side * side; ++i) picture.rgb.push_back(random());
  return picture;
}

class Towers : public ::testing::TestWithParam<const char*> {};
INSTANTIATE_TEST_SUITE_P(, Towers, ::testing::Values(kGemma, kQwen),
                         [](const auto& test) { return test.index == 0 ? "gemma4" : "qwen3_5"; });

TEST_P(Towers, FitEveryImageWithinTheBudget) {
  std::mt19937 random(1);
  const auto side = [&] { return static_cast<int>(1 + random() % (1U << (1 + random() % 16))); };
  for (const int budget : {1, 2, 7, 64, 280, 2048}) {
    const auto tower = random_tower(GetParam(), budget);
    for (int round = 0; round < 5000; ++round) {
      const image::Size size{.width = side(), .height = side()};
      const vision::Grid grid = tower->fit(size);
      ASSERT_TRUE(grid.rows >= 1 && grid.columns >= 1 && grid.tokens() <= budget)
          << size.width << " by " << size.height << " within " << budget;
    }
  }
}

TEST_P(Towers, GiveTheSameBitsWhateverCameBeforeAndHoweverTheyRun) {
  const auto tower = random_tower(GetParam(), 20);
  const image::Picture picture = noise(*tower, {2, 3});
  const std::unique_ptr<Backend> plain = cpu::open_backend({.threads = 1});
  const std::vector<float> expected = tower->compile(*plain)->encode(picture);
  ASSERT_EQ(expected.size(), 6 * 24);

  const std::unique_ptr<Backend> dirty = cpu::open_backend({.threads = 3, .poison_memory = true});
  const std::unique_ptr<vision::Encoder> encoder = random_tower(GetParam(), 30)->compile(*dirty);
  encoder->encode(noise(*tower, {5, 4}));
  EXPECT_EQ(encoder->encode(picture), expected);
  encoder->wipe();
  EXPECT_EQ(encoder->encode(picture), expected);
}

TEST_P(Towers, LeaveNothingOfAPictureOnceWiped) {
  const auto tower = random_tower(GetParam(), 20);
  const std::unique_ptr<Backend> backend = cpu::open_backend({.threads = 1});
  const auto memory_after = [&](vision::Grid grid, bool wipes) {
    const std::unique_ptr<vision::Encoder> encoder = tower->compile(*backend);
    encoder->encode(noise(*tower, grid));
    encoder->encode(noise(*tower, {1, 1}));
    if (wipes) encoder->wipe();
    std::string marks;
    encoder->read_back([&](std::span<const std::byte> bytes) {
      marks.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    });
    std::erase(marks, '\0');
    return marks;
  };
  EXPECT_TRUE(memory_after({5, 4}, false) != memory_after({4, 5}, false));
  EXPECT_TRUE(memory_after({5, 4}, true) == memory_after({4, 5}, true));
}

TEST_P(Towers, RefuseWhatCannotWork) {
  EXPECT_TRUE(
      fails_with(ErrorKind::invalid_argument, "expected 1 to 16384", [] { random_tower(GetParam(), 0); }));
  EXPECT_EQ(random_tower(GetParam(), {}, /*vocabulary_size=*/300), nullptr);
}

TEST(Matrices, PickQuantizedRowsAndColumns) {
  const MatrixPtr source = random_matrix("m", 5, 64, WeightFormat::affine(3, 32, FloatType::bf16), 1);
  const vision::Picks rows = {3, 4, vision::kZero, 0, 2};
  const vision::Picks columns = {63, vision::kZero, 1};
  const std::vector<float> all = vision::values_of(*source);
  std::vector<float> expected;
  for (const int row : rows) {
    for (const int column : columns)
      expected.push_back(row == vision::kZero || column == vision::kZero ? 0 : all[row * 64 + column]);
  }
  EXPECT_EQ(vision::values_of(*vision::pick_columns(vision::pick_rows(source, rows), columns)), expected);
}

}  // namespace
}  // namespace scoria::testing
