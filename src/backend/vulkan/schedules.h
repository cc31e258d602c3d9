// Chooses each kernel's workgroup shape from the tensor's shape and the device, never by trial.
#pragma once

#include "backend/vulkan/instance.h"
#include "graph/graph.h"

namespace scoria::vulkan {

inline constexpr int kMostGroups = 65535;  // workgroups along one axis

// As in result.glsl.
enum class Operand : uint8_t { none, int8, floats };

Operand decode_operand(const Matrix& matrix, const Abilities& abilities);
int64_t operand_row_bytes(Operand operand, int64_t columns);
bool has_integer_codes(const WeightFormat& format);

// As in decode_product.glsl.
enum class Pairing : uint8_t { single, next_tile, gated };

// What decides a product's schedule.
struct ProductShape {
  const Matrix& matrix;
  bool gated;
  // For a stack of experts: how many there are, and how many of them a token uses.
  int experts = 1;
  int chosen = 0;
  bool needs_whole_tiles = true;  // in a workgroup, as it does to quantize its result
};

struct DecodeProduct {
  int segments;  // this and the next decide the sum, so they do not depend on the rows
  int bundle;
  int threads;
  int tokens;
  int thread_rows = 1;   // of each tile
  int tile_parts = 1;    // workgroups that share a tile
  int column_parts = 1;  // on the matrix units: workgroups that take a bundle each
  int batch;             // blocks loaded at once
  bool fenced;           // whether a barrier follows those loads
  Pairing pairing;
  bool on_matrix_units;
};

DecodeProduct schedule_decode_product(const ProductShape& shape, int rows, const Abilities& abilities,
                                      const Tuning& tuning);

// Workgroups for so many tiles, before they are cut into parts.
int64_t tile_groups(const DecodeProduct& product, int64_t tiles);
// Scratch memory for so many rows and tiles, as in decode_totals.glsl.
int64_t bundle_totals_bytes(const DecodeProduct& product, int rows, int64_t tiles);

struct PrefillProduct {
  int threads;
  int tile_tokens;
  int tile_weights;
  int depth;
  int spans;
};

// A prefill product with very many columns takes them in spans of this many blocks, and adds their sums in
// order.
inline constexpr int kSpanBlocks = 512;
int prefill_spans(const Matrix& matrix, bool gated);

PrefillProduct schedule_prefill_product(const ProductShape& shape, int rows, const Abilities& abilities,
                                        const Tuning& tuning);

// Slots that group_routes.comp may need for so many pairs of a row and an expert.
int64_t most_slots(int64_t pairs, int experts, const Abilities& abilities);

struct DecodeAttention {
  int threads;
  int heads;
  int unrolled_heads;
  int parts;  // of the threads, each with a head's worth: they share out the values, and later the splits
};

// `group` is the number of query heads for each KV head.
DecodeAttention schedule_decode_attention(const graph::KvState& state, int group, const Abilities& abilities,
                                          const Tuning& tuning);

inline constexpr int kUncutTileRows = 32;  // an octet each

// The same for every layer, since it sets the rows of a tile.
int prefill_attention_subgroups(const Abilities& abilities, const Tuning& tuning);

struct PrefillAttention {
  int keys;
  int slice;  // of a head
};

PrefillAttention schedule_prefill_attention(int head_size, const Abilities& abilities, const Tuning& tuning);

// Whether prompts use the chunked form of the gated delta rule.
bool runs_in_chunks(const graph::DeltaHeads& heads, const Abilities& abilities, const Tuning& tuning);
int64_t prepared_chunk_bytes(const graph::DeltaHeads& heads);  // as in delta_chunk.glsl

}  // namespace scoria::vulkan
