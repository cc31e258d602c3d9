#include "backend/cuda/settings.h"

#include <algorithm>
#include <charconv>
#include <ranges>

#include "base/error.h"
#include "base/system.h"

namespace scoria::cuda {
namespace {

struct Setting {
  std::string_view name;
  int Settings::* field;
  int step;  // also the least value, unless `may_be_zero`
  int most;
  bool may_be_zero;
};

constexpr Setting kSettings[] = {
    {"warpgroups", &Settings::warpgroups, 1, 1, true},
    {"overlap", &Settings::overlap, 1, 1, true},
    {"graphs", &Settings::graphs, 1, 1, true},
    {"prefill_rows", &Settings::prefill_rows, 128, 16384, false},
    {"product_blocks", &Settings::product_blocks, 1, 16, false},
    {"deep_columns", &Settings::deep_columns, 1, 1 << 30, true},
    {"batch_rows", &Settings::batch_rows, 1, 1 << 20, false},
    {"attention_blocks", &Settings::attention_blocks, 1, 64, false},
    {"prefetch_bytes", &Settings::prefetch_bytes, 16, 1 << 20, true},
    {"shared_percent", &Settings::shared_percent, 1, 100, true},
};

void apply(std::string_view item, Settings& settings) {
  const std::string_view name = item.substr(0, item.find('='));
  const std::string_view digits = item.substr(std::min(name.size() + 1, item.size()));
  const Setting* setting = std::ranges::find(kSettings, name, &Setting::name);
  if (setting == std::end(kSettings)) {
    fail(ErrorKind::invalid_argument, "SCORIA_CUDA sets {}; expected a setting that docs/cuda.md lists",
         printable(name));
  }
  int value = -1;
  const int least = setting->may_be_zero ? 0 : setting->step;
  if (std::from_chars(digits.begin(), digits.end(), value).ptr != digits.end() || value < least ||
      value > setting->most || value % setting->step != 0) {
    fail(ErrorKind::invalid_argument, "SCORIA_CUDA sets {} to {}; expected {} to {} in steps of {}", name,
         printable(digits), least, setting->most, setting->step);
  }
  settings.*setting->field = value;
}

}  // namespace

Settings settings_from_environment() {
  Settings settings;
  const std::string list = environment_variable("SCORIA_CUDA").value_or("");
  for (const auto item : std::views::split(list, ',')) apply({item.begin(), item.end()}, settings);
  return settings;
}

}  // namespace scoria::cuda
