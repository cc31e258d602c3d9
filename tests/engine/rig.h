// A scheduler on the hash device, for tests that hold every row to what its sequence would get alone.
#pragma once

#include <gtest/gtest.h>

#include <cstring>
#include <functional>
#include <map>
#include <random>

#include "base/random.h"
#include "engine/diffusion/setup.h"
#include "engine/hash_device.h"
#include "engine/images/image_feeder.h"
#include "engine/scheduler.h"
#include "engine/speculation/speculator.h"
#include "engine/validation.h"
#include "engine/wiper.h"

namespace scoria::engine {

using testing::Layers;
using Tokens = std::vector<int32_t>;

// The test's chat template ends each message with a marker, and opens a reply with another.
inline constexpr int32_t kEndOfTurn = 16;
inline constexpr int32_t kThink = 17;

struct Ask {
  Tokens prompt;
  int max_tokens = 1;
  int stop_after = 0;  // tokens, as an end token or a stop string would; 0 is never
  bool score_prompt = false;
  Sampling sampling;
  std::map<int32_t, float> bias;
  std::string scope;
  Tenant tenant;
  std::vector<PromptImage> images;
  std::optional<DenoisingRules> denoising;  // the rig fills in what follows from the rest
};

// A picture's one byte is its content, and its size is its grid's.
class TestEncoder : public vision::Encoder {
 public:
  explicit TestEncoder(int64_t& encoded) : encoded_(encoded) {}

  std::vector<float> encode(const image::Picture& picture) override {
    ++encoded_;
    std::vector<float> rows(picture.size.width * picture.size.height);
    for (int i = 0; i < rows.size(); ++i) rows[i] = testing::image_row(std::byte{picture.rgb[0]}, i);
    return rows;
  }
  void wipe() override {}
  void read_back(const Program::MemoryReader& /*reader*/) override {}

 private:
  int64_t& encoded_;
};

struct Answer {
  Tokens tokens;  // the prompt and the reply
  int cached_tokens = 0;
  int64_t last_step = 0;
};

inline SchedulerOptions options_with(int pages, int sequences = 4, int context = 256) {
  return {
      .capacity = {.rows = 128, .sequences = sequences, .outputs = 40, .context = context, .pages = pages},
      .prefill_rows = 128,
      .streaming_rows = 64};
}

inline SchedulerOptions with_drafts(SchedulerOptions options, int drafts, int draft_rows) {
  Capacity& capacity = options.capacity;
  capacity.drafts = drafts;
  capacity.draft_rows = draft_rows;
  capacity.rows += draft_rows;
  capacity.outputs += draft_rows;
  return options;
}

// Asks a function for each guess, until it has none.
class TestDrafter : public Drafter {
 public:
  using Guess = std::function<std::optional<int32_t>(SequenceId, int position)>;

  explicit TestDrafter(Guess guess) : guess_(std::move(guess)) {}

  bool may_guess(const Sequence& sequence) override {
    return guess_(sequence.id, sequence.known()).has_value();
  }

  void guess(std::span<Sequence* const> sequences) override {
    for (Sequence* sequence : sequences) {
      for (Draft& draft = sequence->draft; draft.count < draft.wanted;) {
        const std::optional<int32_t> token = guess_(sequence->id, sequence->known() + draft.count);
        if (!token) break;
        draft.add(*token);
      }
    }
  }

 private:
  Guess guess_;
};

class Rig {
 public:
  explicit Rig(const SchedulerOptions& options, int depth = 2, bool has_full_layers = true)
      : speculator(std::make_unique<TestDrafter>(std::bind_front(&Rig::guess, this)), options.capacity,
                   {.shared_cost = 0.05}, depth > 1),
        scheduler(options, options.capacity.drafts > 0 ? &speculator : nullptr),
        device_{.vocabulary = kThink + 1,
                .layers = {has_full_layers, options.window, options.capacity.states > 0},
                .roles_agree = options.ignore_roles},
        feeder_(std::make_unique<TestEncoder>(encoded_images), 1, options.capacity),
        context_(options.capacity.context),
        depth_(options.canvas_rows > 0 ? 1 : depth) {
    program_ = testing::make_program(device_, options.capacity);
    if (options.canvas_rows > 0)
      canvas_program_ = program_->attach({}, canvas_capacity(options.capacity, options.canvas_rows));
  }

