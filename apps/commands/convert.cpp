#include "convert/convert.h"

#include <atomic>
#include <chrono>
#include <csignal>
#include <memory>

#include "apps/commands/commands.h"
#include "apps/json_output.h"
#include "apps/model_flags.h"
#include "apps/output.h"
#include "base/error.h"
#include "base/system.h"
#include "models/model.h"

namespace scoria::cli {
namespace {

constexpr int kMaxThreads = 1024;
constexpr std::chrono::seconds kProgressInterval{5};

struct Options {
  std::string source;
  convert::Options convert{.target = "mlx_model"};
  bool json = false;
};

std::atomic<int> pending_signal = 0;

struct Interrupted : std::exception {};

// A signal ends the process only once the unfinished folder is gone.
convert::Summary convert_until_interrupted(convert::Options options) {
  for (const int number : {SIGHUP, SIGINT, SIGTERM}) {
    const auto before = std::signal(number, [](int received) { pending_signal = received; });
    if (before == SIG_IGN) std::signal(number, SIG_IGN);  // as under nohup
  }
  auto shown = std::chrono::steady_clock::now();
  options.on_progress = [&shown](int64_t written, int64_t total) {
    if (pending_signal != 0) throw Interrupted();
    if (std::chrono::steady_clock::now() - shown < kProgressInterval) return;
    shown = std::chrono::steady_clock::now();
    print_note(formatted("Converting {:3}%  {} of {}", 100 * written / total, readable_bytes(written),
                         readable_bytes(total)));
  };
  try {
    return convert::convert(options);
  } catch (const Interrupted&) {
    std::signal(pending_signal, SIG_DFL);
    std::raise(pending_signal);
    throw;
  }
}

// Refuses a family that cannot be read before its weights are downloaded.
std::filesystem::path locate(const std::string& model) {
  DownloadMeter meter;
  hub::FetchOptions fetch = fetch_options({}, meter);
  fetch.check_config = [](const std::filesystem::path& config) {
    load_model(config, {.random_weights = true});
  };
  return hub::locate(model, fetch);
}

void run(const Options& options) {
  convert::Options settings = options.convert;
  convert::check(settings);
  settings.source = locate(options.source);
  const convert::Summary summary = convert_until_interrupted(settings);

  const auto parameters = static_cast<double>(summary.parameters);
  const double bits = 8 * static_cast<double>(summary.bytes) / parameters;
  std::vector<JsonValue> formats;
  std::string shares;
  for (const auto& [format, count] : summary.parameters_by_format) {
    formats.push_back(JsonValue::object({{"format", format}, {"parameters", count}}));
    shares += formatted("{}{} {:.1f}%", shares.empty() ? "" : ", ", format, 100 * count / parameters);
  }
  if (options.json) {
    return JsonValue::object({{"path", settings.target.string()},
                              {"parameters", summary.parameters},
                              {"bytes", summary.bytes},
                              {"bits_per_weight", bits},
                              {"shards", summary.shards},
                              {"formats", formats},
                              {"peak_memory_bytes", peak_resident_memory()}})
        .print();
  }
  print(table({{"Path", settings.target.string()},
               {"Weights", formatted("{}, {:.3f} bits a weight", readable_bytes(summary.bytes), bits)},
               {"Formats", shares}}));
}

FloatType parse_float_type(const std::string& name) {
  if (name == "bfloat16") return FloatType::bf16;
  if (name == "float16") return FloatType::f16;
  if (name == "float32") return FloatType::f32;
  fail(ErrorKind::invalid_argument, "--dtype got {}; expected bfloat16, float16 or float32", printable(name));
}

// Any one of these turns quantizing on.
void define_quantization(Flags& flags, convert::Options& options) {
  const auto quantization = [&options]() -> Quantization& {
    return options.quantization ? *options.quantization : options.quantization.emplace();
  };
  const auto add = [&flags](const char* names, const char* value, const char* help,
                            std::function<void(const std::string&)> read) {
    flags.add({.names = names, .value = value, .help = help, .read = std::move(read)});
  };
  add("--quantize,-q", "", "Quantize the matrices (default: affine, 4 bits, groups of 64)",
      [quantization](const std::string& given) {
        if (parse_boolean("--quantize", given)) quantization();
      });
  add("--q-bits", "N", "2, 3, 4, 5, 6 or 8", [quantization](const std::string& given) {
    quantization().bits = parse_integer("--q-bits", given, 2, 8);
  });
  add("--q-group-size", "N", "Weights that share a scale: 32, 64 or 128 (default: the mode's)",
      [quantization](const std::string& given) {
        quantization().group_size = parse_integer("--q-group-size", given, 16, 128);
      });
  add("--q-mode", "MODE", "affine (the default), mxfp4, mxfp8 or nvfp4",
      [quantization](const std::string& given) { quantization().mode = given; });
  add("--quant-predicate", "RECIPE", "Mix two widths: mixed_2_6, mixed_3_4, mixed_3_6 or mixed_4_6",
      [quantization, &options](const std::string& given) {
        quantization();
        options.recipe = given;
      });
}

}  // namespace

Action define_convert(Flags& flags) {
  const auto options = std::make_shared<Options>();
  convert::Options& settings = options->convert;
  flags.text("--hf-path,--model", "MODEL", options->source, "A folder, or a hub id: owner/name[@revision]",
             /*required=*/true);
  flags.text("--mlx-path", "FOLDER", settings.target,
             "The new checkpoint, which must not exist (default mlx_model)");
  define_quantization(flags, settings);
  flags.toggle("--dequantize,-d", settings.dequantize, "Turn quantized matrices into floats");
  flags.add(
      {.names = "--dtype",
       .value = "TYPE",
       .help = "Of floats and scales: bfloat16, float16 or float32 (default: the source's)",
       .read = [&settings](const std::string& given) { settings.float_type = parse_float_type(given); }});
  flags.toggle("--text-only", settings.text_only, "Leave out vision and audio towers, and the MTP head");
  flags.bytes("--max-shard-size", settings.max_shard_bytes, "The most in one file (default 5GiB)");
  flags.number("--threads", settings.threads, 0, kMaxThreads, "CPU threads (default: one for each core)");
  flags.json(options->json);
  return [options] { run(*options); };
}

}  // namespace scoria::cli
