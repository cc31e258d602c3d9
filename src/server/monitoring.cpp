#include "server/monitoring.h"

#include <algorithm>

#include "server/json/writer.h"

namespace scoria::server {
namespace {

std::string_view trouble_with(const ModelStatus& model, std::chrono::duration<double> stall_timeout) {
  if (!model.health.healthy) return "failed";
  if (model.health.step_seconds > stall_timeout.count()) return "stalled";
  return model.is_awaited ? "loading" : "";
}

struct Measure {
  const char* name;
  const char* help;
  double (*read)(const ModelStatus&);
};

template <auto Field>
double statistic(const ModelStatus& status) {
  return static_cast<double>(status.statistics.*Field);
}

// Those whose name ends in _total are counters, and the others gauges.
constexpr Measure kMeasures[] = {
    {"scoria_requests_queued", "Sequences waiting for their turn or their model.",
     statistic<&Statistics::queued>},
    {"scoria_requests_running", "Sequences being computed.", statistic<&Statistics::running>},
    {"scoria_batch_size", "Sequences in the latest step.", statistic<&Statistics::batch_size>},
    {"scoria_pages", "KV pages in the budget.", statistic<&Statistics::pages>},
    {"scoria_pages_in_use", "KV pages held by running sequences.", statistic<&Statistics::pages_in_use>},
    {"scoria_pages_cached", "KV pages held only for later requests.", statistic<&Statistics::pages_cached>},
    {"scoria_window_pages", "Pages for sliding windows in the budget.", statistic<&Statistics::window_pages>},
    {"scoria_window_pages_in_use", "Window pages held by running sequences.",
     statistic<&Statistics::window_pages_in_use>},
    {"scoria_states", "Recurrent states in the budget.", statistic<&Statistics::states>},
    {"scoria_states_in_use", "States held by running sequences.", statistic<&Statistics::states_in_use>},
    {"scoria_snapshots", "Snapshots of windows and states in the cache.", statistic<&Statistics::snapshots>},
    {"scoria_steps_total", "Device steps.", statistic<&Statistics::steps>},
    {"scoria_requests_total", "Sequences that have ended, in any way.", statistic<&Statistics::requests>},
    {"scoria_requests_cancelled_total", "Sequences that were cancelled.",
     [](const ModelStatus& status) -> double { return status.model->measures->cancelled; }},
    {"scoria_requests_failed_total", "Sequences that failed.",
     [](const ModelStatus& status) -> double { return status.model->measures->failed; }},
    {"scoria_prompt_tokens_total", "Prompt tokens, cached ones included.",
     statistic<&Statistics::prompt_tokens>},
    {"scoria_cached_tokens_total", "Prompt tokens taken from the cache.",
     statistic<&Statistics::cached_tokens>},
    {"scoria_generated_tokens_total", "Generated tokens.", statistic<&Statistics::generated_tokens>},
    {"scoria_draft_tokens_total", "Guessed tokens that were checked.", statistic<&Statistics::draft_tokens>},
    {"scoria_accepted_draft_tokens_total", "Guessed tokens that were right.",
     statistic<&Statistics::accepted_draft_tokens>},
    {"scoria_preemptions_total", "Sequences sent back to the queue.", statistic<&Statistics::preemptions>},
    {"scoria_evictions_total", "Pages evicted from the cache.", statistic<&Statistics::evictions>},
    {"scoria_snapshot_evictions_total", "Snapshots evicted from the cache.",
     statistic<&Statistics::snapshot_evictions>},
    {"scoria_disk_cache_read_bytes_total", "Bytes restored from disk.",
     statistic<&Statistics::disk_read_bytes>},
    {"scoria_disk_cache_written_bytes_total", "Bytes saved to disk.",
     statistic<&Statistics::disk_written_bytes>},
    {"scoria_model_ready", "1 while the model is loaded and its device works.",
     [](const ModelStatus& status) -> double { return status.state == ModelState::ready; }},
    {"scoria_model_loads_total", "Times that the model was loaded.",
     [](const ModelStatus& status) -> double { return status.loads; }},
    {"scoria_step_seconds", "Age of the step in flight, or 0.",
     [](const ModelStatus& status) { return status.health.step_seconds; }},
    {"scoria_longest_step_seconds", "Longest step since the model was loaded.",
     [](const ModelStatus& status) { return status.health.longest_step_seconds; }},
};

struct Latency {
  const char* name;
  const char* help;
  Histogram Measures::* histogram;
};

constexpr Latency kLatencies[] = {
    {"scoria_queue_time_seconds", "From arrival to the first step.", &Measures::queue_time},
    {"scoria_time_to_first_token_seconds", "From arrival to the first token.",
     &Measures::time_to_first_token},
    {"scoria_time_between_tokens_seconds", "From one token to the next.", &Measures::time_between_tokens},
    {"scoria_request_duration_seconds", "From arrival to the end.", &Measures::duration},
};

}  // namespace

// It needs no key, so it names no model.
http::Response health_report(std::span<const ModelStatus> models, std::chrono::milliseconds stall_timeout) {
  std::string_view trouble;
  if (std::ranges::count(models, ModelState::without_worker, &ModelStatus::state) == std::ssize(models)) {
    trouble = "no_worker";
  }
  Health steps;
  for (const ModelStatus& model : models) {
    if (trouble.empty()) trouble = trouble_with(model, stall_timeout);
    steps.step_in_flight |= model.health.step_in_flight;
    steps.step_seconds = std::max(steps.step_seconds, model.health.step_seconds);
    steps.longest_step_seconds = std::max(steps.longest_step_seconds, model.health.longest_step_seconds);
  }
  http::Response response{.status = trouble.empty() ? 200 : 503};
  JsonWriter json(response.body);
  json.object()
      .member("status", trouble.empty() ? "ok" : trouble)
      .member("step_in_flight", steps.step_in_flight);
  json.member("step_seconds", steps.step_seconds)
      .member("longest_step_seconds", steps.longest_step_seconds)
      .end();
  return response;
}

http::Response metrics_report(const Models& served, const http::ListenerStatistics& listener) {
  const std::vector<ModelStatus> models = served.statistics();
  MetricsPage page;
  for (const auto& [name, help, read] : kMeasures) {
    page.begin(name, std::string_view(name).ends_with("_total") ? "counter" : "gauge", help);
    for (const ModelStatus& status : models) page.add(label("model", status.model->name()), read(status));
  }
  for (const auto& [name, help, histogram] : kLatencies) {
    page.begin(name, "histogram", help);
    for (const ModelStatus& status : models)
      page.add(label("model", status.model->name()), *status.model->measures.*histogram);
  }
  served.add_metrics(page);
  page.begin("scoria_http_connections", "gauge", "Open connections.");
  page.add("", listener.connections);
  page.begin("scoria_http_abandoned_total", "counter", "Requests whose client left or was dropped.");
  page.add("", static_cast<double>(listener.abandoned));
  page.begin("scoria_http_responses_total", "counter", "Responses, by status.");
  for (const auto& [status, count] : listener.responses) {
    page.add(label("status", std::to_string(status)), static_cast<double>(count));
  }
  return {.content_type = "text/plain; version=0.0.4; charset=utf-8", .body = page.text()};
}

}  // namespace scoria::server
