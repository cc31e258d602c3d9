#include "engine/fair_share.h"

#include <algorithm>
#include <limits>
#include <tuple>
#include <utility>

namespace scoria::engine {

bool QueuePlaces::try_take(const std::string& tenant) {
  const int64_t held = held_by(tenant);
  const int64_t tenants = std::ssize(held_) + (held == 0 ? 1 : 0);
  if (total_ >= places_ && held * tenants >= places_) return false;
  ++held_[tenant];
  ++total_;
  return true;
}

void QueuePlaces::give_back(const std::string& tenant) {
  if (--held_.at(tenant) == 0) held_.erase(tenant);
  --total_;
}

int64_t QueuePlaces::held_by(const std::string& tenant) const {
  const auto found = held_.find(tenant);
  return found == held_.end() ? 0 : found->second;
}

state::Owner FairShare::owner_of(const std::string& tenant) {
  const auto [place, is_new] = owners_.try_emplace(tenant, static_cast<state::Owner>(accounts_.size()));
  if (is_new) accounts_.emplace_back();
  return place->second;
}

void FairShare::order_running(std::vector<Sequence*>& running) {
  for (const state::Owner owner : counted_) accounts_[owner].running = 0;
  counted_.clear();
  std::ranges::sort(running, {}, &Sequence::id);
  for (Sequence* sequence : running) {
    sequence->rank = accounts_[sequence->owner].running++;
    if (sequence->rank == 0) counted_.push_back(sequence->owner);
  }
  std::ranges::sort(running, {},
                    [](const Sequence* sequence) { return std::pair(sequence->rank, sequence->id); });
  mark_queue_changed();
}

void FairShare::order_queue(std::deque<Sequence*>& queue) {
  if (std::exchange(is_queue_ordered_, true)) return;
  std::ranges::sort(queue, {}, &Sequence::id);
  for (const Sequence* sequence : queue)
    accounts_[sequence->owner].next_rank = accounts_[sequence->owner].running;
  for (Sequence* sequence : queue) sequence->rank = accounts_[sequence->owner].next_rank++;
  std::ranges::sort(queue, {}, [&](const Sequence* sequence) {
    return std::tuple(!may_start(*sequence), sequence->rank, accounts_[sequence->owner].last_start,
                      sequence->id);
  });
}

void FairShare::order_prefill(std::span<Sequence*> prefilling) {
  if (prefilling.empty()) return;
  int64_t fewest = std::numeric_limits<int64_t>::max();
  for (const Sequence* sequence : prefilling) {
    int64_t& rows = accounts_[sequence->owner].prefill_rows;
    rows = std::max(rows, fewest_prefill_rows_);
    fewest = std::min(fewest, rows);
  }
  fewest_prefill_rows_ = fewest;
  std::ranges::sort(prefilling, {}, [&](const Sequence* sequence) {
    return std::tuple(accounts_[sequence->owner].prefill_rows, sequence->known() - sequence->planned,
                      sequence->id);
  });
}

}  // namespace scoria::engine
