#include "models/model.h"

#include "base/error.h"
#include "models/generation_config.h"
#include "models/registry.h"

namespace scoria {

Model load_model(const Folder& folder, const LoadOptions& options) {
  const std::filesystem::path& path = folder.path();
  if (options.quantization)
    quantized_format(*options.quantization, FloatType::f32, ErrorKind::invalid_argument);
  std::error_code ignored;
  const bool is_file = std::filesystem::is_regular_file(path, ignored);
  if (is_file && !options.random_weights) {
    fail(ErrorKind::invalid_argument,
         "{} is a file; expected a checkpoint's folder, or a config file with --random-weights",
         printable(path.string()));
  }

  const Config config =
      is_file && !folder.pinned() ? Config::read(path) : Config::read(*folder.open("config.json"));
  const Config text_config = config.text_model();
  if (text_config.has("model_file")) {
    text_config.refuse(ErrorKind::unsupported, "model_file", "none: a checkpoint's own code is never run");
  }
  models::Family& family = models::find_family(config);
  const std::unique_ptr<Weights> weights =
      options.random_weights ? open_random_weights(options.seed, text_config, options.quantization)
                             : open_stored_weights(folder, text_config, options.quantization);
  models::Architecture architecture = family(text_config, *weights);
  weights->finish();

  Model model{.family = config.text("model_type"),
              .graph = std::move(architecture.graph),
              .layers = architecture.layers,
              .context_length = architecture.context_length,
              .parameter_count = weights->parameter_count(),
              .end_markers = std::move(architecture.end_markers)};
  model.vocabulary_size = model.graph[model.graph.logits].width;
  models::read_generation_config(config, folder, model);
  return model;
}

}  // namespace scoria
