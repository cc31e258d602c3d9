#include "backend/cpu/plan.h"

#include "backend/cpu/attention.h"
#include "backend/cpu/experts.h"
#include "backend/cpu/linear.h"
#include "backend/cpu/recurrent.h"
#include "backend/cpu/sampler.h"

namespace scoria::cpu {

Plan::Plan(graph::Graph fused, const Capacity& capacity, const Device& device)
    : graph(std::move(fused)),
      arena(plan_memory(graph, {.token_rows = capacity.rows, .output_rows = capacity.outputs})),
      threads(device.pool.size()),
      scratch{.per_thread = sampler_scratch_floats(graph[graph.logits].width) * int64_t{sizeof(float)}} {
  for (const graph::Operation& operation : graph.operations) {
    if (const auto* linear = std::get_if<graph::Linear>(&operation)) {
      scratch.include(Linear(*linear, device.kernels).scratch_size(capacity.rows));
    } else if (const auto* attention = std::get_if<graph::Attention>(&operation)) {
      scratch.include(Attention(*attention, graph, device.kernels, capacity, threads).scratch_size());
    } else if (const auto* experts = std::get_if<graph::Experts>(&operation)) {
      scratch.include(Experts(*experts, graph, device.kernels, capacity.rows).scratch_size());
    } else if (const auto* delta = std::get_if<graph::GatedDelta>(&operation)) {
      GatedDelta::check(*delta);
      scratch.include(GatedDelta(*delta, device.kernels).scratch_size());
    } else if (const auto* draw = std::get_if<graph::Draw>(&operation)) {
      scratch.include({.per_thread = round_up(graph[draw->input].width, kLanes) * int64_t{sizeof(float)}});
    }
  }
  scratch.shared = round_up(scratch.shared, 128);
  scratch.per_thread = round_up(scratch.per_thread, 128);
}

}  // namespace scoria::cpu
