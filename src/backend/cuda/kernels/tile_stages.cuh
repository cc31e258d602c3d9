// A tile's operands in shared memory. A stage holds one block of columns: a panel of the tokens, and then the
// strips' weights.
#pragma once

#include "backend/cuda/kernels/tile_writer.cuh"

namespace scoria::cuda {

template <typename Weights, int kTileTokenCount, bool kUsesWarpgroups>
struct TileStages {
  using Block = Weights;
  static constexpr int kTokens = kTileTokenCount;
  static constexpr int kCount = TileShape{kTokens, kUsesWarpgroups}.stages(Weights::packing());
  static constexpr int kBytes = TileShape{kTokens, kUsesWarpgroups}.stage_bytes(Weights::packing());

  static DEVICE std::byte* operand(int stage) { return dynamic_shared() + stage * kBytes; }

  static DEVICE std::byte* weights(int stage, int strip) {
    return operand(stage) + kTokens * kPanelRowBytes + strip * Weights::kMostBytes;
  }
};

// One of the kTeam threads that fill the stages, block after block.
template <typename Stages, int kTeam>
class StageCopier {
 public:
  // A short tile repeats its last strip.
  template <typename OperandOf>
  DEVICE StageCopier(const PackedMatrix& matrix, int expert, StripRange strips, int first_block,
                     OperandOf operand_of)
      : block_bytes_(matrix.packing.block_bytes()), first_strip_(uniform(copier() / kWarp * kStrips)) {
    UNROLLED for (int i = 0; i < kPieces; ++i) {
      pieces_[i] = operand_of(i * kTeam / 8 + copier() / 8) + first_block * kBlockColumns + copier() % 8 * 8;
    }
    UNROLLED for (int i = 0; i < kStrips; ++i) {
      const int64_t strip =
          uniform(expert) * matrix.strips + min(strips.first + first_strip_ + i, strips.end - 1);
      strips_[i] = matrix.blocks + (strip * matrix.column_blocks + first_block) * block_bytes_;
    }
  }

  // All lanes of a warp call start_block(to, from, bytes) for each of its strips.
  template <typename StartBlock>
  DEVICE void start_weights(int stage, StartBlock start_block) {
    UNROLLED for (int i = 0; i < kStrips; ++i) {
      start_block(Stages::weights(stage, first_strip_ + i), strips_[i], block_bytes_);
      strips_[i] += block_bytes_;
    }
  }

  // Tokens from `count` on may be left out.
  DEVICE void start_operand(int stage, int count = Stages::kTokens) {
    std::byte* const first = Stages::operand(stage) + panel_offset(copier() / 8, copier() % 8);
    UNROLLED for (int i = 0; i < kPieces; ++i) {
      start_copy_if(i * kTeam / 8 < count, first + i * kTeam / 8 * kPanelRowBytes, pieces_[i]);
      pieces_[i] += kBlockColumns;
    }
  }

 private:
  static constexpr int kPieces = Stages::kTokens * 8 / kTeam;
  static constexpr int kStrips = kTileStrips * kWarp / kTeam;

  static DEVICE int copier() { return static_cast<int>(threadIdx.x % kTeam); }

  const int block_bytes_;
  const int first_strip_;  // of the warp's, in the tile
  const uint16_t* pieces_[kPieces];
  const std::byte* strips_[kStrips];
};

}  // namespace scoria::cuda
