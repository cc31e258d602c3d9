#include "server/serving/model_plan.h"

#include <algorithm>
#include <set>

#include "base/error.h"

namespace scoria::server {
namespace {

void check_names(const std::vector<ModelSpec>& models) {
  if (models.empty()) fail(ErrorKind::invalid_argument, "there is no model to serve; expected at least one");
  std::set<std::string_view> names;
  for (const ModelSpec& model : models) {
    invariant(!model.names.empty(), "a model has a name");
    for (const std::string& name : model.names) {
      if (names.insert(name).second) continue;
      fail(ErrorKind::invalid_argument, "the model name {} is used twice; give each model its own alias",
           printable(name));
    }
  }
}

PlannedModel plan_alone(const ModelSpec& spec, const PoolOptions& options) {
  PlannedModel model{spec};
  if (const auto limit = options.memory_bytes) {
    model.engine.memory_bytes = std::min(spec.engine.memory_bytes.value_or(*limit), *limit);
  }
  model.info = options.inspect(model.engine);
  const MemoryBudget& memory = model.info.memory;
  if (!memory.fits()) {
    fail(ErrorKind::out_of_memory,
         "the model {} needs {:.1f} MB for a context of {} tokens, but may use {:.1f} MB on {}; quantize it, "
         "lower the maximum context or choose a smaller model",
         printable(spec.names[0]), memory.needed_bytes / 1e6, memory.context, memory.limit_bytes / 1e6,
         model.info.device.id);
  }
  model.engine.device = model.info.device.id;
  model.engine.max_context = memory.context;
  model.engine.memory_bytes = memory.weight_bytes + memory.scratch_bytes + memory.kv_bytes;
  const int64_t free = model.info.device.memory_bytes;
  model.device_budget =
      std::max(std::min(options.memory_bytes.value_or(free - free / 10), free), model.bytes());
  return model;
}

}  // namespace

std::vector<PlannedModel> plan_models(const PoolOptions& options) {
  check_names(options.models);
  std::vector<PlannedModel> models;
  std::vector<int64_t> least;
  for (const ModelSpec& spec : options.models) {
    const PlannedModel& model = models.emplace_back(plan_alone(spec, options));
    least.push_back(spec.engine.memory_bytes ? model.bytes() : model.info.memory.needed_bytes);
  }
  for (size_t i = 0; i < models.size(); ++i) {
    PlannedModel& model = models[i];
    int64_t taken = 0;
    int sharers = 0;
    for (size_t other = 0; other < models.size(); ++other) {
      if (models[other].engine.device != model.engine.device) continue;
      // Free memory changes from one look to the next, but a device has one budget.
      model.device_budget = std::max(model.device_budget, models[other].device_budget);
      taken += least[other];
      sharers += options.models[other].engine.memory_bytes ? 0 : 1;
    }
    if (taken <= model.device_budget && !options.models[i].engine.memory_bytes) {
      model.engine.memory_bytes = std::min(model.bytes(), least[i] + (model.device_budget - taken) / sharers);
    }
  }
  return models;
}

}  // namespace scoria::server
