#include "engine/speculation/setup.h"

#include <algorithm>

#include "base/error.h"
#include "engine/speculation/draft_model.h"
#include "engine/speculation/head_drafter.h"
#include "engine/speculation/prompt_lookup.h"

namespace scoria::engine {
namespace {

// In one step, for drafts and their replay. A step with more gains little by sharing the weights.
constexpr int kMostDraftRows = 32;

// What a second row adds to a step's time in the dense layers. A processor is nearer than a GPU to the limit
// of its arithmetic.
constexpr double kRowCostOnHost = 0.2;
constexpr double kRowCostOnDevice = 0.08;

RowModel row_model(const graph::Graph& graph, const Backend& backend) {
  int64_t shared = 0;
  for (const graph::Operation& operation : graph.operations) {
    if (const auto* linear = std::get_if<graph::Linear>(&operation))
      shared += linear->weight->stored_bytes() * (linear->gate ? 2 : 1);
  }
  return {.shared_bytes = static_cast<double>(shared),
          .shared_cost = backend.runs_on_host() ? kRowCostOnHost : kRowCostOnDevice,
          .routed_bytes = static_cast<double>(weight_bytes_per_token(graph) - shared),
          .bytes_per_key = 2.0 * static_cast<double>(kv_values_per_token(graph))};
}

int drafters_named(const SpeculationOptions& options) {
  return int{options.prompt_lookup} + int{options.mtp} + int{!options.draft_model.empty()};
}

void validate(const SpeculationOptions& options) {
  if (options.max_draft_tokens < 1 || options.max_draft_tokens > kMaxDraftTokens) {
    fail(ErrorKind::invalid_argument, "max_draft_tokens is {}; expected 1 to {}", options.max_draft_tokens,
         kMaxDraftTokens);
  }
  if (drafters_named(options) > 1) {
    fail(ErrorKind::invalid_argument,
         "more than one of prompt lookup, a draft model and the MTP head were asked for; choose one");
  }
}

template <typename Read>
auto in_draft_model(const Read& read) {
  try {
    return read();
  } catch (const Error& error) {
    fail(error.kind(), "in the draft model: {}", error.what());
  }
}

bool names_a_head(const SpeculationOptions& options, const LoadOptions& load) {
  return !options.draft_model.empty() &&
         in_draft_model([&] { return is_draft_head(options.draft_model, load); });
}

}  // namespace

LoadOptions with_draft_head(const SpeculationOptions& options, LoadOptions load) {
  validate(options);
  load.mtp = options.mtp;
  if (names_a_head(options, load)) load.draft_head = options.draft_model;
  return load;
}

std::unique_ptr<Model> load_draft_model(const SpeculationOptions& options, const LoadOptions& load) {
  validate(options);
  if (options.draft_model.empty() || names_a_head(options, load)) return nullptr;
  auto draft = std::make_unique<Model>(in_draft_model([&] { return load_model(options.draft_model, load); }));
  if (draft->diffusion) fail(ErrorKind::unsupported, "a diffusion model cannot be a draft model");
  if (!draft->graph.recurrent_states.empty()) {
    fail(ErrorKind::unsupported,
         "the draft model ({}) has recurrent layers; choose one with attention only, or prompt lookup",
         draft->family);
  }
  return draft;
}

void make_room_for_drafts(const SpeculationOptions& options, const Model& model, Capacity& capacity) {
  if (drafters_named(options) == 0) return;
  const int rows_per_draft = model.graph.recurrent_states.empty() ? 1 : 2;
  capacity.drafts = options.max_draft_tokens;
  capacity.draft_rows = std::min(capacity.sequences * capacity.drafts * rows_per_draft, kMostDraftRows);
  capacity.rows += capacity.draft_rows;
  capacity.outputs += capacity.draft_rows;
}

MemoryEstimate add_drafter_estimate(const MemoryEstimate& estimate, const Model& model, const Model* draft,
                                    const Backend& backend, const Capacity& capacity) {
  if (model.draft_head) return HeadDrafter::add_estimate(estimate, model, backend, capacity);
  return draft != nullptr ? DraftModel::add_estimate(estimate, *draft, backend, capacity) : estimate;
}

// A family's sizes may differ in their last few tokens, and in what they call their reserved ones.
void check_draft_tokenizer(const EngineOptions& options, const TextCodec& target) {
  const std::filesystem::path file = options.speculation.draft_model / "tokenizer.json";
  std::error_code unreadable;
  if (options.random_weights && !(target.has_tokenizer() && std::filesystem::exists(file, unreadable)))
    return;
  const Tokenizer draft(file);
  const Tokenizer& own = target.tokenizer();
  for (Token token = 0; token < std::min(draft.size(), own.size()); ++token) {
    if (draft.token_text(token) == own.token_text(token)) continue;
    if (draft.is_marker(token) && own.is_marker(token)) continue;
    fail(ErrorKind::invalid_argument,
         "the draft model has another tokenizer: its token {} is {}, and the model's is {}; choose a smaller "
         "model of the same family",
         token, printable(draft.token_text(token)), printable(own.token_text(token)));
  }
}

std::unique_ptr<Speculator> make_speculator(const Model& model, const Model* draft, Backend& backend,
                                            Program& program, const Capacity& capacity) {
  if (capacity.drafts == 0) return nullptr;
  std::unique_ptr<Drafter> drafter;
  if (model.draft_head) {
    drafter = std::make_unique<HeadDrafter>(model, backend, program, capacity);
  } else if (draft != nullptr) {
    drafter = std::make_unique<DraftModel>(*draft, model, backend, capacity);
  } else {
    drafter = std::make_unique<PromptLookup>(capacity.sequences);
  }
  return std::make_unique<Speculator>(std::move(drafter), capacity, row_model(model.graph, backend),
                                      !backend.runs_on_host());
}

}  // namespace scoria::engine
