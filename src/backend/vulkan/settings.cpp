#include "backend/vulkan/settings.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <sstream>

#include "base/error.h"
#include "base/system.h"

namespace scoria::vulkan {
namespace {

struct Knob {
  std::string_view name;
  int Tuning::* field;
  int least;
  int most;
};

constexpr Knob kKnobs[] = {
    {"most_segments", &Tuning::most_segments, 4, 32},
    {"most_bundles", &Tuning::most_bundles, 4, 32},
    {"split_heads", &Tuning::split_heads, 1, 8},
    {"split_groups", &Tuning::split_groups, 64, 4096},
    {"wanted_subgroups", &Tuning::wanted_subgroups, 1, 1 << 20},
    {"decode_tokens", &Tuning::decode_tokens, 1, 16},
    {"shared_rows", &Tuning::shared_rows, 1, 8},
    {"appending_rows", &Tuning::appending_rows, 1, 64},
    {"matrix_rows", &Tuning::matrix_rows, 16, 512},
    {"matrix_groups", &Tuning::matrix_groups, 1, 4096},
    {"wanted_groups", &Tuning::wanted_groups, 1, 4096},
    {"bytes_in_flight", &Tuning::bytes_in_flight, 16, 512},
    {"tile_tokens", &Tuning::tile_tokens, 64, 256},
    {"tile_weights", &Tuning::tile_weights, 64, 256},
    {"subgroup_tokens", &Tuning::subgroup_tokens, 16, 64},
    {"tile_depth", &Tuning::tile_depth, 1, 2},
    {"full_tile_share", &Tuning::full_tile_share, 1, 8192},
    {"attention_subgroups", &Tuning::attention_subgroups, 2, 16},
    {"attention_keys", &Tuning::attention_keys, 32, 128},
    {"attention_slice", &Tuning::attention_slice, 32, 256},
    {"chunked_key_size", &Tuning::chunked_key_size, 1, 256},
    {"prefill_rows", &Tuning::prefill_rows, 256, 8192},
};

void apply(std::string_view name, std::string_view value, Settings& settings) {
  if ((name == "validate" || name == "statistics") && (value == "0" || value == "1")) {
    (name == "validate" ? settings.validate : settings.statistics) = value == "1";
    return;
  }
  for (const Tier tier : {Tier::portable, Tier::integer, Tier::matrix}) {
    if (name == "tier" && value == name_of(tier)) {
      settings.highest_tier = tier;
      return;
    }
  }
  const Knob* knob = std::ranges::find(kKnobs, name, &Knob::name);
  if (knob == std::end(kKnobs)) {
    fail(
        ErrorKind::invalid_argument,
        "SCORIA_VULKAN sets {} to {}; expected tier=portable|integer|matrix, validate=0|1 or a tuning option",
        printable(name), printable(value));
  }
  int number = 0;
  const char* end = std::from_chars(value.begin(), value.end(), number).ptr;
  if (end != value.end() || number < knob->least || number > knob->most ||
      !std::has_single_bit<unsigned>(number)) {
    fail(ErrorKind::invalid_argument, "SCORIA_VULKAN sets {} to {}; expected a power of two from {} to {}",
         name, printable(value), knob->least, knob->most);
  }
  settings.tuning.*knob->field = number;
}

}  // namespace

std::string_view name_of(Tier tier) {
  constexpr std::string_view kNames[] = {"portable", "integer", "matrix"};
  return kNames[static_cast<int>(tier)];
}

std::string changed_tuning(const Tuning& tuning) {
  const Tuning defaults;
  std::string list;
  for (const Knob& knob : kKnobs) {
    if (tuning.*knob.field == defaults.*knob.field) continue;
    list += formatted("{}{}={}", list.empty() ? "" : ",", knob.name, tuning.*knob.field);
  }
  return list;
}

Settings settings_from_environment() {
  Settings settings;
  std::istringstream list(environment_variable("SCORIA_VULKAN").value_or(""));
  for (std::string item; std::getline(list, item, ',');) {
    const size_t equals = item.find('=');
    apply(item.substr(0, equals), equals == std::string::npos ? "" : item.substr(equals + 1), settings);
  }
  return settings;
}

}  // namespace scoria::vulkan
