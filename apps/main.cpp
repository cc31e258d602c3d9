#include <array>
#include <csignal>
#include <cstdlib>
#include <new>

#include "apps/commands/commands.h"
#include "apps/completions.h"
#include "apps/output.h"
#include "base/installation.h"
#include "base/system.h"
#include "scoria/error.h"

namespace scoria::cli {
namespace {

constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

Action define_completions(Flags& flags);

constexpr auto kCommands = std::to_array<Command>({
    {"generate", "Answer one prompt", define_generate},
    {"chat", "Talk with a model", define_chat},
    {"serve", "Serve models over HTTP", define_serve},
    {"gateway", "Serve a fleet's models over HTTP", define_gateway},
    {"worker", "Run models for a fleet", define_worker},
    {"fleet", "Show a fleet's workers", define_fleet},
    {"key", "Make an API key for a tenant", define_key},
    {"verify", "Check a receipt, and replay its request", define_verify},
    {"benchmark", "Measure speed and memory", define_benchmark},
    {"report", "Check that models run soundly on this machine", define_report},
    {"perplexity", "Measure how well a model predicts a text", define_perplexity},
    {"convert", "Quantize or dequantize a checkpoint", define_convert},
    {"inspect", "Describe a model and its memory budget without loading it", define_inspect},
    {"hash", "Print the hash of a model, for --expect-hash", define_hash},
    {"devices", "List the devices that can run models", define_devices},
    {"pull", "Download a model, or update it", define_pull},
    {"list", "List the downloaded models", define_list},
    {"rm", "Remove a downloaded model", define_rm},
    {"completions", "Print the completions for bash, zsh or fish", define_completions},
});

Action define_completions(Flags& flags) {
  return define_completions_for(kCommands, flags);
}

// The archive's ncurses cannot read the layout of a system's terminal descriptions, so it has its own.
void offer_shipped_terminals() {
  const std::filesystem::path shipped = installation_folder() / "share/scoria/terminfo";
  if (std::error_code ignored; !std::filesystem::exists(shipped, ignored)) return;
  const std::string folders = environment_variable("TERMINFO_DIRS").value_or("") + ":" + shipped.string();
  ::setenv("TERMINFO_DIRS", folders.c_str(), /*replace=*/1);
}

int run(int argc, const char* const* argv) {
  try {
    offer_shipped_terminals();
    parse_command_line(kCommands, argc, argv)();
    return 0;
  } catch (const OutputClosed&) {
    return 0;
  } catch (const Error& error) {
    print_error(error.what());
    return error.kind() == ErrorKind::invalid_argument ? kWrongUsage : kFailure;
  } catch (const std::bad_alloc&) {
    print_error("out of memory; choose a smaller model, or use --q-bits or --max-context");
  } catch (const std::exception& error) {
    print_error(error.what());
  }
  return kFailure;
}

}  // namespace
}  // namespace scoria::cli

int main(int argc, char** argv) {
  // A closed pipe and a limit on file size become errors of the write that meets them.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  return scoria::cli::run(argc, argv);
}
