// What the rest of the back end sees of an instruction set: tables of single-threaded functions.
// docs/cpu.md states the arithmetic of each.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backend/cpu/packed_matrix.h"
#include "backend/kv_format.h"
#include "backend/segment_rows.h"

namespace scoria::cpu {

static_assert(kPageTokens == kLanes && kKvGroupSize == kLanes && kBlockColumns == kLanes &&
              graph::kColumnAlignment % kLanes == 0);

// Room for a run of weights, keys or values that is unpacked once for many rows. Half of an L1 cache.
inline constexpr int kExpansionBytes = 18 * 1024;

// Rows that enter a product are stored as records of one block each, in the order [tile][block][row of the
// tile], so that a kernel reads its rows through one pointer.
struct Tiling {
  int tile_rows;
  int record_bytes;

  int64_t block_bytes() const { return int64_t{tile_rows} * record_bytes; }
  // Rows as long as a vocabulary would put the same columns of every tile into the same sets of the cache.
  int64_t tile_bytes(int blocks) const { return block_bytes() * (blocks < 4096 ? blocks : blocks + 5); }
  int64_t bytes(int rows, int blocks) const { return ceil_div(rows, tile_rows) * tile_bytes(blocks); }
  // Of the row's first record.
  int64_t offset(int row, int blocks) const {
    return row / tile_rows * tile_bytes(blocks) + row % tile_rows * record_bytes;
  }
};

// Some panels of a matrix times some rows.
struct Product {
  const PackedMatrix& weight;
  int64_t first_panel;
  int panels;
  const std::byte* inputs;  // tiled, from the first row of a tile on
  int rows;
  float* sums;           // [panel][row][kLanes]
  std::byte* expansion;  // scratch
};

// For one weight format.
struct ProductKernels {
  Tiling tiling;
  // Up to this many rows, each tile decodes the weights for itself as they stream past. More share an
  // expansion.
  int streamed_rows;
  // Writes a row's records, starting at `out`. Reads whole blocks of `row`.
  void (*prepare)(const float* row, const PackedMatrix& weight, std::byte* out);
  void (*multiply)(const Product& product);
};

// out = activation(gate + gate_bias) * (sums + bias) + residual, on kLanes columns of each row. Null parts
// are left out.
struct Epilogue {
  const float* sums;  // [row][kLanes]
  const float* bias;
  const float* gate;  // like the sums
  const float* gate_bias;
  graph::Activation activation;
  const float* residual;
  int64_t residual_stride;
  float* out;
  int64_t out_stride;
  int rows;
};

struct RowKernels {
  void (*finish)(const Epilogue& epilogue);
  void (*scale)(const float* in, float factor, int count, float* out);
  void (*normalize)(const float* in, const float* weight, int count, float epsilon, float* out);
  void (*rotate)(float* head, const float* cosines, const float* sines, int pairs);
  // These seven run on to a multiple of kLanes, and may work in place.
  void (*layer_norm)(const float* in, const float* weight, const float* bias, int count, float epsilon,
                     float* out);
  void (*add)(const float* left, const float* right, float scale, int count, float* out);
  // With `broadcast`, the first gate serves all columns.
  void (*gate)(const float* gates, bool broadcast, graph::Activation activation, const float* in, int count,
               float* out);
  void (*activate)(const float* in, graph::Activation activation, int count, float* out);
  void (*clamp)(const float* in, float low, float high, int count, float* out);
  void (*soft_cap)(const float* in, float cap, int count, float* out);
  void (*weighted_sum)(std::span<const float* const> terms, const float* weights, int count, float* out);
  // Reads memory as products do, with no work. `bytes` is a multiple of 4,096.
  uint32_t (*read_memory)(const std::byte* memory, int64_t bytes);
};

// Keys that share a softmax maximum. Splits start at multiples of this position.
inline constexpr int kSplitKeys = 256;

// One KV head in a page: its keys as [dimension][token], then its values as
// [block of dimensions][token][dimension of the block]. Both are panels, of f16 or of codes.
struct HeadShape {
  int size;  // rounded up to whole blocks
  KvFormat format;

