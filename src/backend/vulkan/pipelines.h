#pragma once

#include <map>
#include <span>

#include "backend/vulkan/commands.h"
#include "backend/vulkan/kernel.h"
#include "base/thread_pool.h"

namespace scoria::vulkan {

// The compiled kernels of some stages. The driver's compilations are kept in the user's cache folder.
class Pipelines {
 public:
  Pipelines(const Device& device, std::span<const Stage* const> stages, ThreadPool& pool);

  // The stage's dispatches and the barrier after them.
  void record(const Recorder& recorder, const Stage& stage) const;

 private:
  Owned<VkPipeline> compile(const Kernel& kernel, VkPipelineCache cache) const;

  const Device& device_;
  Owned<VkPipelineLayout> layout_;
  std::map<Kernel, Owned<VkPipeline>> pipelines_;
};

}  // namespace scoria::vulkan
