#include "backend/vulkan/schedules.h"

#include <algorithm>
#include <bit>
#include <optional>

#include "backend/kv_format.h"
#include "backend/vulkan/packing.h"
#include "backend/vulkan/pass_data.h"
#include "base/error.h"
#include "base/integers.h"

namespace scoria::vulkan {
namespace {

int block_count(const Matrix& matrix) {
  return ceil_div<int>(matrix.columns, kBlockColumns);
}

// Of linear_decode_matrix.comp.
constexpr int kMatrixStepBlocks = 4;
constexpr int kTotalsBytes = 272;  // of a token

int largest_divisor(int number, int at_most) {
  int divisor = std::clamp(at_most, 1, number);
  while (number % divisor != 0) --divisor;
  return divisor;
}

// The sum of a decode product. A short matrix needs many segments to fill the device; a tall one gains from
// long runs.
DecodeProduct cut_into_runs(const Matrix& matrix, int64_t token_tiles, const Abilities& abilities,
                            const Tuning& tuning) {
  const auto wanted = std::min<int64_t>({tuning.wanted_subgroups / token_tiles, tuning.most_segments,
                                         abilities.most_threads / kTileRows, block_count(matrix)});
  const int segments = std::max<int>(std::bit_floor<unsigned>(wanted), 4);
  return {.segments = segments, .bundle = std::max(segments / tuning.most_bundles, 1)};
}

// Nothing, unless each subgroup gets a fragment.
std::optional<DecodeProduct> on_matrix_units(DecodeProduct product, const ProductShape& shape, int rows,
                                             const Abilities& abilities, const Tuning& tuning) {
  const Matrix& matrix = shape.matrix;
  if (shape.chosen > 0 || rows < tuning.matrix_rows || abilities.byte_depth == 0 ||
      decode_operand(matrix, abilities) != Operand::int8) {
    return std::nullopt;
  }
  product.on_matrix_units = true;
  product.tokens = std::min(rows, 64);
  product.threads = product.tokens == 64 ? 256 : 128;
  product.batch = kMatrixStepBlocks * 2 * kTileRows / product.threads;
  product.pairing = shape.gated ? Pairing::gated : Pairing::next_tile;
  const int subgroups = product.threads / abilities.subgroup;
  if (subgroups * abilities.fragment * abilities.fragment > 2 * kTileRows * product.tokens)
    return std::nullopt;
  const bool is_one_piece = tile_count(matrix) * tile_bytes(matrix) <= abilities.max_allocation_bytes;
  if (product.bundle > 1 && is_one_piece &&
      tile_groups(product, tile_count(matrix)) * (rows / product.tokens) < tuning.matrix_groups) {
    product.column_parts = product.segments / product.bundle;
  }
  return product;
}

}  // namespace

bool has_integer_codes(const WeightFormat& format) {
  return format.encoding == Encoding::affine || format.encoding == Encoding::mxfp4;
}

Operand decode_operand(const Matrix& matrix, const Abilities& abilities) {
  return abilities.tier >= Tier::integer && has_integer_codes(matrix.format) ? Operand::int8
                                                                             : Operand::floats;
}

int64_t operand_row_bytes(Operand operand, int64_t columns) {
  return ceil_div(columns, kBlockColumns) * (operand == Operand::int8 ? 48 : 144);
}

DecodeProduct schedule_decode_product(const ProductShape& shape, int rows, const Abilities& abilities,
                                      const Tuning& tuning) {
  const Matrix& matrix = shape.matrix;
  const int64_t token_tiles = tile_count(matrix) / shape.experts * std::max(shape.chosen, 1);
  DecodeProduct product = cut_into_runs(matrix, token_tiles, abilities, tuning);
  if (const auto wide = on_matrix_units(product, shape, rows, abilities, tuning)) return *wide;

  product.tokens = shape.chosen > 0 ? 1 : std::min(rows, tuning.decode_tokens);
  // With many tokens the operand's loads are the limit, and two tiles share them.
  const bool crowded = rows > std::min(rows, tuning.decode_tokens);
  product.pairing = shape.gated ? Pairing::gated : crowded ? Pairing::next_tile : Pairing::single;
  const int tiles = product.pairing == Pairing::single ? 1 : 2;
  const auto fits = [&](int crews) {
    return product.tokens * (crews * tiles * kTileRows + product.segments) * 4 <= abilities.shared_bytes &&
           product.tokens * tiles * 8 <= crews * kTileRows;
  };
  const int crews = !crowded && fits(product.segments) ? product.segments : product.segments / product.bundle;
  while (!fits(crews)) product.tokens /= 2;
  // A crew has a thread for each token's norm, and the workgroup an octet for each token's tile.
  const int fewest_threads =
      std::max({crews * std::max(product.tokens, 8), product.tokens * tiles * 8, abilities.subgroup});
  const bool is_plain = matrix.format.encoding == Encoding::plain;
  const int shared_rows =
      std::min({tuning.shared_rows, crowded && is_plain ? 4 : product.tokens / 4, 64 / matrix.format.bits});
  product.thread_rows = std::max<int>(
      std::bit_floor<unsigned>(std::min(shared_rows / tiles, crews * kTileRows / fewest_threads)), 1);
  product.threads = crews * kTileRows / product.thread_rows;
  while (!shape.needs_whole_tiles && !crowded && token_tiles * product.tile_parts < tuning.wanted_groups &&
         product.threads >= 2 * fewest_threads) {
    product.tile_parts *= 2;
    product.threads /= 2;
  }
  const int block_bytes = tiles * matrix.format.bits * 4;
  // The largest workgroups leave each thread few registers. Those of a gated product for experts all
  // run at once only if they take few.
  int bytes_in_flight =
      product.threads > 512 ? std::min(tuning.bytes_in_flight, 128) : tuning.bytes_in_flight;
  if (shape.gated && shape.chosen > 0) bytes_in_flight /= 2;
  product.batch =
      largest_divisor(ceil_div(block_count(matrix), product.segments),
                      std::min(bytes_in_flight / block_bytes / std::max(product.tokens / 2, 1), 4 / tiles));
  // With several tokens, it pays only if other workgroups run while one waits.
  product.fenced = product.tokens == 1 || (!crowded && product.segments <= 8);
  return product;
}

int64_t tile_groups(const DecodeProduct& product, int64_t tiles) {
  return ceil_div(tiles, product.pairing == Pairing::next_tile ? 2 : 1);
}

int64_t bundle_totals_bytes(const DecodeProduct& product, int rows, int64_t tiles) {
  if (product.column_parts == 1) return 0;
  return tile_groups(product, tiles) * product.column_parts * rows * kTotalsBytes;
}

int prefill_spans(const Matrix& matrix, bool gated) {
  return gated || block_count(matrix) <= 4 * kSpanBlocks ? 1 : ceil_div(block_count(matrix), kSpanBlocks);
}

PrefillProduct schedule_prefill_product(const ProductShape& shape, int rows, const Abilities& abilities,
                                        const Tuning& tuning) {
  PrefillProduct product{.tile_tokens = tuning.tile_tokens,
                         .tile_weights = tuning.tile_weights,
                         .depth = block_count(shape.matrix) % tuning.tile_depth == 0 ? tuning.tile_depth : 1,
                         .spans = shape.chosen > 0 ? 1 : prefill_spans(shape.matrix, shape.gated)};
  // A subgroup keeps at most four fragments' worth of tokens in registers.
  int subgroup_tokens = std::min(tuning.subgroup_tokens, 4 * abilities.fragment);
  if (shape.chosen > 0) {
    if (rows * shape.chosen <
        shape.experts * tuning.full_tile_share) {  // an expert's last tile is half empty
      product.tile_tokens = 64;
      subgroup_tokens = 32;
    }
  } else if (rows < tuning.tile_tokens || rows * product.spans <= 2 * tuning.tile_tokens) {
    // Few rows: small tiles, so that there are enough of them.
    product.tile_tokens = 64;
    product.tile_weights = 64;
    subgroup_tokens = 16;
  }
  product.threads = product.tile_tokens / subgroup_tokens * product.tile_weights / 64 * abilities.subgroup;
  const auto shared_bytes = [&] {
    return (product.tile_tokens + product.tile_weights) * (product.depth * 4 + 1) * 16;
  };

  if (shared_bytes() > abilities.shared_bytes) product.depth = 1;
  if (shared_bytes() > abilities.shared_bytes || product.threads < 32 ||
      product.threads > std::min(abilities.most_threads, 4 * product.tile_tokens)) {
    fail(ErrorKind::unsupported,
         "a prefill tile of {} tokens, {} rows and {} threads does not suit this device", product.tile_tokens,
         product.tile_weights, product.threads);
  }
  return product;
}

int64_t most_slots(int64_t pairs, int experts, const Abilities& abilities) {
  return pairs + std::min<int64_t>(pairs, experts) * (abilities.fragment - 1);
}

DecodeAttention schedule_decode_attention(const graph::KvState& state, int group, const Abilities& abilities,
                                          const Tuning& tuning) {
  const int threads = state.head_size > 256 && abilities.most_threads >= 512 ? 512 : 256;
  const int quads = state.head_size / 4;
  const int parts = std::min<int>(std::bit_floor<unsigned>(threads / quads), kSplitKeys / 4);
  const int stored_parts = abilities.subgroup % (2 * quads) == 0 ? parts / 2 : parts;
  const int head_bytes = quads * 16 + std::max(stored_parts * quads * 16, threads * 4) + kSplitKeys * 4 + 20;
  const int scale_bytes =
      KvFormat::of(state).is_quantized() ? state.head_size / kKvGroupSize * (kSplitKeys + 4) * 4 : 4;
  const int shared_bytes = std::max(abilities.shared_bytes / 2, 24 * 1024);  // for two workgroups
  const int heads =
      largest_divisor(group, std::min(tuning.split_heads, (shared_bytes - scale_bytes) / head_bytes));
  // Four heads at once take so many registers that a second workgroup does not fit.
  const int unrolled_heads = heads > 4 ? 1 : largest_divisor(heads, 3);
  return {.threads = threads, .heads = heads, .unrolled_heads = unrolled_heads, .parts = parts};
}

int prefill_attention_subgroups(const Abilities& abilities, const Tuning& tuning) {
  return std::min(tuning.attention_subgroups, abilities.most_threads / abilities.subgroup);
}

PrefillAttention schedule_prefill_attention(int head_size, const Abilities& abilities, const Tuning& tuning) {
  const int scratch = prefill_attention_subgroups(abilities, tuning) * abilities.fragment *
                      ((abilities.fragment / 4 + 1) * 16 + 4);
  const auto fits = [&](int keys, int slice) {
    return 2 * keys * (slice * 2 + 16) + scratch + 64 <= abilities.shared_bytes;
  };
  int blocks = largest_divisor(head_size / 32, tuning.attention_slice / 32);
  while (blocks > 1 && !fits(kPageTokens, blocks * 32)) blocks = largest_divisor(head_size / 32, blocks - 1);
  PrefillAttention attention{.keys = tuning.attention_keys, .slice = blocks * 32};
  while (attention.keys > kPageTokens && !fits(attention.keys, attention.slice)) attention.keys /= 2;
  return attention;
}

bool runs_in_chunks(const graph::DeltaHeads& heads, const Abilities& abilities, const Tuning& tuning) {
  const int shared_bytes =
      kPageTokens * (4 * heads.key_size + 32 + 4 * (3 * kPageTokens + 11));  // delta_prepare.comp's
  return heads.key_size <= tuning.chunked_key_size && shared_bytes <= abilities.shared_bytes;
}

int64_t prepared_chunk_bytes(const graph::DeltaHeads& heads) {
  return kPageTokens * (int64_t{4} * heads.key_heads * heads.key_size +
                        int64_t{heads.value_heads} * (2 * heads.value_size + 4 * kPageTokens + 4));
}

}  // namespace scoria::vulkan
