#include "graph/memory_plan.h"

#include <algorithm>
#include <numeric>

#include "base/integers.h"
#include "graph/waves.h"

namespace scoria::graph {
namespace {

struct Tenancy {
  int block;
  int64_t begin;
  int64_t end;
  size_t last_reader;  // index of an operation
};

// The lowest free range of `bytes`. `tenants` is sorted by address.
Tenancy first_fit(const std::vector<Tenancy>& tenants, int64_t bytes, int64_t max_block_bytes) {
  for (int block = 0;; ++block) {
    int64_t begin = 0;
    for (const Tenancy& tenant : tenants) {
      if (tenant.block == block && tenant.begin < begin + bytes) begin = tenant.end;
    }
    if (begin == 0 || begin + bytes <= max_block_bytes) return {block, begin, begin + bytes};
  }
}

}  // namespace

int64_t MemoryPlan::total_bytes() const {
  return std::accumulate(block_bytes.begin(), block_bytes.end(), int64_t{0});
}

MemoryPlan plan_memory(const Graph& graph, const ArenaShape& shape) {
  const auto index = [](Value value) { return static_cast<size_t>(value); };
  std::vector<size_t> last_reader(graph.values.size());
  for (size_t i = 0; i < graph.operations.size(); ++i) {
    for (const Value input : inputs_of(graph.operations[i])) last_reader[index(graph.owner(input))] = i;
  }
  last_reader[index(graph.owner(graph.logits))] = graph.operations.size();
  for (const Value feature : graph.features)
    last_reader[index(graph.owner(feature))] = graph.operations.size();

  MemoryPlan plan{.placements = std::vector<Placement>(graph.values.size())};
  std::vector<Tenancy> tenants;
  plan.joins_wave = shape.runs_waves ? joins_wave(graph) : std::vector<bool>(graph.operations.size());
  for (size_t i = 0; i < graph.operations.size(); ++i) {
    if (!plan.joins_wave[i])
      std::erase_if(tenants, [&](const Tenancy& tenant) { return tenant.last_reader < i; });
    const Value output = output_of(graph.operations[i]);
    const int stride = round_up(graph[output].width, kColumnAlignment);
    const int64_t rows = graph[output].rows == Rows::tokens ? shape.token_rows : shape.output_rows;
    Tenancy tenant = first_fit(tenants, rows * stride * int64_t{sizeof(float)}, shape.max_block_bytes);
    tenant.last_reader = last_reader[index(output)];
    tenants.push_back(tenant);
    std::ranges::sort(tenants, {}, [](const Tenancy& t) { return std::pair(t.block, t.begin); });

    plan.placements[index(output)] = {.block = tenant.block, .offset = tenant.begin, .stride = stride};
    plan.block_bytes.resize(std::max<size_t>(plan.block_bytes.size(), tenant.block + 1));
    plan.block_bytes[tenant.block] = std::max(plan.block_bytes[tenant.block], tenant.end);
  }
  for (size_t i = 0; i < graph.values.size(); ++i) {
    if (const ValueInfo& slice = graph.values[i]; slice.parent) {
      plan.placements[i] = plan[*slice.parent];
      plan.placements[i].offset += slice.column * int64_t{sizeof(float)};
    }
  }
  return plan;
}

}  // namespace scoria::graph
