// How tenants share places in the queue, the batch and the rows of a step. With one tenant it changes
// nothing.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "engine/sequence.h"

namespace scoria::engine {

// Counts open requests. Once all places are taken, a tenant that holds less than an equal share still gets
// in, so the total may exceed `places` by a factor that grows with the logarithm of the number of tenants.
class QueuePlaces {
 public:
  explicit QueuePlaces(int64_t places) : places_(places) {}

  bool try_take(const std::string& tenant);
  void give_back(const std::string& tenant);

  int64_t held_by(const std::string& tenant) const;
  int64_t total() const { return total_; }

 private:
  int64_t places_;
  int64_t total_ = 0;
  std::map<std::string, int64_t> held_;  // no entry is 0
};

// A sequence's rank is how many of its tenant's go before it. The lowest rank starts first and is preempted
// last, so tenants tend to run equal numbers of sequences.
class FairShare {
 public:
  // A small number for a name, which it keeps for good.
  state::Owner owner_of(const std::string& tenant);
  int owners() const { return static_cast<int>(accounts_.size()); }

  // To be called when a sequence has joined or left either list.
  void order_running(std::vector<Sequence*>& running);
  void mark_queue_changed() { is_queue_ordered_ = false; }

  // Those that may start come first, in the order that they should.
  void order_queue(std::deque<Sequence*>& queue);
  void count_start(const Sequence& sequence) { accounts_[sequence.owner].last_start = ++starts_; }

  static bool may_start(const Sequence& waiting) {
    return !waiting.tenant.max_running || waiting.rank < *waiting.tenant.max_running;
  }
  // Whether the tenant of `running` would still run no fewer than that of `waiting`, if they changed places.
  static bool should_yield(const Sequence& running, const Sequence& waiting) {
    return running.rank > waiting.rank && running.owner != waiting.owner;
  }

  // The tenant that has had the fewest rows goes first, and of its prompts the shortest.
  void order_prefill(std::span<Sequence*> prefilling);
  void count_prefill(const Sequence& sequence, int rows) { accounts_[sequence.owner].prefill_rows += rows; }

  // The same for canvases, and of a tenant's the one that has waited longest.
  void order_canvases(std::span<Sequence*> denoising);
  void count_canvas(const Sequence& sequence, int rows) { accounts_[sequence.owner].canvas_rows += rows; }

 private:
  struct Account {
    int running = 0;
    int next_rank = 0;       // while the queue is being ordered
    int64_t last_start = 0;  // among equal ranks, tenants take turns
    int64_t prefill_rows = 0;
    int64_t canvas_rows = 0;
  };

  void lift_to_floor(std::span<Sequence* const> sequences, int64_t Account::* rows);

  std::map<std::string, state::Owner> owners_;
  std::vector<Account> accounts_;      // by owner
  std::vector<state::Owner> counted_;  // those whose `running` is not 0
  int64_t starts_ = 0;
  Account floor_;  // a tenant's rows are lifted to these, so that it saves up nothing while it is away
  bool is_queue_ordered_ = true;
};

}  // namespace scoria::engine
