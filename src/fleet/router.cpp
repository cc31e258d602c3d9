#include "fleet/router.h"

#include <algorithm>
#include <cstring>

#include "backend/step.h"
#include "base/random.h"

namespace scoria::fleet {
namespace {

// How much dearer than the cheapest worker a conversation's own may be. Measured speeds differ by chance.
constexpr double kTolerance = 1.5;
constexpr size_t kHashedBytes = 64 << 10;  // of a message

double cost_of(const Candidate& candidate) {
  return static_cast<double>(candidate.load + 1) / candidate.speed;
}

}  // namespace

std::optional<Affinity> affinity_of(const Secret& secret, const Run& run) {
  crypto::Hasher hasher;
  hasher.add(secret)
      .add_field(run.hash)
      .add_field(run.request.tenant.name)
      .add_field(run.request.cache_scope);
  Affinity affinity;
  if (const auto* chat = std::get_if<ChatPrompt>(&run.request.prompt)) {
    for (const Message& message : chat->messages) {
      hasher.add_field(std::string_view(message.content).substr(0, kHashedBytes));
      for (const Image& image : message.images) hasher.add_number(image.bytes.size());
      if (message.role != "user") continue;
      affinity.is_follow_up = &message != &chat->messages.back();
      break;
    }
  } else if (run.tokens.size() >= kPageTokens) {
    hasher.add(std::as_bytes(std::span(run.tokens).first(kPageTokens)));
  } else {
    return std::nullopt;
  }
  std::memcpy(&affinity.conversation, hasher.finish().data(), sizeof affinity.conversation);
  return affinity;
}

Router::Choice Router::choose(std::span<const Candidate> candidates,
                              const std::optional<Affinity>& affinity) {
  // Rendezvous hashing: every gateway ranks the workers alike, and a worker's coming or going moves only its
  // own.
  const uint64_t key = affinity ? affinity->conversation : ++turn_;
  const auto rank = [key](const Candidate& candidate) { return keyed_random(key, candidate.worker); };
  const auto cheapest = std::ranges::min_element(candidates, {}, [&](const Candidate& candidate) {
    return std::pair(cost_of(candidate), rank(candidate));
  });
  if (!affinity) return {static_cast<size_t>(cheapest - candidates.begin())};

  Placement& known = slot_of(key);
  auto own = known.conversation == key ? std::ranges::find(candidates, known.worker, &Candidate::worker)
                                       : candidates.end();
  const bool holds_prefix = own != candidates.end() || (affinity->is_follow_up && known.conversation != key);
  if (own == candidates.end()) own = std::ranges::min_element(candidates, {}, rank);
  const bool stays =
      (holds_prefix && own->load < own->seats) || cost_of(*own) <= kTolerance * cost_of(*cheapest);
  const auto chosen = stays ? own : cheapest;
  const bool is_news = known.conversation != key || known.worker != chosen->worker;
  known = {key, chosen->worker};
  return {static_cast<size_t>(chosen - candidates.begin()), is_news};
}

}  // namespace scoria::fleet
