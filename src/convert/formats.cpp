#include "convert/formats.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/quantizer.h"
#include "convert/cast.h"

namespace scoria::convert {
namespace {

struct Recipe {
  std::string_view name;
  int low_bits;
  int high_bits;
};

constexpr Recipe kRecipes[] = {
    {"mixed_2_6", 2, 6}, {"mixed_3_4", 3, 4}, {"mixed_3_6", 3, 6}, {"mixed_4_6", 4, 6}};

const Recipe& find_recipe(std::string_view name) {
  const Recipe* recipe = std::ranges::find(kRecipes, name, &Recipe::name);
  if (recipe == std::end(kRecipes)) {
    fail(ErrorKind::invalid_argument,
         "unknown recipe {}; expected mixed_2_6, mixed_3_4, mixed_3_6 or mixed_4_6", printable(name));
  }
  return *recipe;
}

// The head, and the value and down projections of the first eighth of the layers, the last eighth, and every
// third between them.
bool needs_high_bits(std::string_view module, int layers) {
  if (module.ends_with("lm_head")) return true;
  if (!module.ends_with(".v_proj") && !module.ends_with(".down_proj") && !module.ends_with(".w2"))
    return false;
  constexpr std::string_view kLayers = ".layers.";
  module.remove_prefix(std::min(module.find(kLayers), module.size() - kLayers.size()) + kLayers.size());
  int layer = 0;
  std::from_chars(module.data(), module.data() + module.size(), layer);
  return layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
}

WeightFormat wanted_format(const Entry& entry, const Options& options, FloatType type, int layers) {
  const WeightFormat usual = quantized_format(*options.quantization, type, ErrorKind::invalid_argument);
  WeightFormat format = usual;
  if (!options.recipe.empty()) {
    const Recipe& recipe = find_recipe(options.recipe);
    format.bits = needs_high_bits(entry.module(), layers) ? recipe.high_bits : recipe.low_bits;
  } else if (entry.kind == Entry::Kind::sensitive) {
    format = WeightFormat::affine(8, 64, type);
  }
  const bool has_whole_groups = entry.matrix->columns % std::max(usual.group_size, format.group_size) == 0;
  return has_whole_groups ? format : WeightFormat::plain(type);
}

// Counts the matrices that share a fate, for one warning about them all.
struct Tally {
  void add(const Entry& entry) {
    if (count++ == 0) first = entry.module();
  }
  void report(std::string_view fate) const {
    if (count > 0) warn(formatted("{} of the matrices, such as {}, {}", count, printable(first), fate));
  }

  int count = 0;
  std::string first;
};

}  // namespace

void check_formats(const Options& options) {
  if (!options.quantization) return;
  if (options.dequantize)
    fail(ErrorKind::invalid_argument, "got both --quantize and --dequantize; choose one");
  quantized_format(*options.quantization, FloatType::f32, ErrorKind::invalid_argument);
  if (options.recipe.empty()) return;
  find_recipe(options.recipe);
  if (options.quantization->mode != "affine") {
    fail(ErrorKind::invalid_argument, "the recipe {} is affine; leave out --q-mode", options.recipe);
  }
}

void choose_formats(const Options& options, FloatType type, Plan& plan) {
  Tally ragged;
  Tally kept;
  Tally twice;
  for (Entry& entry : plan.entries) {
    MatrixPtr& matrix = entry.matrix;
    if (entry.kind == Entry::Kind::precise) continue;
    if (!options.quantization || entry.kind == Entry::Kind::floats) {
      matrix = options.dequantize ? dequantize(matrix, type) : cast(matrix, type);
      continue;
    }
    const WeightFormat wanted = wanted_format(entry, options, type, plan.layers);
    const bool is_quantized = matrix->format.encoding != Encoding::plain;
    // No more bits can bring back what has been lost, and another grid would lose more.
    if (wanted.bits >= matrix->format.bits || wanted.encoding == Encoding::plain) {
      (is_quantized ? kept : ragged).add(entry);
      matrix = cast(matrix, type);
    } else {
      if (is_quantized) twice.add(entry);
      matrix = quantize(dequantize(matrix, type), wanted);
    }
  }
  ragged.report("have rows that are not whole groups, and stay floats");
  kept.report("are quantized already, to no more bits than were asked for, and stay as they are");
  twice.report("are quantized a second time; converting the float checkpoint would lose less");
}

}  // namespace scoria::convert
