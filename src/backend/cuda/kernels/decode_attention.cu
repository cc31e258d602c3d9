// Attention for generated rows. A block takes one split for the query heads of one KV head, which are the
// rows of the matrix instruction. Keys and values go straight from memory into its operands.
#include "backend/cuda/kernels/heads.cuh"

namespace scoria::cuda {
namespace {

// Keys, values, and for prompt rows also queries.
template <int kBits>
DEVICE void append_rows(const AttentionArguments& a) {
  const int row = blockIdx.y;
  const int head = global_index() / kWarp;
  const int stored_heads = a.key.data != nullptr ? 2 * a.kv_heads : 0;
  if (row == 0) prefetch_norms(a);
  std::byte* page = a.pass.rows[row].pages[a.kind];
  const int position = a.pass.rows[row].position;
  if (!await_row(row, a.pass.counts->rows)) return;
  if (head < stored_heads) {
    append_head<kBits>(a, row, head / 2, static_cast<Side>(head % 2), page, position);
  } else if (const int query = head - stored_heads; a.prepared_queries != nullptr && query < a.query_heads) {
    uint16_t* prepared = a.prepared_queries + (int64_t{row} * a.query_heads + query) * a.head_size;
    prepare_query<kBits>(a, row, query, prepared + (lane_index() ^ (a.swaps_queries ? 1 : 0)), kChunk);
  }
}

// A ChunkOperand for each lane of a warp, laid out for whole accesses without bank conflicts.
struct SharedOperand {
  Words<4> steps[2][kWarp];

  DEVICE ChunkOperand read() const {
    return {{load<Words<4>>(&steps[0][lane_index()]), load<Words<4>>(&steps[1][lane_index()])}};
  }

  DEVICE uint16_t* place(int row, int number) {
    uint32_t& pair = steps[number / 4 % 2][row % 8 * 4 + number / 8][number / 2 % 2 * 2 + row / 8];
    return reinterpret_cast<uint16_t*>(&pair) + number % 2;
  }
};

struct SplitSoftmax {
  SharedOperand weights[kSplitPages];
  alignas(16) uint16_t masks[kSplitKeys];  // all ones for a visible key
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
    const int page = warp_index();
    if (lane_index() != 0 || page < visible_.first / kPageKeys || page > visible_.last / kPageKeys) return;
    prefetch_to_l2(sheets(page, Side::keys), chunks() * sheet_pair_bytes(kBits));
  }

