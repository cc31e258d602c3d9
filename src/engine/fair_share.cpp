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

void FairShare::lift_to_floor(std::span<Sequence* const> sequences, int64_t Account::* rows) {
  if (sequences.empty()) return;
  int64_t fewest = std::numeric_limits<int64_t>::max();
  for (const Sequence* sequence : sequences) {
    int64_t& own = accounts_[sequence->owner].*rows;
    own = std::max(own, floor_.*rows);
    fewest = std::min(fewest, own);
  }
  floor_.*rows = fewest;
}

void FairShare::order_canvases(std::span<Sequence*> denoising) {
  lift_to_floor(denoising, &Account::canvas_rows);
  std::ranges::sort(denoising, {}, [&](const Sequence* sequence) {
    return std::tuple(accounts_[sequence->owner].canvas_rows, sequence->last_step, sequence->id);
  });
}

void FairShare::order_prefill(std::span<Sequence*> prefilling) {
  lift_to_floor(prefilling, &Account::prefill_rows);
  std::ranges::sort(prefilling, {}, [&](const Sequence* sequence) {
    return std::tuple(accounts_[sequence->owner].prefill_rows, sequence->known() - sequence->planned,
                      sequence->id);
  });
}

}  // namespace scoria::engine
