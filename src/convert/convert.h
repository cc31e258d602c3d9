// From a checkpoint that Scoria loads to an MLX one. docs/convert.md describes it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>

#include "checkpoint/quantization.h"

namespace scoria::convert {

struct Options {
  std::filesystem::path source;
  std::filesystem::path target;  // must not exist

  // With neither of these, quantized matrices stay as they are.
  std::optional<Quantization> quantization;
  bool dequantize = false;
  std::string recipe;  // one of mlx-lm's, such as "mixed_4_6", which sets the bits of `quantization`

  std::optional<FloatType> float_type;  // unset is the one that most of the source has
  bool text_only = false;               // leaves out the towers and the MTP head
  int64_t max_shard_bytes = int64_t{5} << 30;
  int threads = 0;  // 0 is one for each usable core

  // Called often, with bytes of tensors. It may throw to abandon the conversion.
  std::function<void(int64_t written, int64_t total)> on_progress;
};

struct Summary {
  int64_t parameters = 0;
  int64_t bytes = 0;  // of tensors
  int shards = 0;
  std::map<std::string, int64_t> parameters_by_format;
};

// Throws what convert() would for anything wrong but the source, which may then not be worth downloading.
void check(const Options& options);

// The target appears whole or not at all.
Summary convert(const Options& options);

}  // namespace scoria::convert
