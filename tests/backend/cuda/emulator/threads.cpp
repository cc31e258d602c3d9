#include "threads.h"

#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

// Saves the caller's registers on its stack and the stack in *from, and continues on the stack `to`.
extern "C" void scoria_switch_stacks(void** from, void* to);
asm(R"(
  .pushsection .text
scoria_switch_stacks:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  pop %rcx
  jmp *%rcx
  .popsection
)");

namespace scoria::emulator {

Place place;

namespace {

constexpr int kMostThreads = 1024;
constexpr size_t kStackBytes = (64 << 10) + 320;  // the odd part keeps the stacks apart in the cache
constexpr size_t kSharedBytes = 256 << 10;
constexpr int kSavedRegisters = 6;
constexpr int kPoison = 0xFF;

enum class State : uint8_t { at_warp, at_signal, at_block, ended };

struct Pending {
  static constexpr int kMost = 256;

  std::array<Deferred, kMost> work;
  std::array<int, kMost> groups;
  int first = 0;
  int end = 0;
  int closed = 0;  // groups
};

struct Thread {
  void* stack;
  State state;
  int tag;
  int meetings;
  bool has_awaited;
  std::array<Pending, 2> pending;
};

std::vector<Kernel>& kernels() {
  static std::vector<Kernel> all;
  return all;
}

std::byte* map_memory(size_t bytes) {
  return static_cast<std::byte*>(
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

std::byte* const stacks = map_memory(kMostThreads * kStackBytes);
std::byte* const shared_memory = map_memory(kSharedBytes);
Thread* const threads = reinterpret_cast<Thread*>(map_memory(kMostThreads * sizeof(Thread)));
Offer offers[2][kLanes];  // a lane can be one meeting ahead of another

const Grid* grid = nullptr;
const void* grid_arguments = nullptr;
void* scheduler_stack = nullptr;
uint64_t block_number = 0;
size_t shared_bytes = 0;
uint64_t passed_signals = 0;
Signal partial_barrier;

Thread& self() {
  return threads[place.thread.x];
}

void pause_at(State state) {
  self().state = state;
  scoria_switch_stacks(&self().stack, scheduler_stack);
}

void thread_main() {
  grid->kernel->run(grid_arguments);
  if (!self().has_awaited) fault("a thread did not wait for the kernel before it");
  for (const Pending& pending : self().pending) {
    if (pending.first != pending.end) fault("a thread ended with work in flight");
  }
  pause_at(State::ended);
}

int in_order(int index, int count) {
  return grid->runs_backwards ? count - 1 - index : index;
}

// Until it must wait for another warp, or ends.
State run_warp(int warp) {
  const Thread* lanes = threads + warp * kLanes;
  do {
    for (int i = 0; i < kLanes; ++i) {
      place.thread.x = warp * kLanes + in_order(i, kLanes);
      scoria_switch_stacks(&scheduler_stack, self().stack);
    }
    for (int lane = 1; lane < kLanes; ++lane) {
      if (lanes[lane].state != lanes[0].state || lanes[lane].tag != lanes[0].tag)
        fault("a warp's lanes went different ways");
    }
  } while (lanes[0].state == State::at_warp);
  return lanes[0].state;
}

void run_warps(int warps) {
  std::array<State, kMostThreads / kLanes> states{};
  states.fill(State::at_block);
  const auto all_are = [&](State state) {
    return std::count(states.begin(), states.begin() + warps, state) == warps;
  };
  while (!all_are(State::ended)) {
    const bool have_met = all_are(State::at_block);
    const uint64_t passed_before = passed_signals;
    for (int i = 0; i < warps; ++i) {
      State& state = states[in_order(i, warps)];
      if (have_met || state == State::at_signal) state = run_warp(in_order(i, warps));
    }
    if (!have_met && passed_signals == passed_before) fault("warps wait for what will never come");
  }
}

void run_block() {
  ++block_number;
  shared_bytes = grid->dynamic_shared_bytes;
  std::memset(shared_memory, kPoison, shared_bytes + 64);
  const int warps = grid->kernel->threads / kLanes;
  for (int i = 0; i < warps * kLanes; ++i) {
    // As after a call, the stack is 8 bytes off a multiple of 16 when the function starts.
    auto** top = reinterpret_cast<void**>(stacks + (i + 1) * kStackBytes) - 2;
    *top = reinterpret_cast<void*>(thread_main);
    Thread& thread = threads[i];
    thread.stack = static_cast<void*>(top - kSavedRegisters);
    thread.tag = thread.meetings = 0;
    thread.has_awaited = false;
  }
  partial_barrier = Signal(0);
  run_warps(warps);
  const std::byte* beyond = shared_memory + grid->dynamic_shared_bytes;
  if (std::count(beyond, beyond + 64, std::byte{kPoison}) != 64)
    fault("a block wrote beyond its shared memory");
  if (shared_bytes > grid->most_shared_bytes) fault("a block has more shared memory than the device");
}

}  // namespace

bool add_kernel(const Kernel& kernel) {
  kernels().push_back(kernel);
  return true;
}

const Kernel* find_kernel(const char* name) {
  const auto found = std::ranges::find_if(
      kernels(), [&](const Kernel& kernel) { return std::strcmp(kernel.name, name) == 0; });
  return found == kernels().end() ? nullptr : &*found;
}

void run_grid(const Grid& launched, const void* arguments) {
  grid = &launched;
  grid_arguments = arguments;
  place = {.block_size = {static_cast<unsigned>(grid->kernel->threads), 1}, .grid_size = grid->blocks};
  const auto blocks = static_cast<int>(grid->blocks.x * grid->blocks.y);
  for (int i = 0; i < blocks; ++i) {
    const unsigned block = in_order(i, blocks);
    place.block = {block % grid->blocks.x, block / grid->blocks.x};
    run_block();
  }
  grid = nullptr;
}

void fault(const char* what) {
  std::fprintf(stderr, "emulated %s, block %u, %u, thread %u: %s\n", grid->kernel->name, place.block.x,
               place.block.y, place.thread.x, what);
  std::abort();
}

void await_inputs() {
  self().has_awaited = true;
}

void meet_block() {
  pause_at(State::at_block);
}

void meet_some(int count) {
  if (partial_barrier.arrivals != count) partial_barrier = Signal(count);
  const int parity = partial_barrier.parity;
  arrive(partial_barrier);
  await_phase(partial_barrier, parity);
}

void arrive(Signal& signal) {
  if (--signal.missing > 0) return;
  signal.missing = signal.arrivals;
  signal.parity ^= 1;
}

// The lanes look at the signal together, after all have arrived wherever they were going to.
void await_phase(const Signal& signal, int parity) {
  const auto meet = [] { meet_warp(0, &passed_signals, 0); };
  for (meet(); signal.parity == parity;) pause_at(State::at_signal);
  meet();
  ++passed_signals;
}

const Offer* meet_warp(int tag, const void* offer, size_t bytes) {
  Thread& thread = self();
  Offer* row = offers[thread.meetings++ % 2];
  std::memcpy(&row[place.thread.x % kLanes], offer, bytes);
  thread.tag = tag;
  pause_at(State::at_warp);
  return row;
}

std::byte* dynamic_shared() {
  return shared_memory;
}

void claim_shared(void* variable, size_t bytes, uint64_t& last_block) {
  if (last_block == block_number) return;
  last_block = block_number;
  shared_bytes += bytes;
  std::memset(variable, kPoison, bytes);
}

uint32_t dynamic_shared_offset(const void* pointer) {
  const auto offset = static_cast<size_t>(static_cast<const std::byte*>(pointer) - shared_memory);
  if (offset >= grid->dynamic_shared_bytes || offset % 16 != 0)
    fault("an address is not a row of shared memory");
  return offset;
}

void defer(Queue queue, const Deferred& work) {
  Pending& pending = self().pending[static_cast<int>(queue)];
  if (pending.first == pending.end) pending.first = pending.end = 0;
  if (pending.end - pending.first == Pending::kMost) fault("too much is in flight");
  pending.groups[pending.end % Pending::kMost] = pending.closed;
  pending.work[pending.end++ % Pending::kMost] = work;
}

void close_group(Queue queue) {
  ++self().pending[static_cast<int>(queue)].closed;
}

void finish_groups(Queue queue, int unfinished) {
  Pending& pending = self().pending[static_cast<int>(queue)];
  while (pending.first < pending.end &&
         pending.groups[pending.first % Pending::kMost] < pending.closed - unfinished) {
    const Deferred& work = pending.work[pending.first++ % Pending::kMost];
    work.finish(work);
  }
}

}  // namespace scoria::emulator
