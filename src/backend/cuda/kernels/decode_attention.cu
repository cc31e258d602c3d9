// Attention for generated rows. A block takes one split for the query heads of one KV head, which are the
// rows of the matrix instruction. Keys and values go straight from memory into its operands.
#include "backend/cuda/kernels/heads.cuh"

namespace scoria::cuda {
namespace {

// Keys, values, and for prompt rows also queries.
DEVICE void append_rows(const AttentionArguments& a) {
  const int row = blockIdx.y;
  const int head = global_index() / kWarp;
  const int stored_heads = a.key.data != nullptr ? 2 * a.kv_heads : 0;
  await_inputs();
  if (row >= a.pass.counts->rows) return;
  if (head < stored_heads) {
    append_head(a, row, head / 2, static_cast<Side>(head % 2));
  } else if (const int query = head - stored_heads; a.prepared_queries != nullptr && query < a.query_heads) {
    prepare_query(a, row, query, a.prepared_queries + (int64_t{row} * a.query_heads + query) * a.head_size,
                  kChunk);
  }
}

struct SplitSoftmax {
  static constexpr int kWeightStride = kSplitKeys + kChunk;  // against bank conflicts

  alignas(16) uint16_t weights[kDecodeHeads][kWeightStride];
  float largest[kDecodeHeads][kSplitPages];
  float totals[kDecodeHeads][kSplitPages];
};

// One split, as one block sees it.
template <int kBits>
class SplitAttention {
 public:
  DEVICE SplitAttention(const AttentionArguments& a, int split)
      : a_(a), split_(split), record_(a.pass.splits[a.kind][split]) {
    const KeyRange keys = causal_keys(record_.position, a.window);
    const int start = record_.index * kSplitKeys;
    visible_ = {max(keys.first - start, 0), min(keys.last - start, kSplitKeys - 1)};
    const int group = a.query_heads / a.kv_heads;
    const int batches = (group + kDecodeHeads - 1) / kDecodeHeads;
    const int in_group = static_cast<int>(blockIdx.x) % batches * kDecodeHeads;
    kv_head_ = static_cast<int>(blockIdx.x) / batches;
    first_head_ = kv_head_ * group + in_group;
    heads_ = min(kDecodeHeads, group - in_group);
  }

  // Splits are listed for the longest window.
  DEVICE bool is_visible() const { return visible_.first <= visible_.last; }

  DEVICE void prefetch() const {
    if (lane_index() != 0 || nearest_page(warp_index()) != warp_index()) return;
    prefetch_to_l2(sheets(warp_index(), Side::keys), chunks() * sheet_pair_bytes(kBits));
  }

  // `prepared_row` is the row whose queries are in shared memory.
  DEVICE void run(int& prepared_row) const {
    const bool appends = a_.appends && record_.position / kSplitKeys == record_.index;
    const int new_queries = prepared_row == record_.row ? 0 : heads_;
    prepared_row = record_.row;
    for (int task = warp_index(); task < new_queries + (appends ? 2 : 0); task += kSplitPages) {
      if (task < new_queries) {
        prepare_query(a_, record_.row, first_head_ + task, queries() + task * kChunk, kDecodeHeads * kChunk);
      } else {
        append_head(a_, record_.row, kv_head_, static_cast<Side>(task - new_queries));
      }
    }
    sync_block();
    float scores[4][4];
    score_page(scores);
    weigh(scores);
    for (int chunk = warp_index(); chunk < chunks(); chunk += kSplitPages) mix_values(chunk);
    if (const int head = thread_index(); head < heads_) {
      const SplitSoftmax& softmax = shared<SplitSoftmax>();
      const float* totals = softmax.totals[head];
      store(partial(head) + a_.head_size,
            Quad{largest_of(head), (totals[0] + totals[1]) + (totals[2] + totals[3])});
    }
  }

 private:
  static constexpr int kKeyBits = code_bits(kBits, Side::keys);

  // [chunk][head][kChunk]. Rows of the matrix instruction do not mix, so unused heads may hold anything.
  static DEVICE uint16_t* queries() { return reinterpret_cast<uint16_t*>(dynamic_shared()); }

  static DEVICE float largest_of(int head) {
    const float* largest = shared<SplitSoftmax>().largest[head];
    return fmaxf(fmaxf(largest[0], largest[1]), fmaxf(largest[2], largest[3]));
  }

  DEVICE int chunks() const { return a_.head_size / kChunk; }

  DEVICE float* partial(int head) const {
    return a_.partials +
           (int64_t{split_} * a_.query_heads + first_head_ + head) * (a_.head_size + kPartialTail);
  }

