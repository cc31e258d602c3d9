#include "models/model.h"

#include "base/error.h"
#include "models/generation_config.h"
#include "models/registry.h"
#include "vision/vision.h"

namespace scoria {
namespace {

void validate(const LoadOptions& options) {
  if (options.quantization)
    quantized_format(*options.quantization, FloatType::f32, ErrorKind::invalid_argument);
  if (options.kv_bits != 16 && options.kv_bits != 8 && options.kv_bits != 4)
    fail(ErrorKind::invalid_argument, "kv_bits is {}; expected 16, 8 or 4", options.kv_bits);
}

Config read_config(const Folder& folder, const LoadOptions& options) {
  const std::filesystem::path& path = folder.path();
  std::error_code ignored;
  const bool is_file = std::filesystem::is_regular_file(path, ignored);
  if (is_file && !options.random_weights) {
    fail(ErrorKind::invalid_argument,
         "{} is a file; expected a checkpoint's folder, or a config file with --random-weights",
         printable(path.string()));
  }
  Config config =
      is_file && !folder.pinned() ? Config::read(path) : Config::read(*folder.open("config.json"));
  if (const Config text_config = config.text_model(); text_config.has("model_file")) {
    text_config.refuse(ErrorKind::unsupported, "model_file", "none: a checkpoint's own code is never run");
  }
  return config;
}

std::unique_ptr<Weights> open_weights(const Folder& folder, const Config& config,
                                      const LoadOptions& options) {
  return options.random_weights ? open_random_weights(options.seed, config.text_model(), options.quantization)
                                : open_stored_weights(folder, config.text_model(), options.quantization);
}

models::HeadCheckpoint open_head(const Config& model_config, const LoadOptions& options) {
  const Config config = read_config(options.draft_head, options);
  if (models::find_drafted_family(config) != &models::find_family(model_config)) {
    fail(ErrorKind::invalid_argument, "the draft model is a {}, which cannot guess for a {}",
         printable(config.text("model_type")), printable(model_config.text("model_type")));
  }
  return {.config = config, .weights = open_weights(options.draft_head, config, options)};
}

void set_kv_bits(Model& model, int bits) {
  for (graph::KvState& state : model.graph.states) state.bits = bits;
  if (model.draft_head) model.draft_head->graph.states = model.graph.states;
  if (model.diffusion) model.diffusion->canvas.states = model.graph.states;
}

}  // namespace

bool is_draft_head(const Folder& folder, const LoadOptions& options) {
  return models::find_drafted_family(read_config(folder, options)) != nullptr;
}

Model load_model(const Folder& folder, const LoadOptions& options) {
  validate(options);
  const Config config = read_config(folder, options);
  if (models::find_drafted_family(config) != nullptr) {
    config.refuse(ErrorKind::unsupported, "model_type", "a whole model: give this one as --draft-model");
  }
  models::Family& family = models::find_family(config);
  const std::unique_ptr<Weights> weights = open_weights(folder, config, options);
  std::optional<models::HeadCheckpoint> head;
  if (!options.draft_head.empty()) head = open_head(config, options);

  std::shared_ptr<const vision::Vision> tower;
  if (options.vision) tower = vision::load_vision(config, folder, *weights, options.max_image_tokens);
  models::Parts parts =
      family(config.text_model(), *weights,
             {.images = tower != nullptr, .own_head = options.mtp, .head = head ? &*head : nullptr});
  if ((options.mtp || head) && !parts.draft_head) {
    fail(ErrorKind::invalid_argument, "a {} has no MTP head; choose a draft model or prompt lookup",
         printable(config.text("model_type")));
  }
  weights->finish();
  if (head) head->weights->finish();
  if (options.inventory != nullptr) *options.inventory = std::move(weights->inventory);

  Model model{.family = config.text("model_type"),
              .graph = std::move(parts.architecture.graph),
              .layers = parts.architecture.layers,
              .context_length = parts.architecture.context_length,
              .parameter_count = weights->parameter_count(),
              .end_markers = std::move(parts.architecture.end_markers),
              .vision = std::move(tower),
              .draft_head = std::move(parts.draft_head),
              .diffusion = std::move(parts.diffusion)};
  model.vocabulary_size = model.graph[model.graph.logits].width;
  set_kv_bits(model, options.kv_bits);
  models::read_generation_config(config, folder, model);
  return model;
}

}  // namespace scoria
