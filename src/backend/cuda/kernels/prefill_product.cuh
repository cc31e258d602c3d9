// What the products for prompt rows share. A block takes kTileTokens pairs of a row and an expert, and one
// sum runs over all the columns in order.
#pragma once

#include "backend/cuda/kernels/tile_writer.cuh"

namespace scoria::cuda {

class PromptTile {
 public:
  using Writer = TileWriter<kTileTokens>;

  DEVICE explicit PromptTile(const PrefillProductArguments& a) : a_(a), tile_(find(a)) {}

  DEVICE int expert() const { return tile_.expert; }
  DEVICE int tokens() const { return tile_.pairs; }  // may be 0
  DEVICE Writer writer() const { return {a_.matrix, a_.result, tile_.expert, tile_of(a_.matrix)}; }

  // Tokens beyond the tile repeat its last.
  DEVICE int pair_of(int token) const {
    const int slot = tile_.first_slot + min(token, tile_.pairs - 1);
    return a_.groups.tiles != nullptr ? a_.groups.slot_pairs[slot] : slot;
  }

  DEVICE const uint16_t* operand_of(int token) const {
    return a_.operand +
           int64_t{pair_of(token) / a_.pairs_per_source_row} * a_.matrix.column_blocks * kBlockColumns;
  }

  // By all kThreads.
  DEVICE void prepare_writer() const {
    const int token = thread_index();
    if (token == kTileTokens) writer().prefetch_terms();
    if (token >= kTileTokens) return;
    const int pair = pair_of(token);
    Writer::note(token, {token < tile_.pairs ? pair : -1, a_.token_scales[pair / a_.pairs_per_source_row]});
  }

 private:
  static DEVICE ExpertTile find(const PrefillProductArguments& a) {
    const int index = blockIdx.x;
    if (a.groups.tiles != nullptr) return index < *a.groups.tile_count ? a.groups.tiles[index] : ExpertTile{};
    return {0, index * kTileTokens, clamped(*a.row_count - index * kTileTokens, 0, kTileTokens)};
  }

  const PrefillProductArguments& a_;
  const ExpertTile tile_;
};

}  // namespace scoria::cuda
