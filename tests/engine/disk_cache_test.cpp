// What comes back from disk has the bits of a cold run, and so does whatever cannot come back.
#include <gtest/gtest.h>

#include <algorithm>
#include <fstream>
#include <thread>

#include "base/file.h"
#include "checkpoint/model_hash.h"
#include "engine/core.h"
#include "engine/hash_device.h"
#include "engine/tiny_model.h"
#include "models/model.h"
#include "support/errors.h"
#include "support/fuzz.h"

namespace scoria::testing {
namespace {

namespace fs = std::filesystem;
using Tokens = std::vector<Token>;

struct Answer {
  Tokens reply;
  std::string logits;  // their bytes
  int cached_tokens = 0;
};

Request request_for(Tokens prompt, int max_tokens = 4) {
  return {.prompt = TokenPrompt{std::move(prompt)},
          .max_tokens = max_tokens,
          .sampling = {.temperature = 1, .seed = 1},
          .ignore_end_tokens = true,
          .logits = true};
}

Answer answer_of(EventStream stream) {
  Answer answer;
  for (const Event& event : all_events(stream)) {
    EXPECT_FALSE(event.error) << event.error->what();
    if (event.kind == EventKind::token) answer.reply.push_back(event.token);
    answer.logits.append(reinterpret_cast<const char*>(event.logits.data()),
                         event.logits.size() * sizeof(float));
    answer.cached_tokens = event.outcome.usage.cached_tokens;
  }
  return answer;
}

Tokens joined(Tokens first, const Tokens& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// In place, as an open descriptor sees it.
void flip_a_bit(const fs::path& path, int64_t offset) {
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  const int byte = file.seekg(offset).get();
  file.seekp(offset).put(static_cast<char>(byte ^ 1));
}

// Dense, windowed, and recurrent.
class DiskCache : public ::testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    options.device = "cpu";
    options.threads = 1;
    options.max_context = 512;
    options.max_batch = 4;
    options.disk_cache.folder = folder.path();
  }

  void use_hash_device() {
    device = {.estimate = {.weight_bytes = 1, .page_bytes = 256}};
    if (GetParam() == std::string_view("gemma4")) device->estimate.window_page_bytes = 256;
    if (GetParam() == std::string_view("qwen3_5_moe")) device->estimate.state_bytes = 256;
  }

  Engine open(const EngineOptions& settings) const {
    return engine::Core::wrap(
        std::make_unique<engine::Core>(settings, device ? make_backend(*device) : nullptr));
  }

  Engine open_forgetful() const {
    EngineOptions forgetful = options;
    forgetful.prefix_cache = false;
    return open(forgetful);
  }

  // Holds the answer of a new engine to a cold one, and returns its cached tokens.
  int cached_after_restart(const Request& request) const {
    const Answer found = answer_of(open(options).submit(request));
    EXPECT_TRUE(found.logits == answer_of(open_forgetful().submit(request)).logits);
    return found.cached_tokens;
  }

  // Those of pages and snapshots, the first page first.
  std::vector<fs::path> records() const {
    std::vector<fs::path> paths;
    for (const auto& file : fs::directory_iterator(folder.path() / "scoria-cache")) {
      if (file.file_size() > 256) paths.push_back(file);
    }
    std::ranges::sort(paths, std::greater(), [](const fs::path& path) { return fs::last_write_time(path); });
    return paths;
  }

  static bool is_dense() { return GetParam() == std::string_view("llama"); }

