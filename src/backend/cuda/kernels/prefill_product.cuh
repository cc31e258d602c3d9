// Products for prompt rows. A block takes kTileStrips strips times kTileTokens tokens, and a warp two of the
// strips, which it expands in registers. One sum runs over all the columns in order.
#pragma once

#include "backend/cuda/kernels/product.cuh"

namespace scoria::cuda {

inline constexpr int kWarpStrips = kTileStrips / (kThreads / kWarp);

using TileSums = float[kWarpStrips][kTileTokens / 8][4];

struct TileToken {
  int row;  // of the result, or -1
  float scale;
};

// A block's share of a product. A stage in shared memory holds a panel of the operand for one block of
// columns, and then the strips' weights.
template <typename Weights, bool kUsesWarpgroups>
class ProductTile {
 public:
  static constexpr int kStages = PrefillShape{kUsesWarpgroups}.stages(Weights::packing());

  // The tile is empty if it has no pairs.
  static DEVICE ExpertTile find(const PrefillProductArguments& a) {
    const int index = blockIdx.x;
    if (a.groups.tiles != nullptr) return index < *a.groups.tile_count ? a.groups.tiles[index] : ExpertTile{};
    return {0, index * kTileTokens, clamped(*a.row_count - index * kTileTokens, 0, kTileTokens)};
  }

  DEVICE ProductTile(const PrefillProductArguments& a, const ExpertTile& tile)
      : a_(a),
        expert_(tile.expert),
        first_strip_(static_cast<int>(blockIdx.y) * kTileStrips + warp_index() * kWarpStrips),
        block_bytes_(a.matrix.packing.block_bytes()),
        scale_offset_(Weights::scale_offset(a.matrix.packing, lane_index())) {
    const auto pair_of = [&](int token) {
      const int slot = tile.first_slot + min(token, tile.pairs - 1);
      return a.groups.tiles != nullptr ? a.groups.slot_pairs[slot] : slot;
    };
    UNROLLED for (int i = 0; i < kPieces; ++i) {
      source_rows_[i] = pair_of(i * kThreads / 8 + thread_index() / 8) / a.pairs_per_source_row;
    }
    if (const int token = thread_index(); token < kTileTokens) {
      const int pair = pair_of(token);
      tokens()[token] = {token < tile.pairs ? pair : -1, a.token_scales[pair / a.pairs_per_source_row]};
    }
  }

  DEVICE std::byte* operand(int stage) const { return dynamic_shared() + stage * kStageBytes; }

  DEVICE Weights weights(int stage, int strip) const {
    return Weights(weight_bytes(stage, strip), lane_index(), scale_offset_);
  }

  // Closes a group of copies, even beyond the last block.
  DEVICE void start_loading(int block, int stage) const {
    const int blocks = a_.matrix.column_blocks;
    if (block < blocks) {
      const int piece = thread_index() % 8;
      UNROLLED for (int i = 0; i < kPieces; ++i) {
        start_copy(operand(stage) + panel_offset(i * kThreads / 8 + thread_index() / 8, piece),
                   a_.operand + (int64_t{source_rows_[i]} * blocks + block) * kBlockColumns + 8 * piece);
      }
      UNROLLED for (int strip = 0; strip < kWarpStrips; ++strip) {
        const int64_t index = expert_ * a_.matrix.strips + existing_strip(strip);
        const int own = 16 * lane_index();
        Weights::start_copying(weight_bytes(stage, strip) + own,
                               a_.matrix.blocks + own + (index * blocks + block) * block_bytes_, block_bytes_,
                               lane_index());
      }
    }
    close_copy_group();
  }

  // The sums wait in the stages' memory, so that one short loop can finish them all.
  DEVICE void finish(const TileSums& sums) const {
    float* waiting = reinterpret_cast<float*>(dynamic_shared()) + warp_index() * kTileTokens * kWaitingStride;
    const int lane = lane_index();
    sync_block();
    UNROLLED for (int strip = 0; strip < kWarpStrips; ++strip) {
      UNROLLED for (int i = 0; i < kTileTokens / 2; ++i) {
        waiting[(i / 4 * 8 + lane % 4 * 2 + i % 2) * kWaitingStride + lane / 4 + i % 4 / 2 * 8] =
            sums[strip][i / 4][i % 4];
      }
      sync_warp();
      if (first_strip_ + strip < a_.matrix.strips) write_strip(first_strip_ + strip, waiting);
      sync_warp();
    }
  }

 private:
  static constexpr int kStageBytes = PrefillShape{kUsesWarpgroups}.stage_bytes(Weights::packing());
  static constexpr int kPieces = kTileTokens * 8 / kThreads;  // of the operand, that each thread copies

  static DEVICE TileToken* tokens() {
    constexpr int kBytes = PrefillShape{kUsesWarpgroups}.shared_bytes(Weights::packing());
    return reinterpret_cast<TileToken*>(dynamic_shared() + kBytes) - kTileTokens;
  }

  DEVICE int existing_strip(int strip) const { return min(first_strip_ + strip, a_.matrix.strips - 1); }

  DEVICE std::byte* weight_bytes(int stage, int strip) const {
    return operand(stage) + kTileTokens * kPanelRowBytes +
           (warp_index() * kWarpStrips + strip) * Weights::kMostBytes;
  }

  // A lane takes four columns of a token. They may end in the row's padding.
  DEVICE void write_strip(int strip, const float* sums) const {
    constexpr int kAtOnce = 8;  // residuals in flight
    const ProductResult& result = a_.result;
    const int quads = result.is_gated ? 2 : 4;
    const int row = kStripRows - 4 * quads + lane_index() % quads * 4;
    const RowTerms<4> terms(a_.matrix, result, expert_ * a_.matrix.strips + strip, row);
    const RowTerms<4> gate_terms(a_.matrix, result, expert_ * a_.matrix.strips + strip, row % 8);
    const int column = result_column(result, strip, row);
    const int step = kWarp / quads;
    if (column >= result.width) return;
    ROLLED for (int first = lane_index() / quads; first < kTileTokens; first += kAtOnce * step) {
      Quad values[kAtOnce];
      UNROLLED for (int n = 0; n < kAtOnce; ++n) {
        const int to = tokens()[first + n * step].row;
        values[n] =
            to >= 0 && result.residual.data != nullptr ? load<Quad>(result.residual[to] + column) : Quad{};
      }
      UNROLLED for (int n = 0; n < kAtOnce; ++n) {
        const TileToken token = tokens()[first + n * step];
        const float* token_sums = sums + (first + n * step) * kWaitingStride;
        Quad quad = terms.apply(load<Quad>(token_sums + row), token.scale);
        if (result.is_gated) {
          quad = gate_quad(gate_terms.apply(load<Quad>(token_sums + row % 8), token.scale), quad,
                           result.activation);
        }
        UNROLLED for (int i = 0; i < 4; ++i) values[n][i] += quad[i];
        if (token.row >= 0) store(result.output[token.row] + column, values[n]);
      }
    }
  }

  const PrefillProductArguments& a_;
  const int expert_;
  const int first_strip_;
  const int block_bytes_;
  const int scale_offset_;
  int source_rows_[kPieces];
};

}  // namespace scoria::cuda
