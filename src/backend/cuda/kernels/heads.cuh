// Normalizes and rotates queries, keys and values. A warp takes a head, and a lane one number of each chunk.
#pragma once

#include "backend/cuda/kernels/sheets.cuh"

namespace scoria::cuda {

// Calls take(chunk, number). `turns` are the row's.
template <typename Take>
DEVICE void prepare_head(const float* head, int size, const Norm& norm, Turns turns, Take take) {
  float factor = 1;
  if (norm.weight != nullptr) {
    float squares = 0;
    UNROLLED_4 for (int i = lane_index(); i < size; i += kChunk) squares = fmaf(head[i], head[i], squares);
    factor = inverse_root_mean(reduce_lanes(squares, Sum()), size, norm.epsilon);
  }
  const auto normed = [&](int i) {
    return norm.weight != nullptr ? head[i] * factor * norm.weight[i] : head[i];
  };
  constexpr int kAtOnce = 4;  // chunks whose loads are in flight together
  for (int first = 0; first < size / kChunk; first += kAtOnce) {
    float numbers[kAtOnce];
    UNROLLED for (int n = 0; n < kAtOnce; ++n) {
      const int i = min((first + n) * kChunk, size - kChunk) + lane_index();
      numbers[n] = normed(i);
      if (i >= 2 * turns.pairs) continue;
      const bool leads = i < turns.pairs;
      const Turn turn = turns.table[leads ? i : i - turns.pairs];
      const float partner = normed(leads ? i + turns.pairs : i - turns.pairs);
      numbers[n] = fmaf(numbers[n], turn.cosine, partner * (leads ? -turn.sine : turn.sine));
    }
    UNROLLED for (int n = 0; n < kAtOnce; ++n) {
      if ((first + n) * kChunk < size) take(first + n, numbers[n]);
    }
  }
}

DEVICE Turns turns_of(const AttentionArguments& a, int row) {
  return {a.turns.table + row * a.turns.pairs, a.turns.pairs};
}

// In f16. The lane's number of the first chunk goes to `to`, and each next one `chunk_stride` further.
DEVICE void prepare_query(const AttentionArguments& a, int row, int head, uint16_t* to, int chunk_stride) {
  prepare_head(a.query[row] + head * a.head_size, a.head_size, a.query_norm, turns_of(a, row),
               [&](int chunk, float number) {
                 to[chunk * chunk_stride] = narrow_to_half(a.kv_bits == 16 ? number : mix(number));
               });
}

DEVICE void append_head(const AttentionArguments& a, int row, int kv_head, Side side) {
  const RowRecord& record = a.pass.rows[row];
  std::byte* sheets = record.pages[a.kind] + head_offset(a, kv_head, side);
  const int key = record.position % kPageKeys;
  const int bits = code_bits(a.kv_bits, side);
  const bool is_key = side == Side::keys;
  prepare_head(
      (is_key ? a.key : a.value)[row] + kv_head * a.head_size, a.head_size,
      is_key ? a.key_norm : a.value_norm, is_key ? turns_of(a, row) : Turns{}, [&](int chunk, float number) {
        write_chunk(sheets + chunk * sheet_bytes(bits), bits, key, bits == 16 ? number : mix(number));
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
