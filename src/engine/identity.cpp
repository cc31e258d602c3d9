#include "engine/identity.h"

#include "base/build_id.h"
#include "base/error.h"

namespace scoria::engine {

LoadOptions text_load_options(const EngineOptions& options) {
  LoadOptions load{.random_weights = options.random_weights, .kv_bits = options.kv_bits};
  if (const auto& quantize = options.quantize) {
    load.quantization = {.mode = quantize->mode, .bits = quantize->bits, .group_size = quantize->group_size};
  }
  return load;
}

LoadOptions load_options(const EngineOptions& options) {
  LoadOptions load = text_load_options(options);
  load.vision = options.vision;
  load.max_image_tokens = options.max_image_tokens;
  return load;
}

HashOptions hash_options(const EngineOptions& options) {
  return {.with_weights = !options.random_weights, .threads = options.threads};
}

HashedCheckpoint open_checkpoint(const EngineOptions& options) {
  if (!options.hash_model && !options.expect_hash) return {.folder = options.model};
  const std::string expected = options.expect_hash ? parse_model_hash(*options.expect_hash) : "";
  HashedCheckpoint checkpoint = hash_checkpoint(options.model, hash_options(options));
  if (options.expect_hash && checkpoint.hash != expected) {
    fail(ErrorKind::invalid_model, "{} has the hash {}; expected {}, so it was not loaded",
         printable(options.model.string()), checkpoint.hash, expected);
  }
  return checkpoint;
}

std::string describe_numerics(const DeviceDescription& device, const EngineOptions& options) {
  std::string text = formatted("build {}; {}; {}", build_id(), device.name, device.kernels);
  if (!device.arithmetic.empty()) text += "; " + device.arithmetic;
  if (const auto& quantize = options.quantize) {
    text += "; quantized at load to " + quantize->mode;
    if (quantize->bits) text += formatted(", {} bits", *quantize->bits);
    if (quantize->group_size) text += formatted(", groups of {}", *quantize->group_size);
  }
  if (options.kv_bits != 16) text += formatted("; KV in {} bits", options.kv_bits);
  if (options.random_weights) text += "; random weights";
  return text;
}

}  // namespace scoria::engine
