// What each kernel is launched with, and the shapes that the host must know to launch it.
#pragma once

#include "backend/cuda/kernels/packing.h"
#include "backend/cuda/kernels/pass.h"

namespace scoria::cuda {

inline constexpr int kThreads = 256;  // of a block, unless its kernel says otherwise
inline constexpr int kWideThreads = 1024;
inline constexpr int kCopiers = 4 * kWarp;  // further threads of a block that uses warpgroups (ring.cuh)

using Nanoseconds = unsigned long long;  // on the device's clock

// A temporary. Rows start on 128-byte boundaries, and their padding holds anything.
struct Rows {
  float* data;  // null if there is none
  int stride;

  constexpr float* operator[](int row) const { return data + static_cast<int64_t>(row) * stride; }
};

enum class Activation : uint8_t { silu, gelu, sigmoid, identity, clamped_swiglu, exact_gelu };

struct Norm {
  const float* weight;  // null if there is none
  float epsilon;
};

// transfer.cu

struct FetchArguments {
  Pass source;
  Pass destination;
  PassCounts counts;
};

// Fills `destination` from its first strip on, a block of threads to each.
struct PackArguments {
  StoredRows source;
  StoredRows gate;  // its values are null if there is none
  int rows;
  PackedMatrix destination;
};

struct ReadMemoryArguments {
  const std::byte* memory;
  int64_t bytes;
  uint32_t* sink;
};

// rows.cu

struct EmbedArguments {
  Pass pass;
  const int32_t* last_sampled;
  StoredRows table;     // its values are null if the table is packed, or if all rows are inputs
  PackedMatrix packed;  // its blocks are null unless the table is packed
  Rows output;
  int width;
  float scale;
  bool takes_inputs;
};

enum class Function : uint8_t { add, gate, gate_by_first_column, activate, clamp, soft_cap };

struct ElementwiseArguments {
  const int* row_count;
  Rows left;  // the gate, or the only input
  Rows right;
  Rows output;
  int width;
  Function function;
  Activation activation;
  float first;  // the scale, the cap or the lower bound
  float second;
};

struct NormalizeArguments {
  const int* row_count;
  Rows input;
  Rows gate;
  Rows residual;
  Rows output;
  Norm norm;
  const float* bias;  // makes it a layer norm
  int width;
  int span;
  Activation activation;
  float scale;
};

// For select_outputs, which has an output, and for export_features.
struct CopyArguments {
  Pass pass;
  Rows input;
  Rows output;
  int width;
  int feature_column;
  int feature_width;
};

struct Turn {
  float cosine;
  float sine;
};

struct Turns {
  Turn* table;  // [row][pairs]
  int pairs;    // 0 without a rotation
};

struct TurnsArguments {
  Pass pass;
  const float* frequencies;
  const uint8_t* axes;  // may be null
  Turns turns;
};

// For softmax and draw.
struct DistributionArguments {
  Pass pass;
  Rows input;
  Rows output;
  int width;  // of the input
};

// Products. Their right operand is f16, scaled by a power of two, with zeros to the end of its last block.

struct OperandSource {
  Rows input;
  Norm norm;
  int columns;
};

// output = activation(gate) * (product + bias) + residual
struct ProductResult {
  Rows output;
  Rows residual;
  const float* biases;  // may be null; for each packed row, like PackedMatrix::row_scales
  int width;
  bool is_gated;
  Activation activation;
};

// decode_product.cu. The warps of a block each sum a segment of the columns, which the matrix's width fixes.

inline constexpr int kSegments = kThreads / kWarp;
inline constexpr int kMostSharedColumns = 16384;  // of an operand that a product makes for itself

struct SegmentSummary {
  float scale;
  float squares;
};

struct DecodeShape {
  const char* name;
  int tokens;
  int strips;      // that share each load of the operand
  int warp_bytes;  // of its ring, roughly
  int blocks;      // that the registers of a multiprocessor hold

