#include "engine/identity.h"

#include "base/build_id.h"
#include "base/error.h"

namespace scoria::engine {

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
  if (options.random_weights) text += "; random weights";
  return text;
}

}  // namespace scoria::engine
