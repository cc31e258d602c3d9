// A shader with its specialization constants, and one launch of it.
#pragma once

#include <algorithm>
#include <array>
#include <compare>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <span>
#include <string>
#include <vector>

#include "graph/graph.h"

namespace scoria::vulkan {

enum class Shader : uint8_t {
  add_bundles,
  add_spans,
  append_kv,
  attention_decode,
  attention_merge,
  attention_prefill,
  attention_uncut,
  convolution,
  delta_chunks,
  delta_prepare,
  delta_steps,
  draw,
  elementwise,
  embed,
  export_feature,
  fetch_pass,
  group_routes,
  layer_norm,
  linear_decode,
  linear_decode_matrix,
  linear_gating,
  linear_prefill,
  mix_experts,
  normalize,
  prefill_operand,
  read_memory,
  route,
  sample_chunks,
  sample_token,
  softmax,
};

// SPIR-V for a GPU, or for a software driver.
std::span<const uint32_t> code_of(Shader shader, bool software);

// The numbers of the specialization constants. A shader ignores those that it does not declare.
enum Constant : uint8_t {
  kThreads = 0,        // and 1
  kSubgroup = 2,       // filled in by Pipelines
  kNextOperand = 3,    // result.glsl
  kShape = 4,          // from here, those of weights.glsl, heads.glsl or delta.glsl
  kOwn = 10,           // from here, the shader's own
  kPrefillParts = 15,  // from here, the optional parts of linear_prefill.comp
  kVariant = 20,       // of activations.glsl or heads.glsl
  kExperts = 21,       // and 22, of decode_product.glsl
  kHeadForm = 21,      // from here, those of heads.glsl and kv_pages.glsl
  kSharing = 23,       // from here, how a decode product's threads share its work
  kSpan = 21,          // of linear_prefill.comp
};

struct Kernel {
  Shader shader;
  std::array<uint32_t, 26> constants{};

  Kernel(Shader code, int threads) : shader(code) { set(kThreads, {threads, threads}); }

  Kernel& set(Constant first, std::initializer_list<int64_t> values) {
    std::ranges::copy(values, constants.begin() + first);
    return *this;
  }

  auto operator<=>(const Kernel&) const = default;
};

inline constexpr int kMaxArgumentBytes = 128;  // the push constants that every device offers

struct Dispatch {
  template <typename Arguments>
  Dispatch(const Kernel& launched, const Arguments& values, int64_t x, int64_t y, int64_t z = 1)
      : kernel(launched), argument_bytes(sizeof values), groups_x(x), groups_y(y), groups_z(z) {
    static_assert(sizeof values <= kMaxArgumentBytes);
    std::memcpy(arguments.data(), &values, sizeof values);
  }

  Kernel kernel;
  std::array<std::byte, kMaxArgumentBytes> arguments{};
  uint32_t argument_bytes;
  uint32_t groups_x;
  uint32_t groups_y;
  uint32_t groups_z;
};

// Dispatches that do not depend on each other. A barrier follows each stage.
struct Stage {
  std::string name;
  std::vector<Dispatch> dispatches;
  // For profiles: what the stage must read.
  int64_t weight_bytes = 0;
  int64_t bytes_per_key = 0;
  graph::KvKind keys = graph::KvKind::full;
};

}  // namespace scoria::vulkan
