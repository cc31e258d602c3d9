// Each kernel file defines its part of the table once for every Highway target.
#pragma once

#include <hwy/targets.h>

#include "backend/cpu/kernels/kernels.h"

namespace scoria::cpu {

#define SCORIA_DECLARE_KERNELS(TARGET, NAMESPACE)             \
  namespace NAMESPACE {                                       \
  ProductKernels float_product(const WeightFormat& format);   \
  ProductKernels integer_product(const WeightFormat& format); \
  std::optional<ProductKernels> fixed_point_product();        \
  RowKernels row_kernels();                                   \
  AttentionKernels attention_kernels();                       \
  RecurrentKernels recurrent_kernels();                       \
  SamplingKernels sampling_kernels();                         \
  }
HWY_VISIT_TARGETS(SCORIA_DECLARE_KERNELS)
#undef SCORIA_DECLARE_KERNELS

}  // namespace scoria::cpu
