#include "backend/vulkan/commands.h"

#include <chrono>
#include <thread>

namespace scoria::vulkan {

void Recorder::compute_barrier() const {
  const VkMemoryBarrier barrier{.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                                .srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT,
                                .dstAccessMask = VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_SHADER_WRITE_BIT};
  api.CmdPipelineBarrier(commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT,
                         0, 1, &barrier, 0, nullptr, 0, nullptr);
}

void Recorder::full_barrier() const {
  constexpr VkPipelineStageFlags kStages =
      VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT;
  constexpr VkAccessFlags kWrites = VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT;
  const VkMemoryBarrier barrier{.sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
                                .srcAccessMask = kWrites,
                                .dstAccessMask = kWrites | VK_ACCESS_SHADER_READ_BIT |
                                                 VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_HOST_READ_BIT};
  api.CmdPipelineBarrier(commands, kStages, kStages | VK_PIPELINE_STAGE_HOST_BIT, 0, 1, &barrier, 0, nullptr,
                         0, nullptr);
}

void Recorder::fill(const Region& region, uint32_t word) const {
  if (region.bytes > 0) api.CmdFillBuffer(commands, region.buffer, region.offset, region.bytes, word);
}

void Recorder::copy(const Region& source, const Region& destination) const {
  const VkBufferCopy range{.srcOffset = static_cast<VkDeviceSize>(source.offset),
                           .dstOffset = static_cast<VkDeviceSize>(destination.offset),
                           .size = static_cast<VkDeviceSize>(source.bytes)};
  api.CmdCopyBuffer(commands, source.buffer, destination.buffer, 1, &range);
}

Stream::Stream(Device& device) : device_(device) {
  const Api& api = device.api;
  pool_ = device.create(
      api.CreateCommandPool, api.DestroyCommandPool,
      {.sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, .queueFamilyIndex = device.adapter.queue_family},
      "create a command pool");
  const VkSemaphoreTypeCreateInfo type{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_TYPE_CREATE_INFO,
                                       .semaphoreType = VK_SEMAPHORE_TYPE_TIMELINE};
  timeline_ =
      device.create(api.CreateSemaphore, api.DestroySemaphore,
                    {.sType = VK_STRUCTURE_TYPE_SEMAPHORE_CREATE_INFO, .pNext = &type}, "create a semaphore");
}

Stream::~Stream() {
  await(last_);
}

VkCommandBuffer Stream::allocate_commands() const {
  const Api& api = device_.api;
  const VkCommandBufferAllocateInfo request{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
                                            .commandPool = pool_.get(),
                                            .commandBufferCount = 1};
  VkCommandBuffer commands = VK_NULL_HANDLE;
  check(api.AllocateCommandBuffers(device_.handle(), &request, &commands), "allocate a command buffer");
  return commands;
}

Owned<VkCommandBuffer> Stream::record(const Recording& recording) {
  Owned<VkCommandBuffer> owned(allocate_commands(), [this](VkCommandBuffer buffer) {
    await(last_);  // fails at once on a lost device, whose buffers may be freed
    device_.api.FreeCommandBuffers(device_.handle(), pool_.get(), 1, &buffer);
  });
  record_into(owned.get(), recording);
  return owned;
}

void Stream::record_into(VkCommandBuffer commands, const Recording& recording) const {
  const Api& api = device_.api;
  const VkCommandBufferBeginInfo begin{.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO,
                                       .flags = VK_COMMAND_BUFFER_USAGE_SIMULTANEOUS_USE_BIT};
  check(api.BeginCommandBuffer(commands, &begin), "record commands");
  recording(Recorder(api, commands));
  check(api.EndCommandBuffer(commands), "record commands");
}

Stream::Ticket Stream::submit(std::span<const VkCommandBuffer> commands) {
  const Ticket ticket = last_ + 1;
  VkSemaphore semaphore = timeline_.get();
  const VkTimelineSemaphoreSubmitInfo value{.sType = VK_STRUCTURE_TYPE_TIMELINE_SEMAPHORE_SUBMIT_INFO,
                                            .signalSemaphoreValueCount = 1,
                                            .pSignalSemaphoreValues = &ticket};
  device_.submit({.sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
                  .pNext = &value,
                  .commandBufferCount = static_cast<uint32_t>(commands.size()),
                  .pCommandBuffers = commands.data(),
                  .signalSemaphoreCount = 1,
                  .pSignalSemaphores = &semaphore});
  return last_ = ticket;
}

VkResult Stream::await(Ticket ticket, uint64_t nanoseconds) const {
  VkSemaphore semaphore = timeline_.get();
  const VkSemaphoreWaitInfo info{.sType = VK_STRUCTURE_TYPE_SEMAPHORE_WAIT_INFO,
                                 .semaphoreCount = 1,
                                 .pSemaphores = &semaphore,
                                 .pValues = &ticket};
  return device_.api.WaitSemaphores(device_.handle(), &info, nanoseconds);
}

void Stream::wait(Ticket ticket) const {
  check(await(ticket), "finish a step");
}

void Stream::wait_actively(Ticket ticket) const {
  // Waking from a sleep takes 50 to 200 microseconds, which beyond this is under 2% of the wait.
  const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(10);
  while (await(ticket, 0) == VK_TIMEOUT && std::chrono::steady_clock::now() < end) std::this_thread::yield();
  wait(ticket);
}

void Stream::run(const Recording& recording) {
  const Owned<VkCommandBuffer> owned = record([&](const Recorder& recorder) {
    recorder.full_barrier();
    recording(recorder);
    recorder.full_barrier();
  });
  VkCommandBuffer commands = owned.get();
  wait(submit({&commands, 1}));
}

void Stream::post(const Recording& recording) {
  // More than can be pending beside the steps in flight, so the oldest has finished by the time it must go.
  constexpr size_t kKeptBuffers = 8;
  if (posted_.size() == kKeptBuffers) {
    wait(posted_.front().ticket);
    device_.api.FreeCommandBuffers(device_.handle(), pool_.get(), 1, &posted_.front().commands);
    posted_.erase(posted_.begin());
  }
  VkCommandBuffer commands = allocate_commands();
  record_into(commands, [&](const Recorder& recorder) {
    recorder.full_barrier();
    recording(recorder);
    recorder.full_barrier();
  });
  posted_.push_back({commands, submit({&commands, 1})});
}

Stopwatch::Stopwatch(const Device& device, int marks)
    : device_(device),
      pool_(device.create(device.api.CreateQueryPool, device.api.DestroyQueryPool,
                          {.sType = VK_STRUCTURE_TYPE_QUERY_POOL_CREATE_INFO,
                           .queryType = VK_QUERY_TYPE_TIMESTAMP,
                           .queryCount = static_cast<uint32_t>(marks)},
                          "create timestamps")) {}

void Stopwatch::clear(const Recorder& recorder, int first, int count) const {
  recorder.api.CmdResetQueryPool(recorder.commands, pool_.get(), first, count);
}

void Stopwatch::mark(const Recorder& recorder, int index) const {
  recorder.api.CmdWriteTimestamp(recorder.commands, VK_PIPELINE_STAGE_BOTTOM_OF_PIPE_BIT, pool_.get(), index);
}

uint64_t Stopwatch::ticks(int index) const {
  uint64_t value = 0;
  check(device_.api.GetQueryPoolResults(device_.handle(), pool_.get(), index, 1, sizeof value, &value,
                                        sizeof value, VK_QUERY_RESULT_64_BIT | VK_QUERY_RESULT_WAIT_BIT),
        "read a timestamp");
  return value;
}

double Stopwatch::seconds(int from, int to) const {
  const uint64_t mask = ~uint64_t{0} >> (64 - device_.adapter.timestamp_bits);
  const auto elapsed = static_cast<double>((ticks(to) - ticks(from)) & mask);
  return elapsed * device_.adapter.properties.limits.timestampPeriod * 1e-9;
}

}  // namespace scoria::vulkan
