#include "engine/placement.h"

#include <algorithm>
#include <optional>

#include "backend/devices.h"
#include "base/error.h"
#include "base/integers.h"
#include "base/log.h"
#include "engine/diffusion/setup.h"
#include "engine/speculation/setup.h"
#include "vision/vision.h"

namespace scoria::engine {
namespace {

// A window that nobody chose shrinks to fit, but no further than this.
constexpr int kSmallestUsefulContext = 1024;
// Bounds the tables that a back end keeps by page, when a small model meets a large budget.
constexpr int64_t kMaxPages = 1 << 20;

// A seat is the window pages and the state of one sequence or snapshot.
constexpr int kMaxSnapshots = 1024;
constexpr int kFewestSnapshotsWanted = 16;
// A window that nobody chose makes way for this many more seats, if they take at most a quarter of the room.
constexpr int kSeatsBeforeContext = 6;
// A seat is of little use without pages for about this many tokens, or for half of a short context.
constexpr int kTokensForASeat = 2048;
// However tight the memory, a slice has window pages for this many rows.
constexpr int kShortestSliceRows = 512;

SchedulerOptions scheduling_for(const Model& model, const Backend& backend, const EngineOptions& options,
                                int context) {
  const int batch = options.max_batch;
  const auto most_rows =
      static_cast<int>(std::min<int64_t>(backend.preferred_rows(), int64_t{batch} * context));
  const int prefill_rows = round_up(most_rows, kPageTokens);
  const int streaming_rows = std::min(prefill_rows, round_up(std::max(prefill_rows / 4, 64), kPageTokens));
  const int rows = std::max(prefill_rows, streaming_rows + batch - 1);
  SchedulerOptions scheduling{
      // Beside a row for each sequence, there are outputs for a page of a prompt that is being scored.
      .capacity = {.rows = rows,
                   .sequences = batch,
                   .outputs = std::min(rows, batch - 1 + kPageTokens),
                   .context = context},
      .window = longest_window(model.graph),
      .prefill_rows = prefill_rows,
      .streaming_rows = streaming_rows,
      .prefix_cache = options.prefix_cache,
      .ignore_roles = backend.roles_agree() || !options.reproducible,
  };
  if (model.vision && model.vision->conventions().sight != Sight::causal)
    scheduling.unbroken_rows = std::min(model.vision->conventions().max_tokens, context);
  if (model.diffusion) make_room_for_canvases(*model.diffusion, options, backend, scheduling);
  scheduling.capacity.rows = std::max(rows, scheduling.unbroken_rows + batch - 1);
  make_room_for_drafts(options.speculation, model, scheduling.capacity);
  return scheduling;
}

// Divides what the weights and scratch leave among pages, window pages and states. Each pool takes its memory
// as it is first used and never returns it, so their sizes together must stay within the limit.
class Division {
 public:
  Division(const Model& model, const Model* draft, const Backend& backend, const SchedulerOptions& scheduling,
           int64_t limit)
      : scheduling_(scheduling),
        is_recurrent_(!model.graph.recurrent_states.empty()),
        context_pages_(ceil_div(scheduling.capacity.context, kPageTokens)),
        limit_(limit),
        shares_{.pages = context_pages_,
                .seats = scheduling.window > 0 || is_recurrent_ ? (scheduling.prefix_cache ? 2 : 1) : 0,
                .slice_rows = std::max(std::min(scheduling.prefill_rows, kShortestSliceRows),
                                       round_up(scheduling.unbroken_rows, kPageTokens))},
        estimate_(backend.estimate(model.graph, capacity(shares_))) {
    estimate_ = add_drafter_estimate(estimate_, model, draft, backend, capacity(shares_));
    if (model.diffusion)
      add_canvas_estimate(model, backend, canvas_capacity(capacity(shares_), scheduling.canvas_rows),
                          estimate_);
    if (model.vision) {
      const MemoryEstimate tower = model.vision->estimate(backend);
      estimate_.weight_bytes += tower.weight_bytes;
      estimate_.scratch_bytes += tower.scratch_bytes;
    }
    least_bytes_ = bytes(shares_);
  }

  // Whether one sequence fits and, if it needs a seat, leaves some for others.
  bool fits_in_company() const {
    const int seats = std::min(kSeatsBeforeContext, seats_wanted() - shares_.seats);
    return least_bytes_ + std::min(seats * seat_bytes(), room() / 4) <= room();
  }

  // Seats first, then longer slices, and pages get the rest.
  void spend_the_rest(bool is_budget_given, bool runs_on_host) {
    // The cache would grow to fill whatever it is given.
    const int64_t budget = runs_on_host && !is_budget_given ? room() / 2 : room();
    const int64_t batch_pages = std::min(int64_t{context_pages_} * scheduling_.capacity.sequences, kMaxPages);
    const auto accept = [&](const Shares& more) {
      const bool fits = bytes(more) <= budget;
      if (fits) shares_ = more;
      return fits;
    };
    for (Shares more = shares_; ++more.seats <= seats_wanted();) {
      const int64_t pages = more.seats * std::min(context_pages_ / 2, kTokensForASeat / kPageTokens);
      more.pages = std::max(more.pages, std::min(pages, batch_pages));
      if (!accept(more)) break;
    }
    for (Shares more = shares_; (more.slice_rows += kPageTokens) <= scheduling_.prefill_rows;) {
      if (!accept(more)) break;
    }
    int64_t pages = std::min(int64_t{context_pages_} * shares_.seats, kMaxPages);  // if they take no memory
    if (estimate_.page_bytes > 0) {
      pages = std::min(shares_.pages + (budget - bytes(shares_)) / estimate_.page_bytes,
                       is_budget_given ? kMaxPages : batch_pages);
    }
    shares_.pages = std::max(shares_.pages, pages);
  }