  // Blocks of weights that each warp has in flight.
  constexpr int depth(const Packing& packing) const {
    const int fitting = warp_bytes / packing.most_block_bytes();
    return fitting < 3 ? 3 : fitting > 16 ? 16 : fitting;
  }
  constexpr int ring_bytes(const Packing& packing) const {
    return kSegments * depth(packing) * packing.most_block_bytes();
  }
};

// This one runs a single block on each multiprocessor, and leaves room for one of the next kernel.
inline constexpr DecodeShape kDeepOneToken{"deep", 1, 1, 9216, 2};
inline constexpr DecodeShape kOneToken{"1", 1, 1, 3840, 4};
inline constexpr DecodeShape kFewTokens{"8", 8, 2, 5120, 2};
inline constexpr DecodeShape kManyTokens{"32", 32, 4, 7680, 1};
inline constexpr int kOneTokenStaticBytes = 8256;  // of shared memory

// Also for decode_operand, which fills `operand` and `summaries`.
struct DecodeProductArguments {
  const int* row_count;
  PackedMatrix matrix;
  OperandSource source;
  uint16_t* operand;          // [row][columns]; a product for one token has no use for these two
  SegmentSummary* summaries;  // [row][kSegments]
  ProductResult result;
  // For experts, with one token: result row p is for pair p, which is choice p % chosen of row p / chosen.
  Rows routes;
  int chosen;
  int pairs_per_source_row;
  int prefetch_bytes;   // that a block asks into L2 before its input is ready
  bool has_old_routes;  // which the kernel before it has read
  bool runs_beside;     // the kernel before it, of which it needs nothing; only for one token
  // For warpgroup_batch.cu: the blocks that share a tile, and where their sums wait if there are several.
  // Other products have no parts.
  int parts;
  float* segment_sums;
  int tile_strips;  // a multiple of four
};

// Products by tiles: for prompt rows, and on Hopper for many generated ones

inline constexpr int kTileStrips = 16;
inline constexpr int kTileTokens = 128;
inline constexpr int kBatchTokens = 64;
inline constexpr int kMostDividedTiles = 64;           // more are enough to fill a device
inline constexpr int kWaitingStride = kStripRows + 4;  // floats for a token's sums; against bank conflicts

struct TileShape {
  int tokens;
  bool uses_warpgroups;

  // With few tokens products are short, and it takes more warps to keep them coming.
  constexpr int warp_strips() const { return tokens == kBatchTokens ? 1 : 2; }
  constexpr int multipliers() const { return kTileStrips / warp_strips() * kWarp; }
  constexpr int threads() const { return multipliers() + (uses_warpgroups ? kCopiers : 0); }
  constexpr int stage_bytes(const Packing& packing) const {
    return tokens * kBlockColumns * 2 + kTileStrips * packing.most_block_bytes();
  }
  // Some devices without warpgroups have only 99 KiB.
  constexpr int stages(const Packing& packing) const {
    const int fitting = (uses_warpgroups ? 200 : 97) * 1024 / stage_bytes(packing);
    return fitting > 8 ? 8 : fitting;
  }
  // The stages' memory holds the sums at the end.
  constexpr int shared_bytes(const Packing& packing) const {
    const int staged = stages(packing) * stage_bytes(packing);
    const int sums = multipliers() / kWarp * tokens * kWaitingStride * 4;
    return staged > sums ? staged : sums;
  }
};

// Up to kTileTokens pairs of a row and one expert.
struct ExpertTile {
  int expert;
  int first_slot;
  int pairs;
};

struct ExpertGroups {
  int* tile_count;
  ExpertTile* tiles;
  int* slot_pairs;  // the pairs, sorted by expert
};

// Also for prefill_operand, which fills `operand` and `token_scales`.
struct PrefillProductArguments {
  const int* row_count;
  PackedMatrix matrix;
  OperandSource source;
  uint16_t* operand;  // [source row][columns]
  float* token_scales;
  ProductResult result;
  ExpertGroups groups;  // null for a plain product
  int chosen;           // 1 for a plain product, like the next
  int pairs_per_source_row;
};

// experts.cu

inline constexpr int kMostExperts = 1024;

struct RouteArguments {
  const int* row_count;
  Rows scores;
  Rows output;
  const float* choice_biases;
  const float* expert_factors;
  int experts;
  int chosen;
  bool is_softmax;
  bool normalizes;
  float epsilon;
};

struct GroupRoutesArguments {
  const int* row_count;
  Rows routes;
  ExpertGroups groups;
  int experts;
  int chosen;
};

struct MixExpertsArguments {
  const int* row_count;
  Rows routes;
  Rows parts;  // by pair
  Rows residual;
  Rows output;
  int width;
  int chosen;
};

// Attention

inline constexpr int kChunk = 32;  // a head is stored and multiplied in chunks of this many numbers
inline constexpr int kMostHeadSize = 512;
inline constexpr int kDecodeHeads = 16;  // query heads that a block of decode attention takes
inline constexpr int kDecodeAttentionThreads = kSplitPages * kWarp;
inline constexpr int kPartialTail =
    4;  // floats after a split's sums: its largest score, and its total weight

enum class Side : uint8_t { keys, values };

constexpr int code_bits(int kv_bits, Side side) {
  return kv_bits == 4 && side == Side::keys ? 5 : kv_bits;
}

// One chunk of one head, for all the tokens of a page.
constexpr int sheet_bytes(int bits) {
  return kPageKeys * (kChunk * bits / 8 + (bits == 16 ? 0 : 2));
}

constexpr int sheet_pair_bytes(int kv_bits) {
  return sheet_bytes(code_bits(kv_bits, Side::keys)) + sheet_bytes(code_bits(kv_bits, Side::values));
}

struct PrefillAttentionShape {
  int slice;      // of the values' columns, for each block
  int head_size;  // or 0 for any multiple of the slice
  int strips;     // of rows, for each warp
  int keys;       // at a time

