// Recording, submitting and timing command buffers.
#pragma once

#include <functional>
#include <span>

#include "backend/vulkan/memory.h"

namespace scoria::vulkan {

class Recorder {
 public:
  Recorder(const Api& functions, VkCommandBuffer buffer) : api(functions), commands(buffer) {}

  // Makes later kernels see what earlier kernels wrote.
  void compute_barrier() const;
  // The same among kernels, transfers and the host.
  void full_barrier() const;
  void fill(const Region& region, uint32_t word) const;
  void copy(const Region& source, const Region& destination) const;

  const Api& api;
  const VkCommandBuffer commands;
};

// A timeline of submissions. One thread at a time may use it.
class Stream {
 public:
  using Ticket = uint64_t;
  using Recording = std::function<void(const Recorder&)>;

  explicit Stream(Device& device);
  ~Stream();
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;

  // A command buffer that may be submitted again while it runs. Its destruction waits for all submissions, so
  // declare it after the stream and everything that its commands use.
  Owned<VkCommandBuffer> record(const Recording& recording);

  Ticket submit(std::span<const VkCommandBuffer> commands);
  void wait(Ticket ticket) const;
  // For when the device will idle until the caller goes on. It keeps a core busy for a while.
  void wait_actively(Ticket ticket) const;

  // Records, submits and waits, with a full barrier on either side.
  void run(const Recording& recording);
  // The same without waiting, so that the steps in flight stay so.
  void post(const Recording& recording);

 private:
  VkResult await(Ticket ticket, uint64_t nanoseconds = UINT64_MAX) const;
  VkCommandBuffer allocate_commands() const;
  void record_into(VkCommandBuffer commands, const Recording& recording) const;

  struct Posted {
    VkCommandBuffer commands;
    Ticket ticket;
  };

  Device& device_;
  Owned<VkCommandPool> pool_;
  Owned<VkSemaphore> timeline_;
  Ticket last_ = 0;
  std::vector<Posted> posted_;  // oldest first; the pool frees those that remain
};

// Device timestamps.
class Stopwatch {
 public:
  Stopwatch(const Device& device, int marks);

  // Marks must be cleared before each use.
  void clear(const Recorder& recorder, int first, int count) const;
  // Records the time at which all earlier commands have finished.
  void mark(const Recorder& recorder, int index) const;
  // Between two marks whose submission has finished.
  double seconds(int from, int to) const;

 private:
  uint64_t ticks(int index) const;

  const Device& device_;
  Owned<VkQueryPool> pool_;
};

}  // namespace scoria::vulkan
