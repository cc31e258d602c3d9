// One reply's canvas, from noise to a block of tokens. The device does all work over the vocabulary; this
// only chooses among positions. docs/diffusion.md describes the samplers and the noise.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backend/step.h"
#include "scoria/event.h"

namespace scoria::engine {

// A checkpoint's settings, with a request's in their place where it has any.
struct DenoisingRules {
  int vocabulary = 0;
  int width = 0;  // of a soft embedding
  int context = 0;
  int reply_end = 0;  // the position after the last token that is wanted

  int min_length = 0;  // of a canvas
  int max_length = 0;
  int max_steps = 0;
  float first_temperature = 1;
  float last_temperature = 1;
  float confident_entropy = 0;
  int stable_steps = 0;

  DiffusionOptions::Sampler sampler = DiffusionOptions::Sampler::entropy_bound;
  float entropy_bound = 0;
  float threshold = 0;
  float draw_temperature = 0;
  uint64_t seed = 0;
};

// It keeps nothing on the device between steps, so a sequence can be preempted in the middle of a block.
class Denoiser {
 public:
  enum class Progress : uint8_t { unsettled, done, not_finite };

  explicit Denoiser(const DenoisingRules& rules) : rules_(rules) {}
  ~Denoiser();
  Denoiser(const Denoiser&) = delete;
  Denoiser& operator=(const Denoiser&) = delete;

  // Of the block that starts there.
  int length_at(int start) const;

  // For a reply that began at `start` with these tokens. Returns how many are whole blocks. The next block is
  // denoised again, and starts with the rest whatever comes of that.
  int resume(int start, std::span<const Token> tokens);

  // Makes `segment` the next step of the block at its start. Its spans last until advance().
  void describe(Segment& segment);
  // Once that step has run.
  Progress advance();

  // As of the latest step. Once that is the block's last, its tokens are the block.
  const Canvas& canvas() const { return canvas_; }
  // How many of the block's first tokens were resumed.
  int resumed() const { return static_cast<int>(resumed_.size()); }

 private:
  struct Draw {
    float entropy;
    Token token;
    float probability;
  };

  void begin_block(int start);
  bool read_features();
  bool is_stable_and_confident() const;
  void accept_within_entropy_bound();
  void reveal_confident_positions();
  void accept(int index);
  void add_noise();
  uint64_t step_key() const;

  const DenoisingRules rules_;
  int start_ = -1;
  Canvas canvas_;
  int stable_steps_ = 0;  // for which the likeliest tokens have not changed
  std::vector<Token> resumed_;

  std::vector<Token> tokens_;           // what the next step reads
  std::vector<float> soft_embeddings_;  // [length, width]
  std::vector<float> features_;         // [length, kDrawWidth + width]
  std::vector<Draw> draws_;
  std::vector<int> order_;
};

}  // namespace scoria::engine
