#include "backend/vulkan/pipelines.h"

#include <optional>
#include <string_view>

#include "base/error.h"
#include "base/file.h"
#include "base/log.h"
#include "base/random.h"
#include "base/system.h"

namespace scoria::vulkan {
namespace {

// A cache file is this line, a checksum line and the driver's data. Drivers trust that data, so a file that
// is damaged, of another version or too large is ignored and later replaced.
constexpr std::string_view kCacheVersion = "scoria pipelines 1\n";
constexpr int64_t kMaxCacheBytes = int64_t{64} << 20;

std::string cache_header(std::string_view data) {
  uint64_t checksum = data.size();
  for (size_t at = 0; at < data.size(); at += 8) {
    uint64_t word = 0;
    std::memcpy(&word, data.data() + at, std::min<size_t>(8, data.size() - at));
    checksum = mix64(checksum ^ word);
  }
  return formatted("{}{:016x}\n", kCacheVersion, checksum);
}

std::optional<std::filesystem::path> cache_path(const VkPhysicalDeviceProperties& device) {
  const auto folder = user_cache_folder();
  if (!folder) return std::nullopt;
  std::string name = formatted("{:04x}-{:04x}-", device.vendorID, device.deviceID);
  for (const uint8_t byte : device.pipelineCacheUUID) name += formatted("{:02x}", int{byte});
  return *folder / "scoria" / "vulkan" / name;
}

std::string read_cache(const std::filesystem::path& path) {
  try {
    const std::string file = read_file(path, kMaxCacheBytes);
    std::string data = file.substr(std::min(file.size(), cache_header("").size()));
    return file.starts_with(cache_header(data)) ? data : "";
  } catch (const Error&) {
    return "";
  }
}

void write_cache(const Device& device, VkPipelineCache cache, const std::filesystem::path& path,
                 size_t known_bytes) {
  size_t bytes = 0;
  device.api.GetPipelineCacheData(device.handle(), cache, &bytes, nullptr);
  if (bytes == known_bytes) return;
  std::string data(bytes, '\0');
  if (device.api.GetPipelineCacheData(device.handle(), cache, &bytes, data.data()) != VK_SUCCESS) return;
  data.resize(bytes);
  try {
    write_file_atomically(path, cache_header(data) + data);
  } catch (const Error&) {
    return;  // a full or read-only disk only slows the next start
  }
}

void log_statistics(const Device& device, const Kernel& kernel, VkPipeline pipeline) {
  const VkPipelineExecutableInfoKHR executable{.sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_INFO_KHR,
                                               .pipeline = pipeline};
  std::string line = formatted("shader {} with", static_cast<int>(kernel.shader));
  for (const uint32_t constant : kernel.constants) line += formatted(" {}", constant);
  for (const VkPipelineExecutableStatisticKHR& statistic : enumerate<VkPipelineExecutableStatisticKHR>(
           [&](auto... out) {
             device.api.GetPipelineExecutableStatisticsKHR(device.handle(), &executable, out...);
           },
           {.sType = VK_STRUCTURE_TYPE_PIPELINE_EXECUTABLE_STATISTIC_KHR})) {
    if (statistic.format != VK_PIPELINE_EXECUTABLE_STATISTIC_FORMAT_UINT64_KHR) continue;
    line += formatted("; {} {}", std::string_view(statistic.name), statistic.value.u64);
  }
  warn(line);
}

}  // namespace

Pipelines::Pipelines(const Device& device, std::span<const Stage* const> stages, ThreadPool& pool)
    : device_(device) {
  const Api& api = device.api;
  const VkPushConstantRange arguments{.stageFlags = VK_SHADER_STAGE_COMPUTE_BIT, .size = kMaxArgumentBytes};
  layout_ = device.create(api.CreatePipelineLayout, api.DestroyPipelineLayout,
                          {.sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                           .pushConstantRangeCount = 1,
                           .pPushConstantRanges = &arguments},
                          "create a pipeline layout");

  const auto path = cache_path(device.adapter.properties);
  const std::string saved = path ? read_cache(*path) : "";
  const auto cache = device.create(api.CreatePipelineCache, api.DestroyPipelineCache,
                                   {.sType = VK_STRUCTURE_TYPE_PIPELINE_CACHE_CREATE_INFO,
                                    .initialDataSize = saved.size(),
                                    .pInitialData = saved.data()},
                                   "create a pipeline cache");
  for (const Stage* stage : stages) {
    for (const Dispatch& dispatch : stage->dispatches) pipelines_[dispatch.kernel];
  }
  pool.for_each(std::ssize(pipelines_), [&](int64_t index, int /*thread*/) {
    auto& [kernel, pipeline] = *std::next(pipelines_.begin(), index);
    pipeline = compile(kernel, cache.get());
  });
  if (path) write_cache(device, cache.get(), *path, saved.size());
}

Owned<VkPipeline> Pipelines::compile(const Kernel& kernel, VkPipelineCache cache) const {
  const Api& api = device_.api;
  const std::span<const uint32_t> code = code_of(kernel.shader, device_.abilities.software);
  const auto module = device_.create(api.CreateShaderModule, api.DestroyShaderModule,
                                     {.sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
                                      .codeSize = code.size_bytes(),
                                      .pCode = code.data()},
                                     "load a shader");

  auto constants = kernel.constants;
  constants[kSubgroup] = device_.abilities.subgroup;
  std::vector<VkSpecializationMapEntry> entries;
  entries.reserve(constants.size());
  for (uint32_t id = 0; id < constants.size(); ++id) entries.push_back({id, id * 4, 4});
  const VkSpecializationInfo specialization{.mapEntryCount = static_cast<uint32_t>(entries.size()),
                                            .pMapEntries = entries.data(),
                                            .dataSize = sizeof constants,
                                            .pData = constants.data()};
  const VkPipelineShaderStageRequiredSubgroupSizeCreateInfo pinned{
      .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO,
      .requiredSubgroupSize = constants[kSubgroup]};
  const VkComputePipelineCreateInfo info{
      .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
      .flags = device_.logs_statistics()
                   ? VkPipelineCreateFlags{VK_PIPELINE_CREATE_CAPTURE_STATISTICS_BIT_KHR}
                   : 0,
      .stage = {.sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
                .pNext = device_.adapter.pins_subgroup ? &pinned : nullptr,
                .flags = VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT,
                .stage = VK_SHADER_STAGE_COMPUTE_BIT,
                .module = module.get(),
                .pName = "main",
                .pSpecializationInfo = &specialization},
      .layout = layout_.get()};
  VkPipeline pipeline = VK_NULL_HANDLE;
  check(api.CreateComputePipelines(device_.handle(), cache, 1, &info, nullptr, &pipeline),
        "compile a kernel");
  if (device_.logs_statistics()) log_statistics(device_, kernel, pipeline);
  return device_.own(pipeline, api.DestroyPipeline);
}

void Pipelines::record(const Recorder& recorder, const Stage& stage) const {
  const Api& api = recorder.api;
  for (const Dispatch& dispatch : stage.dispatches) {
    api.CmdBindPipeline(recorder.commands, VK_PIPELINE_BIND_POINT_COMPUTE,
                        pipelines_.at(dispatch.kernel).get());
    api.CmdPushConstants(recorder.commands, layout_.get(), VK_SHADER_STAGE_COMPUTE_BIT, 0,
                         dispatch.argument_bytes, dispatch.arguments.data());
    api.CmdDispatch(recorder.commands, dispatch.groups_x, dispatch.groups_y, dispatch.groups_z);
  }
  recorder.compute_barrier();
}

}  // namespace scoria::vulkan
