// What the kernels of prefill attention share: a running softmax over tiles of keys. The tiles are anchored
// to positions, and one that a row cannot see changes nothing for it, so a row's bits do not depend on the
// rows beside it.
#pragma once

#include "backend/cuda/kernels/heads.cuh"

namespace scoria::cuda {

// A block takes one tile of rows, one query head and kSlice of its values. A warp has kStrips of the rows,
// and meets kKeys at a time. kHeadSize may be 0, for any multiple of the slice.
template <int kSlice, int kHeadSize, int kStrips, int kKeys>
class TileSoftmax {
 protected:
  static constexpr int kWarpRows = 16 * kStrips;

  using Scores = float[kStrips][kKeys / 8][4];

  DEVICE TileSoftmax(const AttentionArguments& a, const TileRecord& tile)
      : a_(a),
        run_(a.pass.runs[tile.run]),
        first_row_(tile.first_row),
        rows_(min(kTileRows, run_.first_row + run_.rows - tile.first_row)),
        head_(static_cast<int>(blockIdx.x) / (head_size() / kSlice)),
        first_column_(static_cast<int>(blockIdx.x) % (head_size() / kSlice) * kSlice),
        all_keys_{keys_of(0).first, keys_of(rows_ - 1).last},
        common_keys_{keys_of((warp_index() + 1) * kWarpRows - 1).first,
                     keys_of(warp_index() * kWarpRows).last} {
    clear(sums_);
    clear(totals_);
    UNROLLED for (int r = 0; r < 2 * kStrips; ++r) largest_[r] = kNoScore;
  }

  DEVICE int head_size() const { return kHeadSize != 0 ? kHeadSize : a_.head_size; }

  // Rows beyond the tile repeat its last one.
  DEVICE KeyRange keys_of(int row) const {
    return visible_keys(run_, run_.start + first_row_ - run_.first_row + min(row, rows_ - 1), a_.window);
  }

  // A lane has two rows of each strip.
  static DEVICE int lane_row(int r) { return warp_index() * kWarpRows + 8 * r + lane_index() / 4; }

  // Memory that the tile cannot see may hold NaN, so a visible key is read in its place.
  DEVICE int readable(int position) const { return clamped(position, all_keys_.first, all_keys_.last); }

  DEVICE const std::byte* page_of(int position) const {
    return a_.pass.pages[run_.first_page[a_.kind] + static_cast<uint32_t>(position) / kPageKeys];
  }

  // Of the block's first sheet in a page.
  DEVICE int64_t offset_of(Side side) const {
    return head_offset(a_, head_ / (a_.query_heads / a_.kv_heads), side) +
           (side == Side::keys ? 0 : first_column_ / kChunk * sheet_bytes(code_bits(a_.kv_bits, side)));
  }

  DEVICE Words<4> read_quantized(const std::byte* sheet, Side side, int key, int piece) const {
    if (a_.kv_bits == 8) return read_piece<8>(sheet, key, piece);
    return side == Side::keys ? read_piece<5>(sheet, key, piece) : read_piece<4>(sheet, key, piece);
  }

  DEVICE const uint16_t* query_of(int row) const {
    return a_.prepared_queries +
           (int64_t{first_row_ + min(row, rows_ - 1)} * a_.query_heads + head_) * head_size();
  }

  DEVICE void mask(Scores& scores, int first_key) const {
    if (first_key >= common_keys_.first && first_key + kKeys - 1 <= common_keys_.last) return;
    UNROLLED for (int r = 0; r < 2 * kStrips; ++r) {
      const KeyRange keys = keys_of(lane_row(r));
      UNROLLED for (int i = 0; i < kKeys / 4; ++i) {
        const int key = first_key + i / 2 * 8 + lane_index() % 4 * 2 + i % 2;
        if (key < keys.first || key > keys.last) scores[r / 2][i / 2][r % 2 * 2 + i % 2] = -INFINITY;
      }
    }
  }

  DEVICE void weigh(Scores& scores) {
    UNROLLED for (int r = 0; r < 2 * kStrips; ++r) {
      float largest = -INFINITY;
      UNROLLED for (int i = 0; i < kKeys / 4; ++i) largest =
          fmaxf(largest, scores[r / 2][i / 2][r % 2 * 2 + i % 2]);
      largest = fmaxf(largest_[r], reduce_lanes<4>(largest, Largest()) * a_.scale);
      const float kept = largest == largest_[r] ? 1 : fast_exp2(largest_[r] - largest);
      largest_[r] = largest;
      totals_[r] *= kept;
      UNROLLED for (int i = 0; i < kSlice / 4; ++i) sums_[r / 2][i / 2][r % 2 * 2 + i % 2] *= kept;
      UNROLLED for (int i = 0; i < kKeys / 4; ++i) {
        float& score = scores[r / 2][i / 2][r % 2 * 2 + i % 2];
        score = fast_exp2(fmaf(score, a_.scale, -largest));
        totals_[r] += score;
      }
    }
  }

  DEVICE void write() const {
    UNROLLED for (int r = 0; r < 2 * kStrips; ++r) {
      const float factor = output_factor(a_, head_, largest_[r], reduce_lanes<4>(totals_[r], Sum()));
      if (lane_row(r) >= rows_) continue;
      float* output =
          a_.output[first_row_ + lane_row(r)] + head_ * head_size() + first_column_ + lane_index() % 4 * 2;
      UNROLLED for (int tile = 0; tile < kSlice / 8; ++tile) {
        const auto& sums = sums_[r / 2][tile];
        store(output + 8 * tile, Vector<float, 2>{sums[r % 2 * 2] * factor, sums[r % 2 * 2 + 1] * factor});
      }
    }
  }

  const AttentionArguments& a_;
  const RunRecord& run_;
  const int first_row_;
  const int rows_;
  const int head_;
  const int first_column_;
  const KeyRange all_keys_;
  const KeyRange common_keys_;  // that all rows of the warp see

  float sums_[kStrips][kSlice / 8][4];
  float largest_[2 * kStrips];  // scaled
  float totals_[2 * kStrips];   // of this lane's keys
};

// The last tiles have the most keys, so they start first.
template <typename Attention>
DEVICE void attend_tile(const AttentionArguments& a) {
  await_inputs();
  const int tile = a.pass.counts->tiles - 1 - static_cast<int>(blockIdx.y);
  if (tile >= 0) Attention(a, a.pass.tiles[tile]).run();
}

}  // namespace scoria::cuda