  // Memory that the row cannot see may hold NaN, so visible keys are read in its place, and given no weight.
  DEVICE int nearest_page(int page) const {
    return clamped(page, visible_.first / kPageKeys, visible_.last / kPageKeys);
  }

  DEVICE int nearest_key(int page, int key) const {
    return clamped(nearest_page(page) * kPageKeys + key, visible_.first, visible_.last) % kPageKeys;
  }

  DEVICE const std::byte* sheets(int page, Side side) const {
    return record_.pages[nearest_page(page)] + head_offset(a_, kv_head_, side);
  }

  // Each warp takes a page. Lane t of a key multiplies numbers 8t .. 8t + 7 of each chunk.
  DEVICE void score_page(float (&scores)[4][4]) const {
    const int g = lane_index() / 4;
    const int t = lane_index() % 4;
    const std::byte* keys = sheets(warp_index(), Side::keys);
    clear(scores);
    UNROLLED_4 for (int chunk = 0; chunk < chunks(); ++chunk) {
      const auto upper = load<Words<4>>(queries() + (chunk * kDecodeHeads + g) * kChunk + 8 * t);
      const auto lower = load<Words<4>>(queries() + (chunk * kDecodeHeads + g + 8) * kChunk + 8 * t);
      UNROLLED for (int tile = 0; tile < 4; ++tile) {
        const auto key = read_piece<kKeyBits, 4>(keys + chunk * sheet_bytes(kKeyBits),
                                                 nearest_key(warp_index(), 8 * tile + g), t);
        multiply_chunk(scores[tile], upper, lower, key);
      }
    }
  }

  DEVICE void weigh(float (&scores)[4][4]) const {
    SplitSoftmax& softmax = shared<SplitSoftmax>();
    const int first_key = warp_index() * kPageKeys + lane_index() % 4 * 2;
    UNROLLED for (int half = 0; half < 2; ++half) {
      float largest = kNoScore;
      UNROLLED for (int i = 0; i < 8; ++i) {
        const int key = first_key + i / 2 * 8 + i % 2;
        float& score = scores[i / 2][2 * half + i % 2];
        score = key >= visible_.first && key <= visible_.last ? score * a_.scale : -INFINITY;
        largest = fmaxf(largest, score);
      }
      largest = reduce_lanes<4>(largest, Largest());
      if (lane_index() % 4 == 0) softmax.largest[lane_index() / 4 + 8 * half][warp_index()] = largest;
    }
    sync_block();
    UNROLLED for (int half = 0; half < 2; ++half) {
      const int head = lane_index() / 4 + 8 * half;
      const float largest = largest_of(head);
      float total = 0;
      UNROLLED for (int tile = 0; tile < 4; ++tile) {
        const float first = fast_exp2(scores[tile][2 * half] - largest);
        const float second = fast_exp2(scores[tile][2 * half + 1] - largest);
        total += first + second;
        store(&softmax.weights[head][first_key + 8 * tile], pack_halves(first, second));
      }
      total = reduce_lanes<4>(total, Sum());
      if (lane_index() % 4 == 0) softmax.totals[head][warp_index()] = total;
    }
    sync_block();
  }

  // Lane 4g + t brings numbers 4g .. 4g + 3 of keys 8t .. 8t + 7, and ends with numbers 8t .. 8t + 7 of two
  // heads.
  DEVICE void mix_values(int chunk) const {
    const int g = lane_index() / 4;
    const int t = lane_index() % 4;
    float sums[4][4];
    clear(sums);
    UNROLLED for (int page = 0; page < kSplitPages; ++page) {
      const std::byte* sheet = sheets(page, Side::values) + chunk * sheet_bytes(kBits);
      Words<2> values[8];
      UNROLLED for (int i = 0; i < 8; ++i) values[i] =
          read_piece<kBits, 2>(sheet, nearest_key(page, 8 * t + i), g);
      const auto& weights = shared<SplitSoftmax>().weights;
      const auto upper = load<Words<4>>(&weights[g][page * kPageKeys + 8 * t]);
      const auto lower = load<Words<4>>(&weights[g + 8][page * kPageKeys + 8 * t]);
      UNROLLED for (int number = 0; number < 4; ++number) {
        Words<4> column;
        UNROLLED for (int i = 0; i < 4; ++i) {
          column[i] = pick_bytes(values[2 * i][number / 2], values[2 * i + 1][number / 2],
                                 number % 2 == 0 ? 0x5410 : 0x7632);
        }
        multiply_chunk(sums[number], upper, lower, column);
      }
    }
    UNROLLED for (int i = 0; i < 4; ++i) {
      if (const int head = g + i / 2 * 8; head < heads_) {
        store(partial(head) + chunk * kChunk + 8 * t + i % 2 * 4,
              Quad{sums[0][i], sums[1][i], sums[2][i], sums[3][i]});
      }
    }
  }

