#include <algorithm>
#include <memory>

#include "apps/commands/commands.h"
#include "apps/json_output.h"
#include "apps/model_flags.h"
#include "apps/output.h"
#include "base/error.h"

namespace scoria::cli {
namespace {

struct Options {
  ModelFlags model;
  bool json = false;
};

// Whether a model fits is worth knowing before its weights are downloaded.
bool has_only_config(const std::string& model) {
  std::error_code ignored;
  if (std::filesystem::exists(model, ignored)) return !std::filesystem::is_directory(model, ignored);
  return !hub::is_cached(model);
}

JsonValue as_json(const EngineOptions& settings, const EngineInfo& info) {
  const ModelInfo& model = info.model;
  const MemoryBudget& memory = info.memory;
  return JsonValue::object({{"path", settings.model.string()},
                            {"from_config", settings.random_weights},
                            {"family", model.family},
                            {"weight_format", model.weight_format},
                            {"parameters", model.parameters},
                            {"layers", model.layers},
                            {"vocabulary", model.vocabulary},
                            {"context_length", model.context_length},
                            {"end_tokens", model.end_tokens},
                            {"max_image_tokens", model.max_image_tokens},
                            {"canvas_length", model.canvas_length},
                            {"device", info.device.id},
                            {"max_context", memory.context},
                            {"weight_bytes", memory.weight_bytes},
                            {"scratch_bytes", memory.scratch_bytes},
                            {"kv_bytes_per_token", memory.kv_bytes_per_token},
                            {"sliding_window", memory.sliding_window},
                            {"sliding_bytes_per_token", memory.sliding_bytes_per_token},
                            {"state_bytes", memory.state_bytes},
                            {"seats", memory.seats},
                            {"needed_bytes", memory.needed_bytes},
                            {"limit_bytes", memory.limit_bytes},
                            {"fits", memory.fits()}});
}

std::string describe_kv(const MemoryBudget& memory) {
  std::string text =
      formatted("{} for a full window, {} a token",
                readable_bytes(memory.needed_bytes - memory.weight_bytes - memory.scratch_bytes),
                readable_bytes(memory.kv_bytes_per_token));
  if (memory.seats == 0) return text;
  const int64_t sliding_bytes =
      memory.sliding_bytes_per_token * std::min(memory.sliding_window, memory.context);
  return text + formatted(" and {} a sequence or snapshot, with room for {}",
                          readable_bytes(sliding_bytes + memory.state_bytes), memory.seats);
}

std::string as_text(const EngineOptions& settings, const EngineInfo& info) {
  const ModelInfo& model = info.model;
  const MemoryBudget& memory = info.memory;
  return table({
      {"Path", settings.model.string()},
      {"Family",
       formatted("{}, {} layers, {} tokens in the vocabulary", model.family, model.layers, model.vocabulary)},
      {"Parameters", model.parameters < 1e9 ? formatted("{:.1f} million", model.parameters / 1e6)
                                            : formatted("{:.2f} billion", model.parameters / 1e9)},
      {"Images",
       model.max_image_tokens > 0 ? formatted("up to {} tokens each", model.max_image_tokens) : "none"},
      {"Device", describe(info.device)},
      {"Window", formatted("{} of the model's {} tokens", memory.context, model.context_length)},
      {"Weights", formatted("{} in {}{}", readable_bytes(memory.weight_bytes), model.weight_format,
                            settings.random_weights ? ", going by the config" : "")},
      {"Scratch", readable_bytes(memory.scratch_bytes)},
      {"KV", describe_kv(memory)},
      {"Total",
       formatted("{} of {}: {}", readable_bytes(memory.needed_bytes), readable_bytes(memory.limit_bytes),
                 memory.fits() ? "fits" : "does not fit; try --q-bits or a smaller --max-context")},
  });
}

void run(const Options& options) {
  ModelFlags model = options.model;
  if (has_only_config(model.model)) model.engine.random_weights = true;
  const EngineOptions settings = model.resolve();
  const EngineInfo info = inspect(settings);
  if (options.json) {
    as_json(settings, info).print();
  } else {
    print(as_text(settings, info));
  }
}

}  // namespace

Action define_inspect(Flags& flags) {
  const auto options = std::make_shared<Options>();
  options->model.define(flags, "model,--model");
  flags.json(options->json);
  return [options] { run(*options); };
}

}  // namespace scoria::cli
