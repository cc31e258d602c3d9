#include "perplexity/perplexity.h"

#include <cerrno>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <limits>
#include <memory>
#include <system_error>

#include "apps/commands/commands.h"
#include "apps/json_output.h"
#include "apps/model_flags.h"
#include "apps/output.h"
#include "base/error.h"

namespace scoria::cli {
namespace {

using perplexity::Mean;
using perplexity::Scores;

constexpr std::chrono::seconds kProgressInterval{10};

struct Options {
  ModelFlags model;
  std::string file;
  std::optional<std::string> baseline;
  std::optional<int> sequence_length;
  int64_t samples = -1;
  bool json = false;
};

[[noreturn]] void fail_on_text(const std::string& path) {
  const int code = errno;
  fail(code == ENOENT ? ErrorKind::not_found : ErrorKind::io, "cannot read {}: {}", printable(path),
       std::generic_category().message(code));
}

// A pipe will do as well as a file.
perplexity::ByteSource open_text(const std::string& path) {
  const std::shared_ptr<FILE> file(path == "-" ? stdin : std::fopen(path.c_str(), "rbe"), [](FILE* opened) {
    if (opened != nullptr && opened != stdin) std::fclose(opened);
  });
  if (!file) fail_on_text(path);
  return [file, path](std::span<char> buffer) {
    const size_t count = std::fread(buffer.data(), 1, buffer.size(), file.get());
    if (std::ferror(file.get()) != 0) fail_on_text(path);
    return count;
  };
}

// Of the flags, only those that say where to run apply to it.
EngineOptions baseline_options(const Options& options) {
  ModelFlags baseline{.model = *options.baseline};
  baseline.engine.device = options.model.engine.device;
  baseline.engine.threads = options.model.engine.threads;
  baseline.engine.random_weights = options.model.engine.random_weights;
  return baseline.resolve();
}

double perplexity_of(const Mean& loss) {
  return std::exp(loss.value());
}

double perplexity_error(const Mean& loss) {
  return perplexity_of(loss) * loss.standard_error();
}

double same_top_share(const Scores& scores) {
  return static_cast<double>(scores.same_top_tokens) / static_cast<double>(scores.loss.count());
}

JsonValue as_json(const Scores& scores) {
  const JsonValue baseline = JsonValue::object({{"perplexity", perplexity_of(scores.baseline_loss)},
                                                {"perplexity_error", perplexity_error(scores.baseline_loss)},
                                                {"kl_divergence", scores.divergence.value()},
                                                {"kl_divergence_error", scores.divergence.standard_error()},
                                                {"max_kl_divergence", scores.largest_divergence},
                                                {"same_top_token", same_top_share(scores)}});
  return JsonValue::object({{"perplexity", perplexity_of(scores.loss)},
                            {"perplexity_error", perplexity_error(scores.loss)},
                            {"tokens", scores.loss.count()},
                            {"sequences", scores.sequences},
                            {"sequence_length", scores.sequence_length},
                            {"baseline", scores.divergence.count() > 0 ? baseline : JsonValue()}});
}

std::string as_text(const Scores& scores) {
  const auto describe_loss = [](const Mean& loss) {
    return formatted("{:.4f} ± {:.4f}", perplexity_of(loss), perplexity_error(loss));
  };
  std::vector<std::vector<std::string>> rows = {
      {"Tokens", formatted("{}, in sequences of up to {}", scores.loss.count(), scores.sequence_length)},
      {"Perplexity", describe_loss(scores.loss)}};
  if (scores.divergence.count() > 0) {
    const double change = std::expm1(scores.loss.value() - scores.baseline_loss.value());
    rows.back().back() += formatted(" ({:+.2f}%)", 100 * change);
    rows.push_back({"Baseline", describe_loss(scores.baseline_loss)});
    rows.push_back(
        {"KL divergence", formatted("{:.3g} ± {:.2g}, at most {:.3g}", scores.divergence.value(),
                                    scores.divergence.standard_error(), scores.largest_divergence)});
    rows.push_back({"Same top token", formatted("{:.2f}%", 100 * same_top_share(scores))});
  }
  return table(rows);
}

void run(const Options& options) {
  if (options.samples == 0)
    fail(ErrorKind::invalid_argument, "--num-samples got 0; expected at least 1, or -1 for the whole text");
  perplexity::ByteSource text = open_text(options.file);
  perplexity::Options settings{.model = options.model.resolve(),
                               .sequence_length = options.sequence_length ? options.sequence_length
                                                                          : options.model.engine.max_context};
  if (options.baseline) settings.baseline = baseline_options(options);
  if (options.samples > 0) settings.max_sequences = options.samples;
  if (settings.model.device == "auto") {
    settings.on_device = [](const DeviceInfo& device) { print_note("Device: " + describe(device)); };
  }
  auto shown = std::chrono::steady_clock::now();
  settings.on_sequence = [&shown](const Scores& scores) {
    if (std::chrono::steady_clock::now() - shown < kProgressInterval) return;
    shown = std::chrono::steady_clock::now();
    print_note(
        formatted("Perplexity {:.4f} after {} tokens", perplexity_of(scores.loss), scores.loss.count()));
  };

  const Scores scores = perplexity::measure(settings, std::move(text));
  if (options.json) {
    as_json(scores).print();
  } else {
    print(as_text(scores));
  }
}

}  // namespace

Action define_perplexity(Flags& flags) {
  const auto options = std::make_shared<Options>();
  options->model.define(flags);
  flags.text("--file", "FILE", options->file, "A UTF-8 text of any length; - is standard input",
             /*required=*/true);
  flags.number("--sequence-length", options->sequence_length, 2, std::numeric_limits<int>::max(),
               "Tokens in each of the sequences that the text is cut into (default 512)");
  flags.number("--num-samples", options->samples, int64_t{-1}, std::numeric_limits<int64_t>::max(),
               "The most sequences to score (default -1: all)");
  flags.text("--baseline", "MODEL", options->baseline,
             "Also give the KL divergence from this model, which the --q- and --kv- flags leave alone");
  flags.json(options->json);
  return [options] { run(*options); };
}

}  // namespace scoria::cli
