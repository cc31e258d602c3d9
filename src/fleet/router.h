// Chooses a worker by load, speed and who holds the prompt's start. It deals only in numbers.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "fleet/messages.h"
#include "fleet/seal.h"

namespace scoria::fleet {

// What the turns of one conversation have in common.
struct Affinity {
  uint64_t conversation = 0;
  bool is_follow_up = false;
};

// Of the model, the tenant, the scope, and the messages up to the user's first, or else the first page of
// tokens. Nothing for a prompt that is too short to be cached.
std::optional<Affinity> affinity_of(const Secret& secret, const Run& run);

struct Candidate {
  uint64_t worker = 0;
  int64_t load = 0;
  int seats = 0;
  double speed = 1;
};

class Router {
 public:
  struct Choice {
    size_t index = 0;
    bool is_news = false;  // the conversation was not known to be there
  };

  Choice choose(std::span<const Candidate> candidates, const std::optional<Affinity>& affinity);
  void remember(const Placement& placement) { slot_of(placement.conversation) = placement; }

 private:
  static constexpr size_t kSlots = size_t{1} << 18;

  Placement& slot_of(uint64_t conversation) { return memory_[conversation % kSlots]; }

  std::vector<Placement> memory_ = std::vector<Placement>(kSlots);  // a newer one takes an older one's slot
  uint64_t turn_ = 0;
};

}  // namespace scoria::fleet