  // `prepared_row` is the row whose queries are in shared memory.
  DEVICE void run(int& prepared_row) const {
    const bool appends = a_.appends && record_.position / kSplitKeys == record_.index;
    const int new_queries = prepared_row == record_.row ? 0 : heads_;
    prepared_row = record_.row;
    for (int task = warp_index(); task < new_queries + (appends ? 2 : 0); task += kSplitPages) {
      if (task < new_queries) {
        prepare_query<kBits>(a_, record_.row, first_head_ + task, queries()->place(task, lane_index()),
                             kDecodeHeads * kChunk);
      } else {
        append_head<kBits>(a_, record_.row, kv_head_, static_cast<Side>(task - new_queries),
                           a_.pass.rows[record_.row].pages[a_.kind], record_.position);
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

  // One for each chunk. Rows of the matrix instruction do not mix, so unused heads may hold anything.
  static DEVICE SharedOperand* queries() { return reinterpret_cast<SharedOperand*>(dynamic_shared()); }

  static DEVICE float largest_of(int head) {
    const float* largest = shared<SplitSoftmax>().largest[head];
    return fmaxf(fmaxf(largest[0], largest[1]), fmaxf(largest[2], largest[3]));
  }

  DEVICE int chunks() const { return a_.head_size / kChunk; }

  DEVICE float* partial(int head) const {
    return a_.partials +
           (int64_t{split_} * a_.query_heads + first_head_ + head) * (a_.head_size + kPartialTail);
  }

  DEVICE bool sees(int key) const { return key >= visible_.first && key <= visible_.last; }

  // Keys that the row cannot see are read too, and may hold NaN. Their scores and values are replaced.
  DEVICE const std::byte* sheets(int page, Side side) const {
    return record_.pages[page] + head_offset(a_, kv_head_, side);
  }

  // Each warp takes a page. Tile i has keys 2i and 2i + 1 of every eight, so that lane 4g + t ends with the
  // scores of keys 8t .. 8t + 7, as a ChunkOperand wants them.
  DEVICE void score_page(float (&scores)[4][4]) const {
    const int g = lane_index() / 4;
    const std::byte* keys = sheets(warp_index(), Side::keys);
    clear(scores);
    UNROLLED_4 for (int chunk = 0; chunk < chunks(); ++chunk) {
      const ChunkOperand left = queries()[chunk].read();
      UNROLLED for (int tile = 0; tile < 4; ++tile) {
        multiply_chunk(scores[tile], left,
                       read_piece<kKeyBits>(keys + chunk * sheet_bytes(kKeyBits),
                                            g / 2 * 8 + g % 2 + 2 * tile, lane_index() % 4));
      }
    }
  }

  DEVICE void weigh(float (&scores)[4][4]) const {
    SplitSoftmax& softmax = shared<SplitSoftmax>();
    const int first_key = warp_index() * kPageKeys + lane_index() % 4 * 8;
    softmax.masks[thread_index()] = sees(thread_index()) ? 0xFFFF : 0;
    UNROLLED for (int half = 0; half < 2; ++half) {
      float largest = kNoScore;
      UNROLLED for (int i = 0; i < 8; ++i) {
        float& score = scores[i / 2][2 * half + i % 2];
        score = sees(first_key + i) ? score * a_.scale : -INFINITY;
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
      UNROLLED for (int i = 0; i < 8; ++i) {
        float& score = scores[i / 2][2 * half + i % 2];
        score = fast_exp2(score - largest);
        total += score;
      }
      total = reduce_lanes<4>(total, Sum());
      if (lane_index() % 4 == 0) softmax.totals[head][warp_index()] = total;
    }
    UNROLLED for (int step = 0; step < 2; ++step) {
      Words<4> left;
      narrow_to_operand(scores[2 * step], scores[2 * step + 1], left.items);
      store(&softmax.weights[warp_index()].steps[step][lane_index()], left);
    }
    sync_block();
  }

  // Lane 4g + t brings numbers 4g .. 4g + 3 of keys 8t .. 8t + 7, and ends with numbers 8t .. 8t + 7 of two
  // heads.
  DEVICE void mix_values(int chunk) const {
    const SplitSoftmax& softmax = shared<SplitSoftmax>();
    const int g = lane_index() / 4;
    const int t = lane_index() % 4;
    float sums[4][4];
    clear(sums);
    UNROLLED for (int page = 0; page < kSplitPages; ++page) {
      Words<4> columns[4];
      read_columns<kBits>(sheets(page, Side::values) + chunk * sheet_bytes(kBits), t, g,
                          load<Words<4>>(&softmax.masks[page * kPageKeys + 8 * t]), columns);
      const ChunkOperand left = softmax.weights[page].read();
      UNROLLED for (int number = 0; number < 4; ++number) multiply_chunk(sums[number], left, columns[number]);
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
  // Consecutive splits mostly have the same queries. Idle blocks come last, so that the others start early.
  const int blocks = clamped(splits, 1, static_cast<int>(gridDim.y));
  const int first = min(static_cast<int>(blockIdx.y) * splits / blocks, splits);
  const int end = min(static_cast<int>(blockIdx.y + 1) * splits / blocks, splits);
  if (blockIdx.y == 0) prefetch_norms(a);
  if (first < end) prefetch(first);
  await_inputs();
  int prepared_row = -1;
  for (int split = first; split < end; ++split) {
    if (split > first) prefetch(split);  // a split ahead for every block would overflow L2
    if (const SplitAttention<kBits> attention(a, split); attention.is_visible()) attention.run(prepared_row);
  }
}

}  // namespace

SCORIA_KERNEL(append_kv_16, AttentionArguments, kThreads, 4, append_rows<16>)
SCORIA_KERNEL(append_kv_8, AttentionArguments, kThreads, 4, append_rows<8>)
SCORIA_KERNEL(append_kv_4, AttentionArguments, kThreads, 4, append_rows<4>)
SCORIA_KERNEL(decode_attention_16, AttentionArguments, kDecodeAttentionThreads, 4, attend_splits<16>)
SCORIA_KERNEL(decode_attention_8, AttentionArguments, kDecodeAttentionThreads, 4, attend_splits<8>)
SCORIA_KERNEL(decode_attention_4, AttentionArguments, kDecodeAttentionThreads, 4, attend_splits<4>)

}  // namespace scoria::cuda
