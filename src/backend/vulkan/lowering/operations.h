// Each adds one operation's stages.
#pragma once

#include "backend/vulkan/lowering/stage_list.h"
#include "base/error.h"

namespace scoria::vulkan {

template <typename Op>
void lower(StageList& /*list*/, const Op& op) {
  fail(ErrorKind::unsupported, "Vulkan lacks {}; use --device cpu", graph::name_of(op));
}

// rows.cpp
void lower(StageList& list, const graph::Embed& op);
void lower(StageList& list, const graph::RmsNorm& op);
void lower(StageList& list, const graph::Rope& op);
void lower(StageList& list, const graph::GatedActivation& op);
void lower(StageList& list, const graph::Add& op);
void lower(StageList& list, const graph::SoftCap& op);
void lower(StageList& list, const graph::SelectOutputs& op);

// products.cpp. Experts use the same kernels.
void lower(StageList& list, const graph::Linear& op);
Kernel decode_kernel(const StageList& list, const ProductShape& shape, const DecodeProduct& schedule,
                     bool normed);
Kernel prefill_kernel(const StageList& list, const ProductShape& shape, const PrefillProduct& schedule);

// attention.cpp
void lower(StageList& list, const graph::Attention& op);

// experts.cpp
void lower(StageList& list, const graph::Route& op);
void lower(StageList& list, const graph::Experts& op);

// recurrent.cpp
void lower(StageList& list, const graph::Convolution& op);
void lower(StageList& list, const graph::GatedDelta& op);

}  // namespace scoria::vulkan
