// Images through the whole engine, with real towers on seeded weights.
#include <gtest/gtest.h>
#include <png.h>

#include "backend/devices.h"
#include "engine/core.h"
#include "engine/identity.h"
#include "engine/transcript.h"
#include "support/devices.h"
#include "support/errors.h"
#include "support/residue.h"

namespace scoria::testing {
namespace {

using engine::Core;

// Stripes, and one dot whose shade is `dot`.
std::string png_file(int width, int height, uint8_t dot = 0) {
  std::vector<uint8_t> grey(static_cast<size_t>(width) * height);
  for (size_t i = 0; i < grey.size(); ++i) grey[i] = i % width * 5 + i / width * 3;
  grey.back() = dot;
  png_image png{.version = PNG_IMAGE_VERSION,
                .width = static_cast<uint32_t>(width),
                .height = static_cast<uint32_t>(height),
                .format = PNG_FORMAT_GRAY};
  std::string file(2 * grey.size() + 1024, '\0');
  size_t size = file.size();
  png_image_write_to_memory(&png, file.data(), &size, 0, grey.data(), 0, nullptr);
  file.resize(size);
  return file;
}

// The images stand 40 bytes into a message of `length`.
Request about(const std::vector<std::string>& files, int length = 90) {
  Message message{.role = "user", .content = std::string(length, 'a' + length % 26)};
  for (const std::string& file : files) message.images.push_back({file, std::min<size_t>(length, 40)});
  Request request = scored({}, 4);
  request.prompt = ChatPrompt{{message}};
  return request;
}

// All whole pages before the prompt's last token.
int reusable_tokens(const Usage& usage) {
  return (usage.prompt_tokens - 1) / kPageTokens * kPageTokens;
}

class Seeing : public ::testing::TestWithParam<std::tuple<std::string, std::string>> {
 protected:
  void SetUp() override {
    model.add_vision_tower();
    options.device = std::get<1>(GetParam());
    options.max_context = 320;
    options.max_batch = 4;
    options.max_image_tokens = 40;
    if (lacks_device(options.device)) GTEST_SKIP() << "there is no such device";
  }

  Engine open() const {
    auto backend = open_backend(options.device, {.threads = 2, .poison_memory = true});
    return Core::wrap(std::make_unique<Core>(options, std::move(backend)));
  }

  // In a scope of its own.
  Transcript cold(Engine& engine, Request request) {
    request.cache_scope = std::to_string(++scopes_);
    return read(engine.submit(request));
  }

  TinyModel model{std::get<0>(GetParam())};
  EngineOptions options = model.options();
  const std::string square = png_file(200, 200);
  const std::string dotted = png_file(200, 200, 255);
  const std::string wide = png_file(300, 70);

