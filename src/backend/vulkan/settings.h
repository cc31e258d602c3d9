#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace scoria::vulkan {

// Each tier adds to the one before.
enum class Tier : uint8_t {
  portable,  // float arithmetic and subgroup shuffles
  integer,   // packed integer dot products for quantized weights
  matrix,    // KHR cooperative matrices for prompts
};

std::string_view name_of(Tier tier);

// Choices that a benchmark may sweep. Those marked "sum" change the last bits of results.
struct Tuning {
  int most_segments = 32;       // sum: runs that a decode product's columns are cut into
  int most_bundles = 8;         // sum: groups of runs
  int wanted_subgroups = 4096;  // sum: 32-thread groups that a decode product aims for
  int decode_tokens = 8;        // rows that share one reading of the weights
  int shared_rows = 4;          // of the matrix at most, that share one reading of such rows
  int wanted_groups = 128;      // below so many workgroups, a decode product cuts its tiles into parts
  int matrix_rows = 16;         // from this many, integer products move to the matrix units
  int matrix_groups = 256;      // below so many, each workgroup there takes only one bundle
  int bytes_in_flight = 128;    // of weights, for each thread of a decode product
  int tile_tokens = 128;        // of a prefill product's workgroup
  int tile_weights = 128;
  int subgroup_tokens = 64;
  int full_tile_share = 256;  // mean rows for each expert, from which experts get those tiles too
  int tile_depth = 1;         // blocks of 32 columns

  int attention_subgroups = 8;
  int attention_keys = 64;    // sum
  int attention_slice = 256;  // dimensions of a head that prefill takes at once
  int split_heads = 8;        // query heads that share one reading of the keys, in decode attention
  int appending_rows = 8;     // in a pass, up to which it also writes the new keys
  int split_groups = 512;     // its workgroups for each row

  int chunked_key_size = 128;  // sum: delta layers with keys up to this size read prompts in chunks
  int prefill_rows = 4096;     // that a step is asked to have
};

struct Settings {
  Tier highest_tier = Tier::matrix;
  int64_t max_allocation_bytes = int64_t{1} << 30;  // the driver's own limit applies too
  double submission_seconds = 0.25;                 // drivers reset a GPU after as little as 2 s
  bool validate = false;                            // run the validation layer, synchronization included
  bool statistics = false;  // log what the driver says of each kernel: registers, spills
  Tuning tuning;
};

// Those that differ from the defaults, as SCORIA_VULKAN would list them.
std::string changed_tuning(const Tuning& tuning);

// The defaults, changed by SCORIA_VULKAN, a list such as "tier=portable,validate=1,tile_tokens=64".
Settings settings_from_environment();

}  // namespace scoria::vulkan
