#include "backend/vulkan/kernel.h"

namespace scoria::vulkan {

std::span<const uint32_t> code_of(Shader shader, bool software) {
  using Words = std::span<const uint32_t>;
  switch (shader) {
#include "shader_cases.inc"
  }
  return {};
}

}  // namespace scoria::vulkan
