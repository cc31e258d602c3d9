// Merges the splits of decode attention. Sum n of kMergeWarps takes splits n, n + kMergeWarps and so on, and
// those sums are added in order.
#include "backend/cuda/kernels/heads.cuh"

namespace scoria::cuda {
namespace {

constexpr int kMergeWarps = kThreads / kWarp;

// A lane's quad of up to 128 numbers of one head of one row.
struct HeadMerge {
  DEVICE HeadMerge(const AttentionArguments& arguments, int piece)
      : a(arguments),
        row(blockIdx.y),
        head(piece % a.query_heads),
        column(4 * (piece / a.query_heads * kWarp + lane_index())),
        exists(row < a.pass.counts->rows && column - 4 * lane_index() < a.head_size) {
    if (!exists) return;
    const RowRecord& record = a.pass.rows[row];
    const KeyRange keys = causal_keys(record.position, a.window);
    first = record.first_split[a.kind] + keys.first / kSplitKeys;
    last = record.first_split[a.kind] + keys.last / kSplitKeys;
    if (blockIdx.x == 0) prefetch_constant(a.sinks, a.query_heads);
  }

  DEVICE const float* partial(int split) const {
    return a.partials + (int64_t{split} * a.query_heads + head) * (a.head_size + kPartialTail);
  }

  // By a whole warp.
  template <typename SumOf>
  DEVICE void write(SumOf sum_of, float largest, float total) const {
    Quad sum = sum_of(0);
    const float factor = output_factor(a, head, largest, total);
    UNROLLED for (int i = 0; i < 4; ++i) {
      UNROLLED for (int n = 1; n < kMergeWarps; ++n) sum[i] += sum_of(n)[i];
      sum[i] *= factor;
    }
    if (a.kv_bits != 16) sum = mix(sum);
    if (column < a.head_size) store(a.output[row] + head * a.head_size + column, sum);
  }

  const AttentionArguments& a;
  const int row;
  const int head;
  const int column;
  const bool exists;
  int first = 0;  // splits
  int last = 0;
};

// Whose loads are in flight together.
template <int kCount>
struct SomePartials {
  DEVICE SomePartials(const HeadMerge& merge, int from, int step) {
    UNROLLED for (int n = 0; n < kCount; ++n) {
      const float* split = merge.partial(min(from + n * step, merge.last));
      tails[n] = load<Vector<float, 2>>(split + merge.a.head_size);
      sums[n] = load<Quad>(split + min(merge.column, merge.a.head_size));
    }
  }

  DEVICE void add(int n, float largest, Quad& sum, float& total) const {
    const float share = fast_exp2(tails[n][0] - largest);
    total = fmaf(share, tails[n][1], total);
    UNROLLED for (int i = 0; i < 4; ++i) sum[i] = fmaf(share, sums[n][i], sum[i]);
  }

  Quad sums[kCount];
  Vector<float, 2> tails[kCount];
};

struct WarpSums {
  Quad of[kMergeWarps][kWarp];
};

// Each warp of a block makes one sum.
DEVICE void merge_in_block(const AttentionArguments& a) {
  constexpr int kAtOnce = 6;
  const HeadMerge merge(a, blockIdx.x);
  await_inputs();
  if (!merge.exists) return;
  SomePartials<kAtOnce> some(merge, merge.first + warp_index(), kMergeWarps);
  float largest = kNoScore;
  for (int split = merge.first + thread_index(); split <= merge.last; split += kThreads)
    largest = fmaxf(largest, merge.partial(split)[a.head_size]);
  largest = reduce_block<kThreads>(largest, Largest());
  Quad sum{};
  float total = 0;
  ROLLED for (int from = merge.first + warp_index(); from <= merge.last;) {
    UNROLLED for (int n = 0; n < kAtOnce; ++n, from += kMergeWarps) {
      if (from <= merge.last) some.add(n, largest, sum, total);
    }
    if (from <= merge.last) some = {merge, from, kMergeWarps};
  }
  auto& sums = shared<WarpSums>().of;
  sums[warp_index()][lane_index()] = sum;
  total = reduce_block<kThreads>(lane_index() == 0 ? total : 0, Sum());
  if (warp_index() == 0) merge.write([&](int n) { return sums[n][lane_index()]; }, largest, total);
}

// One warp makes all the sums, for when rows are many. It adds the totals in the tree of reduce_block().
DEVICE void merge_in_warp(const AttentionArguments& a) {
  const HeadMerge merge(a, global_index() / kWarp);
  await_inputs();
  if (!merge.exists) return;
  SomePartials<kMergeWarps> some(merge, merge.first, 1);
  float largest = kNoScore;
  for (int split = merge.first + lane_index(); split <= merge.last; split += kWarp)
    largest = fmaxf(largest, merge.partial(split)[a.head_size]);
  largest = reduce_lanes(largest, Largest());
  Quad sums[kMergeWarps] = {};
  float totals[kMergeWarps];
  clear(totals);
  ROLLED for (int from = merge.first; from <= merge.last;) {
    UNROLLED for (int n = 0; n < kMergeWarps; ++n, ++from) {
      if (from <= merge.last) some.add(n, largest, sums[n], totals[n]);
    }
    if (from <= merge.last) some = {merge, from, 1};
  }
  UNROLLED for (int step = 1; step < kMergeWarps; step *= 2) {
    UNROLLED for (int n = 0; n < kMergeWarps; n += 2 * step) totals[n] += totals[n + step];
  }
  merge.write([&](int n) { return sums[n]; }, largest, totals[0]);
}

}  // namespace

SCORIA_KERNEL(merge_in_blocks, AttentionArguments, kThreads, 4, merge_in_block)
SCORIA_KERNEL(merge_in_warps, AttentionArguments, kThreads, 2, merge_in_warp)

}  // namespace scoria::cuda