  int key_block_bytes() const { return kPageTokens * kv_group_bytes(format.key_bits); }
  int value_block_bytes() const { return kPageTokens * kv_group_bytes(format.value_bits); }
  int64_t key_bytes() const { return int64_t{size} / kBlockColumns * key_block_bytes(); }
  int64_t bytes() const { return key_bytes() + int64_t{size} / kBlockColumns * value_block_bytes(); }
};

// One KV head of one sequence.
struct HeadPages : HeadShape {
  std::byte* first;  // in page 0
  int64_t page_bytes;
  const int32_t* pages;

  std::byte* keys(int page) const { return first + pages[page] * page_bytes; }
  std::byte* values(int page) const { return keys(page) + key_bytes(); }
};

// A query's attention over some keys is `size` weighted sums of values, then the largest score, then the sum
// of the weights, then padding.
constexpr int partial_floats(int size) {
  return size + 16;
}

// Queries against the keys of one split. Query i is at position first_position + i / group.
struct SplitAttention {
  HeadPages head;
  int begin;  // the first key to read: the split's, or a later page's that holds the start of a window
  VisibleKeys visible;
  const std::byte* queries;  // tiled floats, scaled so that scores are in powers of two
  int rows;
  int group;
  int first_position;
  float* partials;       // one for each query; meaningless for those that see none of these keys
  std::byte* scores;     // scratch for tiled rows of kSplitKeys floats
  std::byte* expansion;  // scratch
};

struct AttentionKernels {
  Tiling tiling;
  // `key` and `value` have head.size floats, which are mixed already if the format is quantized.
  void (*store)(const float* key, const float* value, const HeadPages& head, int position);
  void (*attend)(const SplitAttention& split);
  // Makes `total` cover the keys of `partial` too.
  void (*merge)(const float* partial, int size, float* total);
};

// What one token brings to one value head of the gated delta rule.
struct DeltaToken {
  const float* query;
  const float* key;
  const float* values;
  float* out;
  // The query and the key are as they came, and count as multiplied by these.
  float query_factor;
  float key_factor;
  float kept;  // of the state
  float strength;
};

struct RecurrentKernels {
  // out[c] = sum of weights[tap * stride + c] * taps[tap][c]. Weights and output run on to a multiple of
  // kLanes.
  void (*convolve)(std::span<const float* const> taps, const float* weights, int stride, bool silu, int count,
                   float* out);
  float (*sum_of_squares)(const float* in, int count);
  // `state` is [block of kLanes values][key dimension][value of the block].
  void (*delta_rule)(std::span<const DeltaToken> tokens, int key_size, int value_size, float* state);
};

// Logits that get the weights exp((logit - largest) / temperature).
struct Softmax {
  std::span<const float> logits;
  float largest;
  float temperature;
};

struct SamplingKernels {
  // NaN if any logit is not finite.
  float (*largest)(std::span<const float> logits);
  // Copies the logits, with minus infinity for those that the mask rules out, and returns the largest.
  float (*restrict_to)(std::span<const float> logits, const uint32_t* mask, float* out);
  // The first index from `begin` on whose logit is `floor` or more, or the number of logits.
  int (*find)(std::span<const float> logits, int begin, float floor);
  // These two consider only the logits that are `floor` or more.
  double (*mass)(const Softmax& softmax, float floor);
  int32_t (*draw)(const Softmax& softmax, float floor, uint64_t noise_key);
  // These two write on to a multiple of kLanes.
  void (*softmax)(std::span<const float> logits, float temperature, float* out);
  // In nats. Also writes the natural logarithms, with minus infinity for zero.
  double (*entropy)(std::span<const float> probabilities, float* logarithms);
};

struct Kernels {
  std::string name;
  ProductKernels (*float_product)(const WeightFormat& format);
  ProductKernels (*integer_product)(const WeightFormat& format);
  RowKernels rows;
  AttentionKernels attention;
  RecurrentKernels recurrent;
  SamplingKernels sampling;
  std::optional<ProductKernels> fixed_point_product{};

  bool uses_fixed_point(const WeightFormat& format) const {
    return fixed_point_product && format == WeightFormat::plain(FloatType::bf16);
  }

  ProductKernels product(const WeightFormat& format) const {
    if (uses_fixed_point(format)) return *fixed_point_product;
    return has_integer_codes(format) ? integer_product(format) : float_product(format);
  }
};

// Those that were compiled and that this processor runs, fastest first. Those in fixed point come last: they
// are less exact, so they serve only when asked for.
std::vector<Kernels> supported_kernels();

}  // namespace scoria::cpu
