#include "server/serving/models.h"

#include <algorithm>

#include "base/error.h"

namespace scoria::server {

const ServedModel& Models::find(const std::optional<std::string>& name) const {
  const std::vector<ModelStatus> all = status();
  if (all.size() == 1 || !name) return *all[0].model;
  for (const ModelStatus& each : all) {
    if (std::ranges::count(each.model->plan.names, *name) > 0) return *each.model;
  }
  throw Refusal({.status = 404,
                 .message = formatted("the model {} is not served here; see /v1/models", printable(*name)),
                 .code = "model_not_found",
                 .field = "model"});
}

std::span<int64_t Statistics::* const> statistics_counters() {
  static constexpr std::array kCounters = {&Statistics::steps,
                                           &Statistics::requests,
                                           &Statistics::prompt_tokens,
                                           &Statistics::cached_tokens,
                                           &Statistics::generated_tokens,
                                           &Statistics::preemptions,
                                           &Statistics::evictions,
                                           &Statistics::snapshot_evictions,
                                           &Statistics::disk_read_bytes,
                                           &Statistics::disk_written_bytes,
                                           &Statistics::draft_tokens,
                                           &Statistics::accepted_draft_tokens};
  return kCounters;
}

}  // namespace scoria::server
