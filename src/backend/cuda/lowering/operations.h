// Each adds one operation's stages.
#pragma once

#include "backend/cuda/lowering/stage_list.h"

namespace scoria::cuda {

// rows.cpp
void lower(StageList& list, const graph::Embed& op);
void lower(StageList& list, const graph::Input& op);
void lower(StageList& list, const graph::RmsNorm& op);
void lower(StageList& list, const graph::LayerNorm& op);
void lower(StageList& list, const graph::GatedActivation& op);
void lower(StageList& list, const graph::Activate& op);
void lower(StageList& list, const graph::Add& op);
void lower(StageList& list, const graph::Clamp& op);
void lower(StageList& list, const graph::SoftCap& op);
void lower(StageList& list, const graph::Softmax& op);
void lower(StageList& list, const graph::Draw& op);
void lower(StageList& list, const graph::SelectOutputs& op);
void add_feature_exports(StageList& list);

// products.cpp
void lower(StageList& list, const graph::Linear& op);
void lower(StageList& list, const graph::Route& op);
void lower(StageList& list, const graph::Experts& op);

// mixers.cpp
void lower(StageList& list, const graph::Attention& op);
void lower(StageList& list, const graph::Rope& op);
void lower(StageList& list, const graph::Convolution& op);
void lower(StageList& list, const graph::GatedDelta& op);
void add_turns(StageList& list);  // the rows' angles, which all layers share

}  // namespace scoria::cuda