  SequenceId add(const Ask& ask) {
    const auto is_marker = [](int32_t token) { return token >= kEndOfTurn; };
    const auto prompt_length = static_cast<int>(ask.prompt.size());
    std::vector<PictureSource> pictures;
    for (const PromptImage& image : ask.images) {
      const image::Picture picture{{image.columns, image.rows}, {static_cast<uint8_t>(image.digest[0])}};
      pictures.emplace_back([picture] { return std::make_shared<const image::Picture>(picture); });
    }
    DenoisingRules rules = ask.denoising.value_or(DenoisingRules());
    rules.vocabulary = device_.vocabulary;
    rules.width = 1;
    rules.context = context_;
    rules.reply_end = prompt_length + ask.max_tokens;
    const SequenceId id =
        scheduler.add({.tokens = ask.prompt,
                       .max_tokens = ask.max_tokens,
                       .score_prompt = ask.score_prompt,
                       .keep_logits = true,
                       .sampling = ask.sampling,
                       .edits = LogitEdits(ask.sampling, ask.bias, ask.prompt),
                       .cache_scope = full_scope(ask.tenant.name, ask.scope),
                       .boundaries = find_boundaries(ask.prompt, {&kEndOfTurn, 1}, is_marker),
                       .tenant = ask.tenant,
                       .images = ask.images,
                       .pictures = std::move(pictures),
                       .denoiser = ask.denoising ? std::make_shared<Denoiser>(rules) : nullptr});
    std::vector<LogitEdit> bias;
    bias.reserve(ask.bias.size());
    for (const auto& [token, amount] : ask.bias) bias.push_back({.token = token, .bias = amount});
    Sampling sampling = ask.sampling;
    sampling.edits = bias;
    open[id] = {.expected = ask.denoising ? testing::expected_run(device_, ask.prompt, rules, ask.images)
                                          : testing::expected_run(device_, ask.prompt, ask.max_tokens,
                                                                  sampling, ask.images),
                .images = ask.images,
                .position = ask.score_prompt ? 1 : prompt_length,
                .stop_position = ask.stop_after > 0 ? prompt_length + ask.stop_after - 1 : -1,
                .last_position = prompt_length + std::max(ask.max_tokens - 1, 0)};
    return id;
  }

  void end(SequenceId id) {
    Open& sequence = open.at(id);
    Tokens& tokens = sequence.expected.tokens;
    tokens.resize(std::min<size_t>(tokens.size(), sequence.position));
    answers[id] = {.tokens = std::move(tokens), .cached_tokens = scheduler.end(id), .last_step = steps};
    feeder_.forget(id);
    open.erase(id);
  }

  // Submits a step if it can, and otherwise retires one.
  void turn() {
    const Step step = scheduler.steps_in_flight() < depth_ ? scheduler.plan() : Step{};
    if (!step.empty()) {
      ++steps;
      for (const Segment& segment : step) rows[segment.role] += static_cast<int64_t>(segment.tokens.size());
      if (on_step) on_step(step);
      if (wiper_) wipe_before(step);
      program_of_step().submit(feeder_.complete(step, scheduler));
    } else if (scheduler.steps_in_flight() > 0) {
      for (const RowResult& result : scheduler.retire(program_of_step().wait())) take(result);
    } else if (!open.empty()) {
      throw std::logic_error("sequences are left, but nothing runs");
    }
    scheduler.check_integrity();
  }

  void run() {
    while (!open.empty() || scheduler.steps_in_flight() > 0) turn();
    const SchedulerCounters counters = scheduler.counters();
    EXPECT_EQ(counters.pages_in_use + counters.window_pages_in_use + counters.states_in_use, 0);
  }

  Answer answer(const Ask& ask) {
    const SequenceId id = add(ask);
    run();
    return answers.at(id);
  }

  void start_wiping() {
    wiper_.emplace(*program_, scheduler).turn_on();
    wiper_->also_wipe([this] { feeder_.wipe_scratch(); });
  }

  bool is_blank_once_caches_are_dropped() {
    scheduler.drop_all_caches();
    scheduler.check_integrity();
    wiper_->wipe_all();
    bool is_blank = true;
    const auto check = [&](std::span<const std::byte> bytes) { is_blank &= is_zero(bytes); };
    program_->read_back(check);
    feeder_.read_back(check);
    return is_blank;
  }

  struct Open {
    testing::ExpectedRun expected;
    std::vector<PromptImage> images;
    int position;  // of the next result
    int stop_position;
    int last_position;
  };

  Speculator speculator;
  Scheduler scheduler;
  std::map<SequenceId, Open> open;
  std::map<SequenceId, Answer> answers;
  int64_t steps = 0;
  std::map<Role, int64_t> rows;
  std::function<void(Step)> on_step;
  // Whether the guess for a position is right. There is none if this gives nothing.
  std::function<std::optional<bool>(SequenceId, int position)> is_guess_right;
  int64_t drafts = 0;
  int64_t accepted = 0;
  int64_t encoded_images = 0;

