#pragma once

#include <string>
#include <vector>

#include "backend/cuda/device.h"
#include "backend/cuda/kernels/arguments.h"

namespace scoria::cuda {

struct Launch {
  Module module;
  std::string name;  // of the kernel
  int blocks = 1;
  int rows = 1;  // of blocks
  int threads = kThreads;
  int shared_bytes = 0;  // beyond the kernel's own variables
};

// A launch with all its arguments, which can be repeated.
struct Stage {
  Launch launch;
  CUfunction function;
  std::vector<std::byte> arguments;

  // For profiles.
  std::string label;
  int64_t weight_bytes = 0;
  int64_t bytes_per_key = 0;
  int kv_kind = 0;
};

template <typename Arguments>
Stage make_stage(const Device& device, const Launch& launch, const Arguments& arguments) {
  const auto* bytes = reinterpret_cast<const std::byte*>(&arguments);
  return {.launch = launch,
          .function = device.kernel(launch.module, launch.name),
          .arguments = {bytes, bytes + sizeof arguments},
          .label = launch.name};
}

}  // namespace scoria::cuda
