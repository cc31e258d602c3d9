#include "apps/model_flags.h"

#include <limits>

#include "base/error.h"
#include "checkpoint/model_hash.h"
#include "engine/speculation/draft.h"

namespace scoria::cli {
namespace {

constexpr int kMaxThreads = 1024;
constexpr int kMaxImageTokens = 16384;

// Any one of the --q- flags turns quantizing on.
QuantizeOptions& quantization_of(EngineOptions& engine) {
  return engine.quantize ? *engine.quantize : engine.quantize.emplace();
}

}  // namespace

void ModelFlags::define(Flags& flags, const char* model_names) {
  engine.max_batch = 1;
  flags.text(model_names, "MODEL", model, "A folder, or a hub id: owner/name[@revision]", /*required=*/true);
  define_engine(flags);
}

void ModelFlags::define_engine(Flags& flags) {
  flags.text("--device", "DEVICE", engine.device,
             "auto (the default: the fastest that fits), cpu, vulkan[:N] or cuda[:N]");
  flags.number("--threads", engine.threads, 0, kMaxThreads, "CPU threads (default: one for each core)");
  flags.number("--max-context", engine.max_context, 2, std::numeric_limits<int>::max(),
               "Tokens in a prompt and its reply (default: the model's length, or what fits)");
  flags.add({.names = "--q-bits",
             .value = "N",
             .help = "Quantize a float checkpoint while loading it: 2, 3, 4, 5, 6 or 8 bits",
             .read = [this](const std::string& given) {
               quantization_of(engine).bits = parse_integer("--q-bits", given, 2, 8);
             }});
  flags.add({.names = "--q-group-size",
             .value = "N",
             .help = "Weights that share a scale: 32, 64 or 128 (default: the mode's)",
             .read = [this](const std::string& given) {
               quantization_of(engine).group_size = parse_integer("--q-group-size", given, 16, 128);
             }});
  flags.add({.names = "--q-mode",
             .value = "MODE",
             .help = "affine (the default), mxfp4, mxfp8 or nvfp4",
             .read = [this](const std::string& given) { quantization_of(engine).mode = given; }});
  flags.add({.names = "--kv-bits",
             .value = "N",
             .help = "Bits of each cached key and value: 16 (the default), 8 or 4",
             .read = [this](const std::string& given) {
               if (given != "16" && given != "8" && given != "4")
                 fail(ErrorKind::invalid_argument, "--kv-bits got {}; expected 16, 8 or 4", printable(given));
               engine.kv_bits = std::stoi(given);
             }});
  flags.toggle("--vision,!--no-vision", engine.vision, "Whether a model with a vision tower takes images");
  flags.number("--max-image-tokens", engine.max_image_tokens, 1, kMaxImageTokens,
               "Scale each image down to this many tokens (default: the checkpoint's, up to 2048)");
  flags.add({.names = "--expect-hash",
             .value = "HASH",
             .help = "Refuse the model unless it has this hash, which `scoria hash` prints",
             .read = [this](const std::string& given) { engine.expect_hash = parse_model_hash(given); }});
  flags.toggle("--random-weights", engine.random_weights,
               "Use seeded weights in the model's shapes; MODEL may then be a config file");
  flags.toggle("--prompt-lookup", engine.speculation.prompt_lookup,
               "Go faster where a reply repeats earlier text; the output is the same");
  flags.text("--draft-model", "MODEL", draft_model,
             "A small model, MTP head or assistant that guesses ahead; the output is the same");
  flags.toggle("--mtp", engine.speculation.mtp,
               "Guess ahead with the checkpoint's multi-token prediction head; the output is the same");
  flags.number("--num-draft-tokens", engine.speculation.max_draft_tokens, 1, engine::kMaxDraftTokens,
               "The most tokens that any of these guesses at a time (default 7)");
}

void ModelFlags::define_disk_cache(Flags& flags) {
  DiskCacheOptions& cache = engine.disk_cache;
  flags.add({.names = "--cache-dir",
             .value = "FOLDER",
             .help = "Keep prompts' state on disk, and reuse it after a restart",
             .read = [&cache](const std::string& given) {
               if (given.empty())
                 fail(ErrorKind::invalid_argument, "--cache-dir is empty; expected a folder");
               cache.folder = given;
             }});
  flags.bytes("--cache-size", cache.budget_bytes, "The most that the folder holds (default 10GB)");
  flags.text("--cache-key-file", "FILE", cache.key_file, "Encrypt the folder with the secret in this file");
}

EngineOptions ModelFlags::resolve() const {
  DownloadMeter meter;
  EngineOptions options = engine;
  options.model = hub::locate(model, fetch_options(engine, meter));
  if (!draft_model.empty())
    options.speculation.draft_model = hub::locate(draft_model, fetch_options(engine, meter));
  return options;
}

EngineOptions ModelFlags::resolve(bool has_images) const {
  ModelFlags narrowed = *this;
  narrowed.engine.vision &= has_images;
  return narrowed.resolve();
}

hub::FetchOptions fetch_options(const EngineOptions& engine, DownloadMeter& meter) {
  const auto check_config = [engine](const std::filesystem::path& config) {
    EngineOptions trial = engine;
    trial.model = config;
    trial.random_weights = true;
    inspect(trial);
  };
  return {.weights = !engine.random_weights,
          .check_config = check_config,
          .on_progress = [&meter](const hub::Progress& progress) { meter.show(progress); }};
}

std::string describe(const DeviceInfo& device) {
  return formatted("{} ({}, {})", device.id, device.name, device.kernels);
}

}  // namespace scoria::cli
