#pragma once

#include <cstdint>

namespace scoria::cuda {

// X(name) for each of kernels/*.cu.
// clang-format off
#define SCORIA_EACH_MODULE(X)                                                          \
  X(attention_merge) X(decode_attention) X(decode_product) X(delta_chunks) X(experts)  \
  X(prefill_attention) X(prefill_product) X(recurrent) X(rows) X(sampling) X(transfer) \
  X(warpgroup_attention) X(warpgroup_batch) X(warpgroup_product)
// clang-format on

#define SCORIA_MODULE_NAME(name) name,
enum class Module : uint8_t { SCORIA_EACH_MODULE(SCORIA_MODULE_NAME) };

// Its compiled kernels, for every architecture of the build.
const void* image_of(Module module);

}  // namespace scoria::cuda
