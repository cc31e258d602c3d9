#include "engine/diffusion/denoiser.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/random.h"
#include "crypto/bytes.h"

namespace scoria::engine {
namespace {

// The columns of graph::Draw.
enum Column : uint8_t { kEntropy, kDrawn, kProbability, kLikeliest };
static_assert(kLikeliest < graph::kDrawWidth);

// The streams of a step's key.
enum Stream : uint8_t { kCanvasNoise, kDrawNoise };

}  // namespace

Denoiser::~Denoiser() {
  crypto::wipe(std::as_writable_bytes(std::span(soft_embeddings_)));
  crypto::wipe(std::as_writable_bytes(std::span(features_)));
}

int Denoiser::length_at(int start) const {
  return std::min(
      {rules_.max_length, std::max(rules_.reply_end - start, rules_.min_length), rules_.context - start});
}

int Denoiser::resume(int start, std::span<const Token> tokens) {
  int whole = 0;
  while (whole + length_at(start + whole) <= tokens.size()) whole += length_at(start + whole);
  resumed_.assign(tokens.begin() + whole, tokens.end());
  return whole;
}

void Denoiser::begin_block(int start) {
  if (start_ >= 0) resumed_.clear();
  start_ = start;
  const size_t length = length_at(start);
  canvas_.step = 0;
  canvas_.tokens.assign(length, -1);
  canvas_.settled.assign(length, false);
  tokens_.resize(length);
  draws_.resize(length);
  order_.resize(length);
  // No block is longer than the first, and the destructor wipes all that these have held.
  soft_embeddings_.assign(std::max(soft_embeddings_.size(), length * rules_.width), 0);
  features_.resize(std::max(features_.size(), length * (graph::kDrawWidth + rules_.width)));
  add_noise();
}

// Of the step that comes next.
uint64_t Denoiser::step_key() const {
  return keyed_random(keyed_random(rules_.seed, start_), canvas_.step);
}

void Denoiser::add_noise() {
  const uint64_t key = keyed_random(step_key(), kCanvasNoise);
  for (size_t i = 0; i < tokens_.size(); ++i) {
    if (!canvas_.settled[i]) tokens_[i] = static_cast<Token>(keyed_random(key, i) % rules_.vocabulary);
  }
}

void Denoiser::describe(Segment& segment) {
  if (segment.start != start_) begin_block(segment.start);
  const float left =
      static_cast<float>(rules_.max_steps - canvas_.step) / static_cast<float>(rules_.max_steps);
  segment.tokens = tokens_;
  segment.sight = Sight::whole;
  segment.inputs = std::span(soft_embeddings_).first(tokens_.size() * rules_.width);
  segment.features = std::span(features_).first(tokens_.size() * (graph::kDrawWidth + rules_.width));
  segment.denoising = {
      .temperature = rules_.last_temperature + (rules_.first_temperature - rules_.last_temperature) * left,
      .draw_temperature = rules_.draw_temperature,
      .seed = keyed_random(step_key(), kDrawNoise)};
}

Denoiser::Progress Denoiser::advance() {
  ++canvas_.step;
  if (!read_features()) return Progress::not_finite;
  bool is_done = canvas_.step == rules_.max_steps || is_stable_and_confident();
  if (rules_.sampler == DiffusionOptions::Sampler::entropy_bound) {
    accept_within_entropy_bound();
  } else {
    reveal_confident_positions();
    is_done |= std::ranges::count(canvas_.settled, false) == 0;
  }
  if (is_done) {
    std::ranges::copy(resumed_, canvas_.tokens.begin());
    return Progress::done;
  }
  add_noise();
  return Progress::unsettled;
}

// Returns false for a row that was not finite.
bool Denoiser::read_features() {
  const auto is_token = [&](float value) {
    return value >= 0 && value < static_cast<float>(rules_.vocabulary);
  };
  bool has_changed = false;
  for (size_t i = 0; i < tokens_.size(); ++i) {
    const float* row = &features_[i * (graph::kDrawWidth + rules_.width)];
    if (!std::isfinite(row[kEntropy] + row[kProbability]) || !is_token(row[kDrawn]) ||
        !is_token(row[kLikeliest]))
      return false;
    draws_[i] = {row[kEntropy], static_cast<Token>(row[kDrawn]), row[kProbability]};
    const auto likeliest = static_cast<Token>(row[kLikeliest]);
    has_changed |= likeliest != canvas_.tokens[i];
    canvas_.tokens[i] = likeliest;
    std::copy_n(row + graph::kDrawWidth, rules_.width, &soft_embeddings_[i * rules_.width]);
  }
  stable_steps_ = has_changed ? 0 : stable_steps_ + 1;
  return true;
}

bool Denoiser::is_stable_and_confident() const {
  double total = 0;
  for (const Draw& draw : draws_) total += draw.entropy;
  return stable_steps_ >= rules_.stable_steps &&
         total / static_cast<double>(draws_.size()) < rules_.confident_entropy;
}

void Denoiser::accept(int index) {
  canvas_.settled[index] = true;
  tokens_[index] = draws_[index].token;
}

// Afresh at each step: the surest positions, while the entropies before each add up to no more than the
// bound.
void Denoiser::accept_within_entropy_bound() {
  std::iota(order_.begin(), order_.end(), 0);
  std::ranges::sort(order_, {}, [&](int index) { return std::pair(draws_[index].entropy, index); });
  canvas_.settled.assign(order_.size(), false);
  double before = 0;
  for (size_t place = 0; place < order_.size() && (place == 0 || before <= rules_.entropy_bound); ++place) {
    accept(order_[place]);
    before += draws_[order_[place]].entropy;
  }
}

// For good: those that reach the threshold, or else the one that comes nearest.
void Denoiser::reveal_confident_positions() {
  int surest = -1;
  for (int index = 0; index < draws_.size(); ++index) {
    if (canvas_.settled[index]) continue;
    if (surest < 0 || draws_[index].probability > draws_[surest].probability) surest = index;
    if (draws_[index].probability >= rules_.threshold) accept(index);
  }
  accept(surest);
}

}  // namespace scoria::engine