  const AttentionArguments& a_;
  const int split_;
  const SplitRecord& record_;
  KeyRange visible_;  // within the split
  int kv_head_;
  int first_head_;
  int heads_;
};

template <int kBits>
DEVICE void attend_splits(const AttentionArguments& a) {
  const int splits = a.pass.counts->splits[a.kind];
  const auto prefetch = [&](int split) {
    if (split >= splits) return;
    if (const SplitAttention<kBits> coming(a, split); coming.is_visible()) coming.prefetch();
  };
  // Consecutive splits mostly have the same queries.
  const auto first = static_cast<int>(blockIdx.y * splits / gridDim.y);
  const auto end = static_cast<int>((blockIdx.y + 1) * splits / gridDim.y);
  if (first < end) prefetch(first);
  await_inputs();
  int prepared_row = -1;
  for (int split = first; split < end; ++split) {
    if (split + 1 < end) prefetch(split + 1);
    if (const SplitAttention<kBits> attention(a, split); attention.is_visible()) attention.run(prepared_row);
  }
}

struct MergedSums {
  Quad of[kThreads / kWarp][kWarp];
};

// A block takes up to 128 numbers of one head of one row. Warp w adds splits w, w + 8 and so on.
DEVICE void merge_splits(const AttentionArguments& a) {
  constexpr int kWarps = kThreads / kWarp;
  const int row = blockIdx.y;
  const int head = static_cast<int>(blockIdx.x) % a.query_heads;
  const int column = 4 * (static_cast<int>(blockIdx.x) / a.query_heads * kWarp + lane_index());
  if (row >= a.pass.counts->rows) return await_inputs();
  const RowRecord& record = a.pass.rows[row];
  const KeyRange keys = causal_keys(record.position, a.window);
  const int first = record.first_split[a.kind] + keys.first / kSplitKeys;
  const int last = record.first_split[a.kind] + keys.last / kSplitKeys;
  await_inputs();
  const auto partial = [&](int split) {
    return a.partials + (int64_t{split} * a.query_heads + head) * (a.head_size + kPartialTail);
  };
  float largest = kNoScore;
  for (int split = first + thread_index(); split <= last; split += kThreads)
    largest = fmaxf(largest, partial(split)[a.head_size]);
  largest = reduce_block<kThreads>(largest, Largest());
  Quad sum{};
  float total = 0;
  UNROLLED_4 for (int split = first + warp_index(); split <= last; split += kWarps) {
    const Quad tail = load<Quad>(partial(split) + a.head_size);
    const Quad part = load<Quad>(partial(split) + min(column, a.head_size));
    const float share = fast_exp2(tail[0] - largest);
    total = fmaf(share, tail[1], total);
    UNROLLED for (int i = 0; i < 4; ++i) sum[i] = fmaf(share, part[i], sum[i]);
  }
  auto& sums = shared<MergedSums>().of;
  sums[warp_index()][lane_index()] = sum;
  total = reduce_block<kThreads>(lane_index() == 0 ? total : 0, Sum());
  if (warp_index() != 0) return;
  const float factor = output_factor(a, head, largest, total);
  UNROLLED for (int i = 0; i < 4; ++i) {
    UNROLLED for (int warp = 1; warp < kWarps; ++warp) sum[i] += sums[warp][lane_index()][i];
    sum[i] *= factor;
  }
  if (a.kv_bits != 16) sum = mix(sum);
  if (column < a.head_size) store(a.output[row] + head * a.head_size + column, sum);
}

}  // namespace

SCORIA_KERNEL(append_kv, AttentionArguments, kThreads, 4, append_rows)
SCORIA_KERNEL(decode_attention_16, AttentionArguments, kDecodeAttentionThreads, 4, attend_splits<16>)
SCORIA_KERNEL(decode_attention_8, AttentionArguments, kDecodeAttentionThreads, 4, attend_splits<8>)
SCORIA_KERNEL(decode_attention_4, AttentionArguments, kDecodeAttentionThreads, 4, attend_splits<4>)
SCORIA_KERNEL(attention_merge, AttentionArguments, kThreads, 4, merge_splits)

}  // namespace scoria::cuda