 private:
  Program& program_of_step() { return scheduler.is_canvas_step() ? *canvas_program_ : *program_; }

  static bool is_zero(std::span<const std::byte> bytes) {
    return bytes.empty() ||
           (bytes[0] == std::byte{0} && std::memcmp(&bytes[0], &bytes[1], bytes.size() - 1) == 0);
  }

  // Also checks that what the step begins to write holds nothing of an earlier sequence.
  void wipe_before(Step step) {
    wiper_->wipe_freed();
    std::vector<std::span<const std::byte>> pools;  // slots, pages, window pages, states
    program_->read_back([&](std::span<const std::byte> bytes) { pools.push_back(bytes); });
    const auto require_blank = [&](int pool, size_t item, size_t cells) {
      const size_t size = cells * sizeof(uint64_t);
      if (item * size < pools[pool].size() && !is_zero(pools[pool].subspan(item * size, size))) {
        throw std::logic_error("a sequence gets memory that was not wiped");
      }
    };
    for (const Segment& segment : step) {
      const size_t end = segment.start + segment.tokens.size();
      for (size_t i = ceil_div(segment.start, kPageTokens); i * kPageTokens < end; ++i) {
        if (is_guess_right && segment.role == Role::generated) break;  // its own drafts may have been there
        if (canvas_program_) break;                                    // or its own canvas
        require_blank(1, segment.pages[i], kPageTokens);
        if (!segment.window_pages.empty()) require_blank(2, segment.window_pages[i], kPageTokens);
      }
      if (segment.state_after != segment.state_before) require_blank(3, segment.state_after, 1);
    }
  }

  std::optional<int32_t> guess(SequenceId id, int position) {
    const std::optional<bool> is_right = is_guess_right(id, position);
    if (!is_right) return std::nullopt;
    return (open.at(id).expected.tokens.at(position) + (*is_right ? 0 : 1)) % device_.vocabulary;
  }

  void take(const RowResult& result) {
    if (answers.contains(result.sequence)) return;  // it stopped among its drafts
    drafts += result.drafts;
    accepted += result.was_guessed ? 1 : 0;
    if (result.kind == RowResult::Kind::denoised) return;
    Open& sequence = open.at(result.sequence);
    // Inside an unbroken image nothing is scored.
    if (const PromptImage* image = unbroken_image_at(sequence.images, sequence.position - 1))
      sequence.position = image->end();
    const int position = sequence.position++;
    const bool is_right =
        result.position == position && result.is_last == (position == sequence.last_position) &&
        (canvas_program_ || result.logits[0] == sequence.expected.first_logit[position - 1]) &&
        (result.kind == RowResult::Kind::unused || result.token == sequence.expected.tokens.at(position));
    if (!is_right) throw std::logic_error("a row differs from the one that its sequence gets alone");
    if (result.is_last || position == sequence.stop_position) end(result.sequence);
  }

  testing::HashDevice device_;
  std::unique_ptr<Program> program_;
  std::unique_ptr<Program> canvas_program_;
  ImageFeeder feeder_;
  std::optional<Wiper> wiper_;
  int context_;
  int depth_;
};

inline Tokens text(int length, unsigned seed) {
  std::minstd_rand random(seed + 1);
  Tokens tokens(length);
  for (int32_t& token : tokens) token = static_cast<int32_t>(random() / 7 % 16);
  return tokens;
}

inline Tokens operator+(Tokens left, const Tokens& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

struct Mix {
  const char* name;
  Layers layers;
};

inline constexpr Mix kMixes[] = {
    {"full_window", {.window = 64}},
    {"full_recurrent", {.recurrent = true}},
    {"full_window_recurrent", {.window = 50, .recurrent = true}},
    {"window", {.full = false, .window = 33}},
    {"recurrent", {.full = false, .recurrent = true}},
    {"window_recurrent", {.full = false, .window = 20, .recurrent = true}},
};

// Adds window pages and states for `seats` sequences and snapshots, and window pages for `slice_pages` more.
inline void add_seats(SchedulerOptions& options, const Layers& layers, int seats, int slice_pages) {
  options.window = layers.window;
  options.capacity.states = layers.recurrent ? seats : 0;
  if (layers.window == 0) return;
  options.capacity.window_pages = seats * window_span(layers.window, options.capacity.context) + slice_pages;
}

inline const Tenant kAda = {.name = "ada"};
inline const Tenant kBob = {.name = "bob"};

}  // namespace scoria::engine
