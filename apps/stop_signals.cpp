#include "apps/stop_signals.h"

#include <atomic>
#include <csignal>
#include <thread>

#include "apps/output.h"
#include "base/error.h"

namespace scoria::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr double kMaxSeconds = 1e6;
constexpr std::chrono::milliseconds kPollInterval(50);

std::atomic<int> stop_signals = 0;

}  // namespace

void define_duration(Flags& flags, const char* name, std::chrono::milliseconds& target, double lowest,
                     const char* help) {
  flags.add({.names = name,
             .value = "SECONDS",
             .help = formatted("{} (default {})", help, target.count() / 1000),
             .read = [&target, name, lowest](const std::string& given) {
               target = std::chrono::milliseconds(
                   static_cast<int64_t>(1e3 * parse_real(name, given, lowest, kMaxSeconds)));
             }});
}

void catch_stop_signals() {
  const auto count_signal = [](int number) {
    if (++stop_signals >= 2) std::signal(number, SIG_DFL);
  };
  std::signal(SIGINT, count_signal);
  std::signal(SIGTERM, count_signal);
}

void wait_for_stop_signal(const std::function<void()>& check) {
  while (stop_signals == 0) {
    check();
    std::this_thread::sleep_for(kPollInterval);
  }
}

void wait_until_drained(const std::function<bool()>& is_drained, std::chrono::milliseconds timeout) {
  print_note("Finishing the requests under way; a second signal ends them");
  const Clock::time_point deadline = Clock::now() + timeout;
  while (!is_drained() && stop_signals == 1 && Clock::now() < deadline) {
    std::this_thread::sleep_for(kPollInterval);
  }
}

}  // namespace scoria::cli
