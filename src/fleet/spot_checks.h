// Holds a share of the answers to what other workers give, and retires a worker that is outvoted.
#pragma once

#include <array>
#include <random>

#include "fleet/roster.h"

namespace scoria::fleet {

// All of a sequence that another worker should give too.
struct Transcript {
  std::vector<Token> tokens;
  std::string words;
  std::vector<float> logprobs;

  void add(const Event& event);
};

struct SpotCheckOptions {
  double share = 0;
  // Between unlike devices: the mean difference of log-probabilities. Unset is chosen by the weights' format.
  std::optional<double> tolerance;
};

class SpotChecks {
 public:
  enum class Result { passed, failed, undecided, skipped };
  static constexpr std::array kResultNames = {"passed", "failed", "undecided", "skipped"};

  SpotChecks(Roster& roster, const SpotCheckOptions& options);

  // Whether to check the next sequence. No worker can tell.
  bool draw() { return std::bernoulli_distribution(options_.share)(random_); }
  // `peer` has given all of the answer.
  void check(const PeerPtr& peer, Run run, Transcript answer, const std::string& weight_format);

  const std::array<int64_t, kResultNames.size()>& results() const { return results_; }

 private:
  struct Check;
  using CheckPtr = std::shared_ptr<Check>;

  void advance(const CheckPtr& check);
  PeerPtr next_witness(const Check& check);
  void ask(const CheckPtr& check, const PeerPtr& peer);
  void judge(const Check& check);
  void end(Result result);

  Roster& roster_;
  const SpotCheckOptions options_;
  std::mt19937_64 random_;
  int under_way_ = 0;
  std::array<int64_t, kResultNames.size()> results_{};
};

}  // namespace scoria::fleet
