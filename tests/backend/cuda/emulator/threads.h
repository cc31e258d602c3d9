// Runs a kernel's threads on one processor, as coroutines. A warp runs as far as it can before the next one
// starts, and a lane likewise, so a missing barrier shows as a wrong result.
#pragma once

#include <cstddef>
#include <cstdint>

namespace scoria::emulator {

inline constexpr int kLanes = 32;

struct Index {
  unsigned x;
  unsigned y;
};

struct Kernel {
  const char* name;
  void (*run)(const void* arguments);
  int threads;
  size_t argument_bytes;
};

// Returns true, to initialize a variable with.
bool add_kernel(const Kernel& kernel);
const Kernel* find_kernel(const char* name);

struct Grid {
  const Kernel* kernel;
  Index blocks;
  int dynamic_shared_bytes;
  int most_shared_bytes;
  bool runs_backwards;  // blocks, warps and lanes
};

void run_grid(const Grid& grid, const void* arguments);

// The rest is for the running thread.

struct Place {
  Index thread;
  Index block;
  Index block_size;
  Index grid_size;
};
extern Place place;

[[noreturn]] void fault(const char* what);

void await_inputs();
void meet_block();
void meet_some(int threads);

struct Signal {
  Signal() = default;
  explicit Signal(int count) : arrivals(static_cast<int16_t>(count)), missing(arrivals), parity(0) {}

  int16_t arrivals;
  int16_t missing;
  int32_t parity;  // of the phase that has not ended
};

void arrive(Signal& signal);
void await_phase(const Signal& signal, int parity);

// What one lane shows the others.
struct Offer {
  alignas(16) std::byte bytes[48];
};

// Waits for all the warp's lanes, which must give the same `tag`. Their offers last until the next call.
const Offer* meet_warp(int tag, const void* offer, size_t bytes);

// Shared memory holds NaN at the start of each block.
std::byte* dynamic_shared();
void claim_shared(void* variable, size_t bytes, uint64_t& last_block);
uint32_t dynamic_shared_offset(const void* pointer);

// Work that finishes as late as the hardware's rules allow: when the thread waits for its group.
struct Deferred {
  void (*finish)(const Deferred&);
  void* to;
  const void* from;
  const void* more;
  int number;
};

enum class Queue : uint8_t { copies, products };

void defer(Queue queue, const Deferred& work);
void close_group(Queue queue);
void finish_groups(Queue queue, int unfinished);

}  // namespace scoria::emulator
