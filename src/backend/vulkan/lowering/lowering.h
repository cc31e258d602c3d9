// Turns a fused graph into stages with fixed addresses.
#pragma once

#include <vector>

#include "backend/vulkan/kernel.h"
#include "backend/vulkan/layout.h"
#include "backend/vulkan/weights.h"

namespace scoria::vulkan {

struct LoweringContext {
  const graph::Graph& graph;
  const Layout& layout;
  const std::vector<Region>& scratch;  // by Scratch
  const Weights& weights;
  const Abilities& abilities;
  const Tuning& tuning;
};

// The operations before SelectOutputs, for up to `rows` rows of one family.
std::vector<Stage> lower_body(const LoweringContext& context, Family family, int rows);

// Copies the features of up to `rows` rows to the host.
std::vector<Stage> lower_export(const LoweringContext& context, int rows);

// The rest and the sampler, for up to `outputs` rows. These always use the decode family.
std::vector<Stage> lower_head(const LoweringContext& context, int outputs);

// The sampler alone, for rows that waited for their masks.
std::vector<Stage> lower_sampler(const LoweringContext& context, int outputs);

// Brings a pass's data from host memory to where the other stages read it.
Stage lower_fetch(const LoweringContext& context, Address host_data);

}  // namespace scoria::vulkan
