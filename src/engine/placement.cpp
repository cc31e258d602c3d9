#include "engine/placement.h"

#include <algorithm>
#include <optional>

#include "backend/devices.h"
#include "base/error.h"
#include "base/integers.h"
#include "base/log.h"

namespace scoria::engine {
namespace {

// A window that nobody chose shrinks to fit, but no further than this.
constexpr int kSmallestUsefulContext = 1024;
// Bounds the tables that a back end keeps by page, when a small model meets a large budget.
constexpr int64_t kMaxPages = 1 << 20;

SchedulerOptions scheduling_for(const Backend& backend, const EngineOptions& options, int context) {
  const int batch = options.max_batch;
  const auto most_rows =
      static_cast<int>(std::min<int64_t>(backend.preferred_rows(), int64_t{batch} * context));
  const int prefill_rows = round_up(most_rows, kPageTokens);
  const int streaming_rows = std::min(prefill_rows, round_up(std::max(prefill_rows / 4, 64), kPageTokens));
  const int rows = std::max(prefill_rows, streaming_rows + batch - 1);
  return {
      // Beside a row for each sequence, there are outputs for a page of a prompt that is being scored.
      .capacity = {.rows = rows,
                   .sequences = batch,
                   .outputs = std::min(rows, batch - 1 + kPageTokens),
                   .context = context,
                   .pages = ceil_div(context, kPageTokens)},
      .prefill_rows = prefill_rows,
      .streaming_rows = streaming_rows,
      .prefix_cache = options.prefix_cache,
      .ignore_roles = backend.roles_agree() || !options.reproducible,
  };
}

// With pages for one sequence.
MemoryBudget budget_for(const Model& model, const Backend& backend, const Capacity& capacity, int64_t limit) {
  const MemoryEstimate estimate = backend.estimate(model.graph, capacity);
  const int64_t kv_bytes = capacity.pages * estimate.page_bytes;
  return {.limit_bytes = limit,
          .weight_bytes = estimate.weight_bytes,
          .scratch_bytes = estimate.scratch_bytes,
          .kv_bytes = kv_bytes,
          .kv_bytes_per_token = ceil_div<int64_t>(estimate.page_bytes, kPageTokens),
          .needed_bytes = estimate.weight_bytes + estimate.scratch_bytes + kv_bytes,
          .context = capacity.context,
          .max_batch = capacity.sequences};
}

// The largest window that fits, in whole pages, given that `too_large` does not.
template <typename Fits>
int shrink_context(int too_large, const Fits& fits) {
  if (too_large <= kSmallestUsefulContext) return too_large;
  int low = kSmallestUsefulContext / kPageTokens;
  int high = ceil_div(too_large, kPageTokens);
  while (high - low > 1) {
    const int middle = low + (high - low) / 2;
    (fits(middle * kPageTokens) ? low : high) = middle;
  }
  return low * kPageTokens;
}

// Gives what is left of the limit to further pages.
void add_spare_pages(Placement& placement, const EngineOptions& options) {
  MemoryBudget& memory = placement.memory;
  Capacity& capacity = placement.scheduling.capacity;
  const int64_t page_bytes = std::max<int64_t>(memory.kv_bytes / capacity.pages, 1);
  int64_t pages = (memory.limit_bytes - memory.weight_bytes - memory.scratch_bytes) / page_bytes;
  if (!options.memory_bytes) {
    // The cache would grow to fill whatever it is given.
    pages = std::min(placement.backend->runs_on_host() ? pages / 2 : pages,
                     int64_t{capacity.pages} * capacity.sequences);
  }
  capacity.pages = static_cast<int>(std::max<int64_t>(std::min(pages, kMaxPages), capacity.pages));
  memory.kv_bytes = capacity.pages * page_bytes;
}

std::string size_text(int64_t bytes) {
  const auto size = static_cast<double>(bytes);
  if (size < 1e5) return formatted("{} bytes", bytes);
  return size >= 1e9 ? formatted("{:.2f} GB", size / 1e9) : formatted("{:.2f} MB", size / 1e6);
}

}  // namespace

Placement place(const Model& model, const EngineOptions& options, std::unique_ptr<Backend> backend) {
  if (options.max_context > model.context_length) {
    fail(ErrorKind::invalid_argument, "a context of {} tokens was asked for, but the model has only {}",
         *options.max_context, model.context_length);
  }
  Placement placement{.device = backend->description()};
  // A tenth is left for the driver, the tokenizer and whatever else the estimate does not see.
  const int64_t free = placement.device.memory_bytes;
  const int64_t limit = options.memory_bytes ? std::min(*options.memory_bytes, free) : free - free / 10;
  const auto try_context = [&](int context) {
    placement.scheduling = scheduling_for(*backend, options, context);
    placement.memory = budget_for(model, *backend, placement.scheduling.capacity, limit);
    return placement.memory.fits();
  };
  if (!try_context(options.max_context.value_or(model.context_length)) && !options.max_context) {
    try_context(shrink_context(model.context_length, try_context));
  }
  placement.backend = std::move(backend);
  add_spare_pages(placement, options);
  // On the host, a second step would only hold the first one's tokens back.
  placement.steps_in_flight = placement.backend->runs_on_host() ? 1 : Program::kStepsInFlight;
  return placement;
}

Placement place(const Model& model, const EngineOptions& options) {
  const BackendOptions backend_options{.threads = options.threads};
  if (options.device != "auto") return place(model, options, open_backend(options.device, backend_options));

  std::optional<Placement> nearest;
  const auto shortfall = [](const Placement& p) { return p.memory.needed_bytes - p.memory.limit_bytes; };
  for (const DeviceDescription& device : available_devices()) {
    if (device.rank < 0) continue;
    try {
      Placement placement = place(model, options, open_backend(device.id, backend_options));
      if (placement.memory.fits()) return placement;
      if (!nearest || shortfall(placement) < shortfall(*nearest)) nearest = std::move(placement);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::invalid_argument) throw;  // the options, which no other device mends
      warn(formatted("skipping device {}: {}", device.id, error.what()));
    }
  }
  if (!nearest) fail(ErrorKind::not_found, "found no device to choose automatically; name one");
  return std::move(*nearest);
}

void require_fit(const Placement& placement, const EngineOptions& options) {
  const MemoryBudget& memory = placement.memory;
  if (memory.fits()) return;
  fail(ErrorKind::out_of_memory,
       "the model needs {} ({} of weights, the rest for a context of {} tokens), but {} {} {}; "
       "quantize it, lower the maximum context or choose a smaller model",
       size_text(memory.needed_bytes), size_text(memory.weight_bytes), memory.context, placement.device.id,
       options.memory_bytes == memory.limit_bytes ? "was given a budget of" : "has room for",
       size_text(memory.limit_bytes));
}

}  // namespace scoria::engine