  constexpr int threads() const { return kTileRows / (16 * strips) * kWarp; }
  constexpr int shared_bytes(int size) const { return keys * (size + slice) * 2; }
};

// The first that suits a head is used, and the last suits all.
constexpr PrefillAttentionShape prefill_attention_shape(int index) {
  constexpr PrefillAttentionShape kShapes[] = {
      {64, 64, 2, 64}, {96, 96, 2, 64}, {128, 128, 2, 64}, {256, 0, 1, 32}, {32, 0, 2, 32}};
  return kShapes[index];
}

struct WarpgroupAttentionShape {
  static constexpr int kStages = 2;  // of keys, and as many of values

  int head_size;

  constexpr bool has_kernel() const { return head_size == 64 || head_size == 128 || head_size == 256; }
  constexpr int keys() const { return head_size <= 128 ? 128 : 64; }  // at a time
  constexpr int shared_bytes() const { return (kTileRows + 2 * kStages * keys()) * head_size * 2; }
};

struct AttentionArguments {
  Pass pass;
  Rows query;
  Rows key;  // null if the state is only read
  Rows value;
  Rows output;
  Norm query_norm;
  Norm key_norm;
  Norm value_norm;
  Turns turns;
  const float* sinks;
  uint16_t* prepared_queries;  // for prefill: [row][query width]
  float* partials;             // for decoding: [split][query head][head size + kPartialTail]
  int64_t page_offset;         // of this state, which is [KV head][keys, then values][chunk] sheets
  int kind;
  int window;
  int head_size;
  int query_heads;
  int kv_heads;
  int kv_bits;
  float scale;         // of the scores, times log2(e)
  bool appends;        // decode attention stores its one row's key and value itself
  bool swaps_queries;  // the two numbers of each prepared pair
};

// recurrent.cu and delta_chunks.cu

inline constexpr int kMostTaps = 8;
inline constexpr int kConvolvedRows = 16;  // of a prompt, for each thread
inline constexpr int kDeltaThreads = 128;
inline constexpr int kDeltaRows = 16;  // of a head's state: for a block of recurrent.cu, or else a warp
inline constexpr int kCarriedRows = kDeltaThreads / kWarp * kDeltaRows;
inline constexpr int kDeltaChunk = kPageKeys;  // tokens
inline constexpr int kDeltaStages = 2;

// There are kernels for these two sizes.
constexpr int padded_key_size(int key_size) {
  return key_size <= 128 ? 128 : 256;
}

enum HeadSide : uint8_t { kQuery, kKey };

// A token's query and key in f16, with unit length.
template <int kKeySize>
struct alignas(16) UnitHeads {
  uint16_t of[2][kKeySize];
};

// Eight in a row start in different banks, as do eight ChunkTerms.
template <int kKeySize>
struct PaddedHeads : UnitHeads<kKeySize> {
  std::byte padding[16];
};

// A token's row of its chunk's matrices in f16, for one value head.
struct alignas(16) ChunkTerms {
  uint16_t read[kDeltaChunk];
  uint16_t write[kDeltaChunk];
  float share;
};

template <int kKeySize>
struct StagedChunk {
  PaddedHeads<kKeySize> heads[kDeltaChunk];
  ChunkTerms terms[kDeltaChunk];
};

struct ConvolutionArguments {
  Pass pass;
  Rows input;
  Rows output;
  const float* weights;  // [width][taps]
  int64_t state_offset;  // in floats; the state is [taps - 1][width]
  int width;
  int taps;
  int thread_rows;  // 1 or kConvolvedRows
  bool silu;
};

struct DeltaArguments {
  Pass pass;
  Rows input;
  Rows decay;
  Rows strength;
  Rows output;
  const float* decay_rates;
  const float* decay_biases;
  void* unit_heads;      // for prompt rows, like the next: [row][key head]
  ChunkTerms* terms;     // [row][value head]
  int64_t state_offset;  // in floats; the state is [value head][value][key]
  int key_heads;
  int value_heads;
  int key_size;
  int value_size;
  float epsilon;
};

// sampling.cu

inline constexpr int kSampleChunk = 4 * kThreads;
inline constexpr int kMostSampleChunks = 511;  // so that a histogram's counters cannot overflow

struct ChunkSummary {
  float largest;
  float score;  // the best draw, relative to `largest`
  int token;    // of that draw, or else of `largest`
  int is_finite;
};

struct SampleArguments {
  Pass pass;
  int32_t* last_sampled;
  Rows logits;
  ChunkSummary* summaries;  // [output][chunk]
  int vocabulary;
};

}  // namespace scoria::cuda
