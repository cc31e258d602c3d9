// Each adds one operation's stages.
#pragma once

#include "backend/vulkan/lowering/stage_list.h"

namespace scoria::vulkan {

// rows.cpp
void lower(StageList& list, const graph::Embed& op);
void lower(StageList& list, const graph::Input& op);
void lower(StageList& list, const graph::RmsNorm& op);
void lower(StageList& list, const graph::Rope& op);
void lower(StageList& list, const graph::GatedActivation& op);
void lower(StageList& list, const graph::Add& op);
void lower(StageList& list, const graph::SoftCap& op);
void lower(StageList& list, const graph::Activate& op);
void lower(StageList& list, const graph::Clamp& op);
void lower(StageList& list, const graph::SelectOutputs& op);
void lower(StageList& list, const graph::LayerNorm& op);
void lower(StageList& list, const graph::Softmax& op);
void lower(StageList& list, const graph::Draw& op);
// Mixes the output of attention over quantized pages, in place.
void add_mixing(StageList& list, const graph::Attention& op);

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
