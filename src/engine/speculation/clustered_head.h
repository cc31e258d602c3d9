// The head of an assistant with ordered embeddings. It scores so few tokens that the host does it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "backend/sampling.h"
#include "models/model.h"

namespace scoria::engine {

class ClusteredHead {
 public:
  struct Candidate {
    int32_t token;
    float logit;
  };

  explicit ClusteredHead(const TokenClusters& clusters);

  static int64_t bytes(const TokenClusters& clusters);

  // The tokens of the likeliest clusters, or none if `features` are not finite. Those are the table's input,
  // then the clusters' scores. The result lasts until the next call.
  std::span<Candidate> score(std::span<const float> features);

  // Zeroes what score() leaves behind.
  void wipe();

 private:
  const std::vector<int32_t> tokens_;
  const int width_;
  const int chosen_;
  std::vector<uint16_t> table_;  // in bf16
  std::vector<int> ranking_;     // of the clusters
  std::vector<Candidate> candidates_;
};

// What a back end would sample at `position` if all other tokens were masked, or kNotFinite. It edits and
// reorders the candidates.
int32_t sample_among(std::span<ClusteredHead::Candidate> candidates, const Sampling& sampling, int position);

}  // namespace scoria::engine