 private:
  int scopes_ = 0;
};

TEST_P(Seeing, AMixedBatchIsEachRequestAlone) {
  Engine engine = open();
  std::vector<Request> requests = {about({square}), scored(random_tokens(33, 1), 9), about({wide}, 3),
                                   about({}, 150),  about({wide, square}),           about({dotted})};
  requests[2].max_tokens = 40;
  requests[4].score_prompt = true;
  const std::vector<Transcript> found = together(engine, requests);
  for (size_t i = 0; i < requests.size(); ++i)
    EXPECT_TRUE(found[i].bits == cold(engine, requests[i]).bits) << i;
  EXPECT_FALSE(found[0].bits == found[5].bits) << "one pixel differs";

  const Transcript again = read(engine.submit(requests[0]));
  EXPECT_TRUE(again.bits == found[0].bits);
  EXPECT_EQ(again.usage.cached_tokens, reusable_tokens(again.usage));
}

// What does not depend on the device.
class SeeingOnCpu : public Seeing {};

TEST_P(SeeingOnCpu, DifferentImagesShareNoEntryInMemoryOrOnDisk) {
  const TemporaryFolder folder;
  options.disk_cache.folder = folder.path() / "cache";
  Transcript first;
  {
    Engine engine = open();
    first = read(engine.submit(about({square})));
    EXPECT_LE(read(engine.submit(about({dotted}))).usage.cached_tokens, 32);
    Request as_tokens = about({square});
    as_tokens.prompt = TokenPrompt{engine.tokenize(as_tokens.prompt)};
    const Usage usage = read(engine.submit(as_tokens)).usage;
    EXPECT_LE(usage.cached_tokens, 32);
    EXPECT_EQ(usage.image_tokens, 0);
  }
  Engine restarted = open();
  EXPECT_LE(read(restarted.submit(about({png_file(200, 200, 128)}))).usage.cached_tokens, 32);
  const Transcript restored = read(restarted.submit(about({square})));
  EXPECT_EQ(restored.usage.cached_tokens, reusable_tokens(restored.usage));
  EXPECT_TRUE(restored.bits == first.bits);
}

TEST_P(SeeingOnCpu, ImageTokensCountInUsageAndAgainstTheWindow) {
  Engine engine = open();
  const Request request = about({square, wide});
  const std::vector<Token> tokens = engine.tokenize(request.prompt);
  const Usage usage = engine.generate(request).outcome.usage;
  EXPECT_EQ(usage.prompt_tokens, tokens.size());
  EXPECT_EQ(usage.image_tokens, std::ranges::count(tokens, TinyModel::kImage));
  EXPECT_GT(usage.image_tokens, 40);
  EXPECT_LE(usage.image_tokens, 2 * engine.info().model.max_image_tokens);
  EXPECT_THROW(engine.submit(about(std::vector(9, square))), ContextOverflow);
}

TEST_P(SeeingOnCpu, BadImagesAreRefusedBeforeAnyEvent) {
  Engine engine = open();
  const auto refuses = [&](const std::vector<std::string>& files, const char* fragment) {
    return fails_with(ErrorKind::invalid_argument, fragment, [&] { engine.submit(about(files)); });
  };
  EXPECT_TRUE(refuses({square, "no image"}, "image 2"));
  EXPECT_TRUE(refuses({square.substr(0, square.size() / 2)}, "image 1"));
  EXPECT_TRUE(refuses(std::vector(1025, wide), "at most 1024"));

  const MemoryBudget with_tower = engine.info().memory;
  options.vision = false;
  engine = open();
  EXPECT_TRUE(refuses({square}, "no vision tower"));
  EXPECT_LT(engine.info().memory.weight_bytes, with_tower.weight_bytes);
  EXPECT_LT(engine.info().memory.scratch_bytes, with_tower.scratch_bytes);
}

TEST_P(SeeingOnCpu, NeitherDraftsNorASecondDecodingChangeTheReply) {
  Request request = about({square});
  request.max_tokens = 40;
  request.sampling = {.logit_bias = {{'a', 100}}};
  Engine engine = open();
  const Transcript expected = read(engine.submit(request));
  options.speculation.prompt_lookup = true;
  engine = open();
  Core& core = Core::of(engine);
  core.loop->run_between_steps([&] { core.speculator->fix_length(true); });
  core.image_intake = {load_model(model.path(), engine::load_options(options)).vision, true, 0};
  const Transcript found = read(engine.submit(request));
  EXPECT_TRUE(found.bits == expected.bits);
  EXPECT_GT(found.usage.accepted_draft_tokens, 0);
}

TEST_P(SeeingOnCpu, ATenantsImageIsWiped) {
  Engine engine = open();
  const auto residue = [&core = Core::of(engine)] {
    size_t pieces = 0;
    core.loop->run_between_steps(
        [&] { pieces = residue_of(*core.program).size() + residue_of(*core.image_feeder).size(); });
    return pieces;
  };
  Request request = about({square});
  request.tenant.name = "ada";
  engine.generate(request);
  EXPECT_GT(residue(), 0);
  engine.drop_cache("ada");
  EXPECT_EQ(residue(), 0);
}

std::string test_name(const ::testing::TestParamInfo<Seeing::ParamType>& test) {
  return std::get<1>(test.param) + "_" + std::get<0>(test.param);
}

const auto kFamilies = ::testing::Values("qwen3_5_moe", "gemma4");
INSTANTIATE_TEST_SUITE_P(, Seeing, ::testing::Combine(kFamilies, ::testing::Values("cpu", "vulkan", "cuda")),
                         test_name);
INSTANTIATE_TEST_SUITE_P(, SeeingOnCpu, ::testing::Combine(kFamilies, ::testing::Values("cpu")), test_name);

}  // namespace
}  // namespace scoria::testing