  TinyModel model{GetParam()};
  TemporaryFolder folder;
  EngineOptions options = model.options();
  std::optional<HashDevice> device;
  const Tokens prompt = random_tokens(200, 1);
};

INSTANTIATE_TEST_SUITE_P(Families, DiskCache, ::testing::Values("llama", "gemma4", "qwen3_5_moe"),
                         [](const auto& family) { return std::string(family.param); });

TEST_P(DiskCache, ARestartKeepsPromptsAndBits) {
  EXPECT_EQ(cached_after_restart(request_for(prompt)), 0);
  EXPECT_EQ(cached_after_restart(request_for(prompt)), 192);
  const Tokens next_turn = joined(prompt, random_tokens(100, 2));
  EXPECT_EQ(cached_after_restart(request_for(next_turn)), 192);
  EXPECT_EQ(cached_after_restart(request_for(next_turn)), 288);
  // The last row must give logits.
  EXPECT_EQ(cached_after_restart(request_for({prompt.begin(), prompt.begin() + 192})), is_dense() ? 160 : 0);
  Request scored = request_for(prompt);
  scored.score_prompt = true;
  EXPECT_EQ(cached_after_restart(scored), 0);
}

TEST_P(DiskCache, EachDeviceHasItsOwnFiles) {
  const Request request = request_for(random_tokens(70, 1), 1);
  cached_after_restart(request);
  options.device = "reference";
  EXPECT_EQ(cached_after_restart(request), 0);
  EXPECT_EQ(cached_after_restart(request), 64);
}

TEST_P(DiskCache, AllThatDecidesTheBitsIsInTheKey) {
  use_hash_device();
  const Request request = request_for(prompt);
  cached_after_restart(request);
  Request other = request;
  other.cache_scope = "other";
  EXPECT_EQ(cached_after_restart(other), 0);
  other = request;
  other.tenant.name = "other";
  EXPECT_EQ(cached_after_restart(other), 0);
  EXPECT_EQ(cached_after_restart(other), 192);
  other = request;
  ++std::get<TokenPrompt>(other.prompt).tokens[0];
  EXPECT_EQ(cached_after_restart(other), 0);

  // Pages of generated tokens have other bits on this device, so they serve only those who accept that.
  const EngineOptions original = options;
  options.reproducible = false;
  const Answer first_turn = answer_of(open(options).submit(request_for(prompt, 70)));
  EXPECT_EQ(first_turn.cached_tokens, 0);
  const Request next_turn = request_for(joined(prompt, first_turn.reply));
  EXPECT_EQ(answer_of(open(options).submit(next_turn)).cached_tokens, is_dense() ? 256 : 192);
  options = original;
  EXPECT_EQ(cached_after_restart(next_turn), 192);

  options.quantize = {.bits = 8, .group_size = 32};
  EXPECT_EQ(cached_after_restart(request), 0);
  options = original;
  model.write("config.json", read_file(model.path() / "config.json", 1 << 20) + " ");
  EXPECT_EQ(cached_after_restart(request), 0);
}

TEST_P(DiskCache, ADamagedFileIsAMissAndIsWrittenAgain) {
  use_hash_device();
  const Request request = request_for(prompt);
  cached_after_restart(request);
  const int files = is_dense() ? 6 : 7;
  ASSERT_EQ(records().size(), files);
  for (int index = 0; index < files; ++index) {
    const fs::path path = records()[index];
    index % 2 == 0 ? flip_a_bit(path, 100) : fs::resize_file(path, 100);
    EXPECT_EQ(cached_after_restart(request), is_dense() ? 32 * index : 0) << index;
    EXPECT_EQ(cached_after_restart(request), 192) << index;
  }
}

TEST_P(DiskCache, APromptBeyondTheBudgetKeepsItsStart) {
  use_hash_device();
  options.disk_cache.budget_bytes = 12 * 4096;  // with the ledger, and up to four digests of files
  const Request request = request_for(random_tokens(500, 1));
  cached_after_restart(request);
  EXPECT_LE(records().size(), 11);
  const int cached_tokens = cached_after_restart(request);
  EXPECT_TRUE(is_dense() ? cached_tokens >= 7 * 32 : cached_tokens == 0) << cached_tokens;
  cached_after_restart(request_for(random_tokens(200, 2)));
  EXPECT_EQ(cached_after_restart(request_for(random_tokens(200, 2))), 192);
}

TEST_P(DiskCache, WhatMemoryEvictsComesBack) {
  use_hash_device();
  options.max_batch = 1;
  options.max_context = 256;
  Engine engine = open(options);
  const Answer cold = answer_of(engine.submit(request_for(prompt)));
  while (engine.statistics().disk_written_bytes < (is_dense() ? 6 : 7) * 256) std::this_thread::yield();
  for (int seed = 2; seed < 6; ++seed) engine.generate(request_for(random_tokens(250, seed)));
  const Answer again = answer_of(engine.submit(request_for(prompt)));
  EXPECT_TRUE(again.logits == cold.logits);
  EXPECT_EQ(again.cached_tokens, 192);
  EXPECT_GT(engine.statistics().disk_read_bytes, 0);
}

TEST_P(DiskCache, ALongRestoreTakesSeveralBatches) {
  use_hash_device();
  device->estimate.page_bytes = engine::DiskCache::kBatchBytes / 2;
  const Request request = request_for(random_tokens(100, 1));
  cached_after_restart(request);
  EXPECT_EQ(cached_after_restart(request), 96);
}

TEST_P(DiskCache, ChangedWeightsTurnItOff) {
  use_hash_device();
  {
    Engine engine = open(options);
    std::ofstream(model.path() / "config.json", std::ios::app) << ' ';
    engine.generate(request_for(prompt));
  }
  EXPECT_TRUE(records().empty());
}

// Crowds that share prefixes, in too little memory, with cancellations, lost files and restarts.
TEST_P(DiskCache, NoScheduleChangesAnAnswer) {
  use_hash_device();
  options.memory_bytes = device->estimate.window_page_bytes > 0 ? 28 * 256 : 22 * 256;
  options.max_context = 384;
  options.disk_cache.budget_bytes = 150 * 4096;
  Engine cold = open_forgetful();
  std::mt19937 random(1);
  int64_t read_bytes = 0;
  int64_t preemptions = 0;
  for (int round = 0; round < fuzz_rounds(25); ++round) {
    device->runs_on_host = round % 3 == 0;
    Engine engine = open(options);
    std::vector<std::pair<Request, EventStream>> crowd;
    for (int i = 0; i < 12; ++i) {
      Tokens tokens = random_tokens(40 + 50 * static_cast<int>(random() % 3), random() % 3);
      tokens = joined(tokens, random_tokens(60 * static_cast<int>(random() % 3), random() % 2));
      Request request = request_for(tokens, 1 + static_cast<int>(random() % 250));
      if (round % 2 == 1) request.tenant.name = random() % 2 == 0 ? "a" : "b";  // which turns wiping on
      EventStream stream = engine.submit(request);
      if (random() % 5 != 0) crowd.emplace_back(request, std::move(stream));
    }
    for (auto& [request, stream] : crowd) {
      ASSERT_TRUE(answer_of(std::move(stream)).logits == answer_of(cold.submit(request)).logits) << round;
    }
    engine.generate(request_for({1}, 1));  // by its end, the cancelled ones have left
    const Statistics after = engine.statistics();
    EXPECT_EQ(after.pages_in_use + after.window_pages_in_use + after.states_in_use, 0);
    read_bytes += after.disk_read_bytes;
    preemptions += after.preemptions;
    engine = open_forgetful();
    const std::vector<fs::path> files = records();
    if (!files.empty()) flip_a_bit(files[random() % files.size()], 50);
  }
  EXPECT_GT(read_bytes, 0);
  EXPECT_GT(preemptions, 0);
}

TEST(ModelHash, NoChangeAfterHashingReachesAReader) {
  const TinyModel model;
  std::string weights(100'000, '\0');
  std::ranges::generate(weights, std::mt19937(1));
  model.write("model.safetensors", weights);
  const Folder folder = hash_checkpoint(model.path(), {}).folder;
  ASSERT_EQ(folder.names().size(), 5);

  const auto file = folder.open("model.safetensors");
  const auto read = [&](int64_t offset, size_t size) {
    std::string bytes(size, '\0');
    file->read(offset, std::as_writable_bytes(std::span(bytes)));
    return bytes;
  };
  std::mt19937 random(1);
  for (int round = 0; round < 100; ++round) {
    const auto offset = static_cast<int64_t>(random() % weights.size());
    const size_t size = 1 + random() % (weights.size() - offset);
    const auto flipped = static_cast<int64_t>(offset + random() % size);
    ASSERT_TRUE(read(offset, size) == weights.substr(offset, size));
    flip_a_bit(file->path(), flipped);
    ASSERT_TRUE(fails_with(ErrorKind::invalid_model, "has changed", [&] { read(offset, size); }));
    flip_a_bit(file->path(), flipped);
  }

  // Loaders see neither new files, nor replacements, nor removals.
  const engine::TextCodec original(model.path());
  model.write("generation_config.json", R"({"top_k": 5})");
  model.write("tokenizer.json", "replaced");
  fs::rename(model.path() / "chat_template.jinja", model.path() / "aside");
  EXPECT_FALSE(load_model(folder, {.random_weights = true}).sampling.top_k);
  const ChatPrompt chat{.messages = {{.role = "user", .content = "hi"}}};
  EXPECT_EQ(engine::TextCodec(folder).encode(chat), original.encode(chat));

  flip_a_bit(model.path() / "aside", 30);
  EXPECT_TRUE(
      fails_with(ErrorKind::invalid_model, "has changed", [&] { engine::TextCodec(folder).encode(chat); }));
  flip_a_bit(model.path() / "tokenizer_config.json", 5);
  EXPECT_TRUE(fails_with(ErrorKind::invalid_model, "has changed", [&] { engine::TextCodec{folder}; }));
  flip_a_bit(model.path() / "config.json", 5);
  EXPECT_TRUE(fails_with(ErrorKind::invalid_model, "has changed",
                         [&] { load_model(folder, {.random_weights = true}); }));
}

TEST(ModelHash, TheEngineReportsItOnlyIfAsked) {
  const TinyModel model;
  EngineOptions options = model.options();
  options.device = "cpu";
  const EngineInfo plain = Engine(options).info();
  EXPECT_EQ(plain.model_hash, "");
  EXPECT_EQ(plain.numerics.find_first_not_of("0123456789abcdef", 6), 6 + 40) << plain.numerics;
  options.hash_model = true;
  EXPECT_EQ(Engine(options).info().model_hash, hash_checkpoint(model.path(), {}).hash);
  options.expect_hash = "";
  EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "empty", [&] { Engine{options}; }));
}

}  // namespace
}  // namespace scoria::testing
