// Chooses each kernel's workgroup shape from the tensor's shape and the device, never by trial.
#pragma once

#include "backend/vulkan/instance.h"
#include "graph/graph.h"

namespace scoria::vulkan {

// As in result.glsl.
enum class Operand : uint8_t { none, int8, floats };

Operand decode_operand(const Matrix& matrix, const Abilities& abilities);
int64_t operand_row_bytes(Operand operand, int64_t columns);
bool has_integer_codes(const WeightFormat& format);

// As in decode_product.glsl.
enum class Pairing : uint8_t { single, next_tile, gated };

struct DecodeProduct {
  int segments;  // this and the next decide the sum, so they do not depend on the rows
  int bundle;
  int threads;
  int tokens;
  int batch;  // blocks loaded at once
  Pairing pairing;
  bool on_matrix_units;
};

DecodeProduct schedule_decode_product(const graph::Linear& op, int rows, const Abilities& abilities,
                                      const Tuning& tuning);

struct PrefillProduct {
  int threads;
  int tile_tokens;
  int tile_weights;
  int depth;
};

PrefillProduct schedule_prefill_product(const graph::Linear& op, int rows, const Abilities& abilities,
                                        const Tuning& tuning);

inline constexpr int kDecodeAttentionThreads = 256;

struct DecodeAttention {
  int heads;
  int parts;  // of the threads, each with a head's worth: they share out the values, and later the splits
};

// `group` is the number of query heads for each KV head.
DecodeAttention schedule_decode_attention(int head_size, int group, const Abilities& abilities,
                                          const Tuning& tuning);

struct PrefillAttention {
  int subgroups;  // the same for every layer, since it sets the rows of a tile
  int keys;
};

PrefillAttention schedule_prefill_attention(int head_size, const Abilities& abilities, const Tuning& tuning);

}  // namespace scoria::vulkan
