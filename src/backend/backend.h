// The seam between the engine and the devices.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "backend/step.h"
#include "graph/graph.h"

namespace scoria {

struct DeviceDescription {
  std::string id;            // as --device takes it: "cpu", "vulkan:0"
  std::string name;          // the maker's
  std::string kernels;       // the instruction set or tier in use
  int64_t memory_bytes = 0;  // free for a model now
  // `--device auto` takes the highest rank that fits, and never a negative one.
  int rank = 0;
  // Whatever else decides the bits of its results: the driver, and settings that change the order of sums.
  std::string arithmetic;
};

struct BackendOptions {
  int threads = 0;  // 0 is one for each usable core
  // For tests: fill scratch memory and new pages with NaN, so that reading what nothing wrote shows.
  bool poison_memory = false;
};

struct MemoryEstimate {
  int64_t weight_bytes = 0;
  int64_t scratch_bytes = 0;
  // Of one each.
  int64_t page_bytes = 0;
  int64_t window_page_bytes = 0;
  int64_t state_bytes = 0;
};

struct KernelTime {
  std::string name;
  Role role;  // generated if all rows of the step were, or on a device that runs roles apart, of its pass
  int64_t calls = 0;
  double seconds = 0;
  int64_t bytes = 0;  // of weights and KV that those calls had to read
};

// A graph compiled for one device, with its weights and KV pages. One thread at a time may use it.
// A row's logits depend on its sequence's tokens and their roles, and on nothing else: not on the other
// rows, on how the sequence was cut into segments, on its pages or on the number of threads.
class Program {
 public:
  static constexpr int kStepsInFlight = 2;

  virtual ~Program() = default;

  // Queues a step, of which at most kStepsInFlight may be waiting. Its mask sources, positions, inputs and
  // features must last until it has been waited for. Allocates nothing, except for pages, states and kept
  // logits beyond any used so far.
  virtual void submit(Step step) = 0;

  // Waits for the oldest step. Its outputs, in the order of its rows, last until the next submit or wait.
  virtual std::span<const Output> wait() = 0;

  // A program for another graph, which works on this one's pages and holds no second copy of the matrices
  // that both use. The graph has the same KV states and no recurrent ones, and the capacity the same pages
  // and context. This program must outlive it, and alone wipes, reads and writes pages. Nothing orders the
  // steps of the two, so one may use a state's part of a page only when the other has no step in flight that
  // writes it. No step may be in flight now. A back end may interleave the two matrices of a gated product;
  // they are then shared only as that pair.
  virtual std::unique_ptr<Program> attach(const graph::Graph& graph, const Capacity& capacity);

  // Zeroes them, after the steps already submitted and before later ones.
  virtual void wipe(const Holdings& holdings) = 0;

  // Copy them out and in, with no step in flight. `bytes` holds the pages, then the window pages, then the
  // states, each of its size in MemoryEstimate. The format is the back end's own, whatever the capacity.
  virtual void read(const Holdings& holdings, std::span<std::byte> bytes) = 0;
  virtual void write(const Holdings& holdings, std::span<const std::byte> bytes) = 0;

  // Zeroes all else that steps leave behind: temporaries, copies of their inputs, outputs and the tokens last
  // sampled. No step may be in flight. Earlier wipes have finished when it returns.
  virtual void wipe_scratch() = 0;

  // For tests: shows all its memory but the weights, piece by piece. No step may be in flight.
  using MemoryReader = std::function<void(std::span<const std::byte>)>;
  virtual void read_back(const MemoryReader& reader) = 0;

  // All that the device has allocated; on the CPU, the process's peak resident memory.
  virtual int64_t peak_memory_bytes() const = 0;

  // The longest that one pass has kept a GPU busy, which a driver's watchdog limits. 0 on other devices. No
  // step may be in flight.
  virtual double longest_pass_seconds() { return 0; }

  // While profiling, steps run slower and their kernels are timed. Call these with no step in flight.
  virtual void start_profile() = 0;
  virtual std::vector<KernelTime> finish_profile() = 0;
};

// An open device. It must outlive its programs.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual DeviceDescription description() const = 0;

  // Rows in a step beyond which prompts run no faster.
  virtual int preferred_rows() const = 0;

  // Whether a row has the same bits in either role.
  virtual bool roles_agree() const = 0;

  // Whether submit() computes the step before it returns, in memory that every other program shares.
  virtual bool runs_on_host() const { return false; }

  // Both take the graph as its model built it. `estimate` reads no weights. They throw `unsupported`
  // for an operation that the back end lacks, and `compile` throws `out_of_memory`.
  virtual MemoryEstimate estimate(const graph::Graph& graph, const Capacity& capacity) const = 0;
  virtual std::unique_ptr<Program> compile(const graph::Graph& graph, const Capacity& capacity) = 0;

  // Bytes a second at which the device reads its memory. Takes a fraction of a second and up to 1 GiB.
  virtual double measure_bandwidth() = 0;
};

}  // namespace scoria
