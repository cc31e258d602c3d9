// Normalizes and rotates queries, keys and values. A warp takes a head, and a lane one number of each chunk.
#pragma once

#include "backend/cuda/kernels/sheets.cuh"

namespace scoria::cuda {

// What a lane needs for some chunks of a head. The loads are in flight together.
struct RawChunks {
  static constexpr int kCount = 4;

  float own[kCount];
  float partners[kCount];  // in the rotation
  float own_weights[kCount];
  float partner_weights[kCount];
  Turn turns[kCount];

  // The last chunk stands in for those beyond it.
  static DEVICE int index(int chunk, int size) { return min(chunk * kChunk, size - kChunk) + lane_index(); }

  DEVICE void read(const float* head, int size, const Norm& norm, Turns table, int first) {
    const auto partner = [&](int i) {
      return i < table.pairs ? i + table.pairs : i < 2 * table.pairs ? i - table.pairs : i;
    };
    UNROLLED for (int n = 0; n < kCount; ++n) {
      const int i = index(first + n, size);
      own[n] = head[i];
      partners[n] = head[partner(i)];
      own_weights[n] = norm.weight != nullptr ? norm.weight[i] : 1;
      partner_weights[n] = norm.weight != nullptr ? norm.weight[partner(i)] : 1;
      turns[n] = i < 2 * table.pairs ? table.table[min(i, partner(i))] : Turn{};
    }
  }
};

// Calls take(chunk, number). `turns` are the row's.
template <typename Take>
DEVICE void prepare_head(const float* head, int size, const Norm& norm, Turns turns, Take take) {
  constexpr int kAtOnce = RawChunks::kCount;
  RawChunks raw;
  raw.read(head, size, norm, turns, 0);
  float factor = 1;
  if (norm.weight != nullptr) {
    float squares = 0;
    UNROLLED for (int n = 0; n < kAtOnce; ++n) squares =
        n * kChunk < size ? fmaf(raw.own[n], raw.own[n], squares) : squares;
    UNROLLED_4 for (int i = kAtOnce * kChunk + lane_index(); i < size; i += kChunk) squares =
        fmaf(head[i], head[i], squares);
    factor = inverse_root_mean(reduce_lanes(squares, Sum()), size, norm.epsilon);
  }
  ROLLED for (int first = 0; first * kChunk < size; first += kAtOnce) {
    float numbers[kAtOnce];
    UNROLLED for (int n = 0; n < kAtOnce; ++n) {
      const int i = RawChunks::index(first + n, size);
      const float own = raw.own[n] * factor * raw.own_weights[n];
      const float partner = raw.partners[n] * factor * raw.partner_weights[n];
      const Turn turn = raw.turns[n];
      numbers[n] = i < 2 * turns.pairs
                       ? fmaf(own, turn.cosine, partner * (i < turns.pairs ? -turn.sine : turn.sine))
                       : own;
    }
    if ((first + kAtOnce) * kChunk < size) raw.read(head, size, norm, turns, first + kAtOnce);
    UNROLLED for (int n = 0; n < kAtOnce; ++n) {
      if ((first + n) * kChunk < size) take(first + n, numbers[n]);
    }
  }
}

DEVICE void prefetch_norms(const AttentionArguments& a) {
  prefetch_constant(a.query_norm.weight, a.head_size);
  prefetch_constant(a.key_norm.weight, a.head_size);
  prefetch_constant(a.value_norm.weight, a.head_size);
}

DEVICE Turns turns_of(const AttentionArguments& a, int row) {
  return {a.turns.table + row * a.turns.pairs, a.turns.pairs};
}

// In f16. The lane's number of the first chunk goes to `to`, and each next one `chunk_stride` further.
template <int kKvBits>
DEVICE void prepare_query(const AttentionArguments& a, int row, int head, uint16_t* to, int chunk_stride) {
  prepare_head(a.query[row] + head * a.head_size, a.head_size, a.query_norm, turns_of(a, row),
               [&](int chunk, float number) {
                 to[chunk * chunk_stride] = narrow_to_half(kKvBits == 16 ? number : mix(number));
               });
}

// `page` holds the row's `position`.
template <int kKvBits>
DEVICE void append_head(const AttentionArguments& a, int row, int kv_head, Side side, std::byte* page,
                        int position) {
  const int bits = code_bits(kKvBits, side);
  const bool is_key = side == Side::keys;
  prepare_head((is_key ? a.key : a.value)[row] + kv_head * a.head_size, a.head_size,
               is_key ? a.key_norm : a.value_norm, is_key ? turns_of(a, row) : Turns{},
               [&](int chunk, float number) {
                 write_chunk(page + head_offset(a, kv_head, side) + chunk * sheet_bytes(bits), bits,
                             position % kPageKeys, bits == 16 ? number : mix(number));
               });
}

// Two left operands of multiply_tiles(), which together cover a chunk of 16 rows. Lane 4g + t has numbers
// 8t + 4s .. 8t + 4s + 3 of rows g and g + 8 in step s.
struct ChunkOperand {
  Words<4> steps[2];
};

// sums += left * column g, of which the lane has numbers 8t .. 8t + 7.
DEVICE void multiply_chunk(float (&sums)[4], const ChunkOperand& left, const Words<4>& column) {
  multiply_tiles(sums, left.steps[0].items, column[0], column[1]);
  multiply_tiles(sums, left.steps[1].items, column[2], column[3]);
}

// A running softmax starts from this score, so that it needs no special case for having seen no key.
inline constexpr float kNoScore = -1e30F;

// The share of the softmax that is left to the keys, over their total weight. Scores are in powers of two.
DEVICE float output_factor(const AttentionArguments& a, int head, float largest, float total) {
  return 1 / (a.sinks != nullptr ? total + fast_exp2(fmaf(a.sinks[head], kLog2E, -largest)) : total);
}

}  // namespace scoria::cuda