  SchedulerOptions scheduling() const {
    SchedulerOptions scheduling = scheduling_;
    scheduling.capacity = capacity(shares_);
    return scheduling;
  }

  MemoryBudget budget() const {
    return {.limit_bytes = limit_,
            .weight_bytes = estimate_.weight_bytes,
            .scratch_bytes = estimate_.scratch_bytes,
            .kv_bytes = bytes(shares_),
            .kv_bytes_per_token = ceil_div<int64_t>(estimate_.page_bytes, kPageTokens),
            .needed_bytes = estimate_.weight_bytes + estimate_.scratch_bytes + least_bytes_,
            .context = scheduling_.capacity.context,
            .max_batch = scheduling_.capacity.sequences,
            .sliding_window = scheduling_.window,
            .sliding_bytes_per_token = ceil_div<int64_t>(estimate_.window_page_bytes, kPageTokens),
            .state_bytes = estimate_.state_bytes,
            .seats = shares_.seats,
            .seats_bytes = bytes(shares_) - shares_.pages * estimate_.page_bytes};
  }

 private:
  struct Shares {
    int64_t pages;
    int seats;
    int slice_rows;  // that have window pages beyond the seats'
  };

  int64_t room() const { return limit_ - estimate_.weight_bytes - estimate_.scratch_bytes; }
  int seat_window_pages() const { return window_span(scheduling_.window, scheduling_.capacity.context); }
  int64_t seat_bytes() const {
    return seat_window_pages() * estimate_.window_page_bytes + estimate_.state_bytes;
  }

  // One for each sequence and two for its snapshots, or as many snapshots as an eighth of the room holds.
  int seats_wanted() const {
    if (shares_.seats == 0) return 0;
    const int batch = scheduling_.capacity.sequences;
    if (!scheduling_.prefix_cache) return batch;
    const auto cheap = static_cast<int>(
        std::clamp<int64_t>(room() / 8 / std::max<int64_t>(seat_bytes(), 1), 0, kMaxSnapshots));
    return batch + std::max({2 * batch, kFewestSnapshotsWanted, cheap});
  }

  Capacity capacity(const Shares& shares) const {
    Capacity capacity = scheduling_.capacity;
    capacity.pages = static_cast<int>(shares.pages);
    capacity.states = is_recurrent_ ? shares.seats : 0;
    if (scheduling_.window > 0) {
      const int64_t seats = shares.seats;
      capacity.window_pages =
          static_cast<int>(std::min({seats * seat_window_pages() + shares.slice_rows / kPageTokens,
                                     seats * context_pages_, kMaxPages}));
    }
    return capacity;
  }

  int64_t bytes(const Shares& shares) const {
    const Capacity counts = capacity(shares);
    return counts.pages * estimate_.page_bytes + counts.window_pages * estimate_.window_page_bytes +
           counts.states * estimate_.state_bytes;
  }

  SchedulerOptions scheduling_;
  bool is_recurrent_;
  int context_pages_;
  int64_t limit_;
  Shares shares_;  // at first, those of one sequence that fills the context and one snapshot
  MemoryEstimate estimate_;
  int64_t least_bytes_ = 0;
};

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

std::string size_text(int64_t bytes) {
  const auto size = static_cast<double>(bytes);
  if (size < 1e5) return formatted("{} bytes", bytes);
  return size >= 1e9 ? formatted("{:.2f} GB", size / 1e9) : formatted("{:.2f} MB", size / 1e6);
}

}  // namespace

Placement place(const Model& model, const EngineOptions& options, std::unique_ptr<Backend> backend,
                const Model* draft) {
  if (options.max_context > model.context_length) {
    fail(ErrorKind::invalid_argument, "a context of {} tokens was asked for, but the model has only {}",
         *options.max_context, model.context_length);
  }
  Placement placement{.device = backend->description()};
  // A tenth is left for the driver, the tokenizer and whatever else the estimate does not see.
  const int64_t free = placement.device.memory_bytes;
  const int64_t limit = options.memory_bytes ? std::min(*options.memory_bytes, free) : free - free / 10;
  const auto divide = [&](int context) {
    return Division(model, draft, *backend, scheduling_for(model, *backend, options, context), limit);
  };
  Division division = divide(options.max_context.value_or(model.context_length));
  if (!options.max_context && !division.fits_in_company()) {
    division = divide(
        shrink_context(model.context_length, [&](int context) { return divide(context).fits_in_company(); }));
  }
  division.spend_the_rest(options.memory_bytes.has_value(), backend->runs_on_host());
  placement.scheduling = division.scheduling();
  placement.memory = division.budget();
  placement.backend = std::move(backend);
  // On the host, a second step would only hold the first one's tokens back. A canvas needs its last step's.
  placement.steps_in_flight =
      placement.backend->runs_on_host() || model.diffusion ? 1 : Program::kStepsInFlight;
  return placement;
}

Placement place(const Model& model, const EngineOptions& options, const Model* draft) {
  const BackendOptions backend_options{.threads = options.threads};
  if (options.device != "auto")
    return place(model, options, open_backend(options.device, backend_options), draft);

  std::optional<Placement> nearest;
  const auto shortfall = [](const Placement& p) { return p.memory.needed_bytes - p.memory.limit_bytes; };
  offer_automatic_devices([&](const std::string& id) {
    try {
      Placement placement = place(model, options, open_backend(id, backend_options), draft);
      if (!nearest || placement.memory.fits() || shortfall(placement) < shortfall(*nearest))
        nearest = std::move(placement);
      return nearest->memory.fits();
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::invalid_argument) throw;  // the options, which no other device mends
      warn(formatted("skipping device {}: {}", id, error.what()));
      return false;
    }
  });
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
