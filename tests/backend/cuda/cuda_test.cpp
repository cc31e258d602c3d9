// Runs on whatever libcuda.so.1 is found: a GPU's, or the emulator's if LD_LIBRARY_PATH names its folder.
#include "backend/conformance/conformance.h"
#include "backend/conformance/seeded_weights.h"
#include "backend/cuda/cuda_backend.h"
#include "backend/devices.h"
#include "support/errors.h"
#include "support/scoped_variable.h"

namespace scoria::testing {
namespace {

const std::vector<DeviceDescription>& devices() {
  static const std::vector<DeviceDescription> listed = cuda::list_devices();
  return listed;
}

bool is_emulated() {
  return !devices().empty() && devices()[0].name.starts_with("Emulated");
}

// Holding one back end open saves a GPU from making a new context for each test.
std::unique_ptr<Backend> open_device(int index,
                                     const BackendOptions& options = {.threads = 2, .poison_memory = true}) {
  if (devices().empty()) return nullptr;
  static const Backend* const held = cuda::open_backend(0, {}).release();
  return held != nullptr ? cuda::open_backend(index, options) : nullptr;
}

std::unique_ptr<Backend> open_with_warpgroups(const BackendOptions& options) {
  return !devices().empty() && devices()[0].kernels.ends_with("warpgroups") ? open_device(0, options)
                                                                            : nullptr;
}

std::unique_ptr<Backend> open_without_warpgroups(const BackendOptions& options) {
  const ScopedVariable settings("SCORIA_CUDA", "warpgroups=0");
  return open_device(is_emulated() ? 1 : 0, options);
}

class CudaProgram : public ::testing::Test {
 protected:
  void SetUp() override {
    if (devices().empty()) GTEST_SKIP() << "there is no CUDA device";
  }

  const graph::Graph graph = small_hybrid(kAffine4);
  const Script script = with_memory_for(
      graph,
      {.sequences = make_sequences({41, 70}, kDecoderVocabulary),
       .steps = side_by_side({prompt_then_generate(0, 36, 41, 64), prompt_then_generate(1, 64, 70, 32, 3)})});
};

TEST_F(CudaProgram, SchedulesChangeNoBit) {
  const Transcript expected = play(*open_device(0), graph, script);
  for (const char* changed :
       {"overlap=0,graphs=0", "product_blocks=1,attention_blocks=9,prefetch_bytes=65536,shared_percent=50",
        "deep_columns=0", "batch_rows=1"}) {
    const ScopedVariable settings("SCORIA_CUDA", changed);
    EXPECT_TRUE(is_identical(play(*open_device(0), graph, script), expected)) << changed;
  }
}

TEST_F(CudaProgram, TooMuchMemoryIsAnErrorThatLeavesTheDeviceUsable) {
  const auto backend = open_device(0);
  const graph::Graph vast = small_decoder(
      kBf16, std::make_shared<RepeatedMatrix>(SeededWeights().table(16, kDecoderWidth), int64_t{1} << 31));
  EXPECT_TRUE(fails_with(ErrorKind::out_of_memory, "out of memory", [&] { backend->compile(vast, {}); }));
  EXPECT_FALSE(play(*backend, graph, script).empty());
}

TEST_F(CudaProgram, AStepThatFindsNoMemoryCanBeSubmittedAgain) {
  if (!is_emulated()) GTEST_SKIP() << "only the emulator can be made to fail";
  const auto backend = open_device(0);
  const auto program = backend->compile(graph, capacity_for(script));
  {
    const ScopedVariable fault("SCORIA_EMULATOR_FAULT", "memory");
    EXPECT_TRUE(fails_with(ErrorKind::out_of_memory, "out of memory", [&] { play(*program, script); }));
  }
  EXPECT_TRUE(is_identical(play(*program, script), play(*backend, graph, script)));
}

TEST_F(CudaProgram, ALostDeviceIsAnError) {
  if (!is_emulated()) GTEST_SKIP() << "only the emulator can be made to fail";
  const auto backend = open_device(0);
  auto program = backend->compile(graph, capacity_for(script));
  const ScopedVariable fault("SCORIA_EMULATOR_FAULT", "lost");
  EXPECT_TRUE(fails_with(ErrorKind::device, "launch failure", [&] { play(*program, script); }));
  program.reset();
}

TEST_F(CudaProgram, IsChosenBeforeTheCpu) {
  std::vector<std::string> offered;
  offer_automatic_devices([&](const std::string& id) {
    offered.push_back(id);
    return id == "cpu";
  });
  std::vector<std::string> ranked;
  for (const DeviceDescription& device : available_devices()) {
    if (device.rank >= 0) ranked.push_back(device.id);
  }
  EXPECT_EQ(offered, ranked);
  EXPECT_LT(std::ranges::find(offered, "cuda:0"), std::ranges::find(offered, "cpu"));
}

TEST_F(CudaProgram, MissingDevicesAndBadSettingsAreNamed) {
  EXPECT_TRUE(fails_with(ErrorKind::not_found, "no device cuda:99", [] { open_device(99); }));
  for (const char* bad : {"speed=1", "overlap", "overlap=2", "prefill_rows=100", "prefill_rows=128x"}) {
    const ScopedVariable settings("SCORIA_CUDA", bad);
    EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "SCORIA_CUDA sets", [] { open_device(0); })) << bad;
  }
}

std::vector<Variant> variants() {
  return {{.name = "warpgroups", .open = open_with_warpgroups},
          {.name = "warps", .open = open_without_warpgroups}};
}

}  // namespace

SCORIA_INSTANTIATE_CONFORMANCE(Cuda, variants());

}  // namespace scoria::testing
