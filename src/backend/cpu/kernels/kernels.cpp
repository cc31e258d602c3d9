#include "backend/cpu/kernels/kernels.h"

#include <hwy/highway.h>

#include <map>

#include "backend/cpu/kernels/targets.h"

namespace scoria::cpu {
namespace {

std::string name_of(int64_t target) {
  switch (target) {
    case HWY_AVX3_DL: return "AVX512_VNNI";
    case HWY_AVX3: return "AVX512";
    case HWY_NEON_BF16: return "NEON_DOT";
    case HWY_NEON_WITHOUT_AES: return "NEON";
    default: return hwy::TargetName(target);
  }
}

}  // namespace

std::vector<Kernels> supported_kernels() {
  // Highway gives better targets lower bits.
  std::map<int64_t, std::pair<Kernels, std::optional<ProductKernels>>> by_target;
#define SCORIA_ADD_KERNELS(TARGET, NAMESPACE)                                                             \
  if ((hwy::SupportedTargets() & (TARGET)) != 0) {                                                        \
    by_target[TARGET] = {                                                                                 \
        {name_of(TARGET), NAMESPACE::float_product, NAMESPACE::integer_product, NAMESPACE::row_kernels(), \
         NAMESPACE::attention_kernels(), NAMESPACE::recurrent_kernels(), NAMESPACE::sampling_kernels()},  \
        NAMESPACE::fixed_point_product()};                                                                \
  }
  HWY_VISIT_TARGETS(SCORIA_ADD_KERNELS)
#undef SCORIA_ADD_KERNELS
  std::vector<Kernels> kernels;
  kernels.reserve(2 * by_target.size());
  for (const auto& [target, entry] : by_target) kernels.push_back(entry.first);
  for (const auto& [target, entry] : by_target) {
    if (!entry.second) continue;
    Kernels& fixed = kernels.emplace_back(entry.first);
    fixed.name += "_FIXED";
    fixed.fixed_point_product = entry.second;
  }
  return kernels;
}

}  // namespace scoria::cpu
