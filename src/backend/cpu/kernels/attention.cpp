// Attention over one split of keys, as two float products with a softmax between them. A few queries read
// pages directly, and many expand them first. Both ways round alike.
#include <algorithm>
#include <array>
#include <cmath>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/kernels/attention.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels/kv_codes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace scoria::cpu::HWY_NAMESPACE {
namespace {

constexpr int kSplitPages = kSplitKeys / kPageTokens;
constexpr int kPagesPerExpansion = kExpandedColumns / kPageTokens;
constexpr int kMostDirectRows = 8;
constexpr int kPageBlockBytes = kPageTokens * kBlockColumns * 2;
constexpr int kExpandedBlockBytes = kPageTokens * kBlockColumns * sizeof(float);

void store_codes(const float* key, const float* value, const HeadPages& head, int position) {
  const auto [key_bits, value_bits] = head.format;
  for (int block = 0; block < head.size / kKvGroupSize; ++block) {
    pack_keys(quantize_group(key + block * kKvGroupSize, key_bits), key_bits, position % kPageTokens,
              head.keys(position / kPageTokens) + block * head.key_block_bytes());
    pack_values(quantize_group(value + block * kKvGroupSize, value_bits), value_bits, position % kPageTokens,
                head.values(position / kPageTokens) + block * head.value_block_bytes());
  }
}

void store(const float* key, const float* value, const HeadPages& head, int position) {
  if (head.format.is_quantized()) return store_codes(key, value, head, position);
  const int token = position % kPageTokens;
  auto* keys = as<hwy::float16_t>(head.keys(position / kPageTokens)) + token;
  auto* values = as<hwy::float16_t>(head.values(position / kPageTokens)) + token * kLanes;
  constexpr auto kF16 = kNarrow<hwy::float16_t>;
  for (int first = 0; first < head.size; first += kWidth) {
    hwy::float16_t narrow[kWidth];
    hn::StoreU(hn::DemoteTo(kF16, hn::LoadU(kF32, key + first)), kF16, narrow);
    SCORIA_UNROLL for (int i = 0; i < kWidth; ++i) keys[(first + i) * kPageTokens] = narrow[i];
    hn::StoreU(hn::DemoteTo(kF16, hn::LoadU(kF32, value + first)), kF16,
               values + first / kLanes * kPageTokens * kLanes + first % kLanes);
  }
}

class Split {
 public:
  explicit Split(const SplitAttention& split)
      : s_(split),
        blocks_(split.head.size / kBlockColumns),
        key_block_bytes_(split.head.key_block_bytes()),
        value_block_bytes_(split.head.value_block_bytes()),
        first_page_(split.begin / kPageTokens),
        key_limit_(kSplitKeys - split.begin % kSplitKeys),
        keys_(visible_to(split.rows - 1)),
        pages_(ceil_div(keys_, kPageTokens)),
        prefetch_share_(
            round_up(ceil_div(kPagesPerExpansion * key_block_bytes_, ceil_div(split.rows, kFloatTileRows)),
                     kCacheLine)) {}

  void attend() {
    if (s_.rows > kMostDirectRows) {
      score_expanded();
      weigh();
      mix_expanded();
      return;
    }
    list_reads();
    is_quantized() ? score_codes() : score_directly();
    weigh();
    is_quantized() ? mix_codes() : mix_directly();
  }

 private:
  bool is_quantized() const { return s_.head.format.is_quantized(); }
  int position_of(int row) const { return s_.first_position + row / s_.group; }
  int visible_to(int row) const {
    return std::clamp(s_.visible.end(position_of(row)) - s_.begin, 0, key_limit_);
  }
  int behind_window_of(int row) const {
    return std::clamp(s_.visible.begin(position_of(row)) - s_.begin, 0, keys_);
  }
  const std::byte* keys(int page, int block = 0) const {
    return s_.head.keys(first_page_ + page) + block * key_block_bytes_;
  }
  const std::byte* values(int page, int block = 0) const {
    return s_.head.values(first_page_ + page) + block * value_block_bytes_;
  }
  const std::byte* query(int row, int block) const {
    return s_.queries + kFloatTiling.offset(row, blocks_) + block * kFloatTiling.block_bytes();
  }
  std::byte* scores(int row, int page) const {
    return s_.scores + kFloatTiling.offset(row, kSplitPages) + page * kFloatTiling.block_bytes();
  }
  float* partial(int row) const { return s_.partials + row * partial_floats(s_.head.size); }

  // Direct reads go through four pages while they prefetch the next four side by side, which is faster than
  // one stream. Each stream starts in another quarter of its page, or all would fall into the same cache
  // sets. `first` is the index of page 0 in reads_.
  std::array<const std::byte*, kStrips> ahead_of(int first, int page, int block, int block_bytes) const {
    const int next = first + page / kStrips * kStrips + kStrips;
    std::array<const std::byte*, kStrips> ahead;
    for (int i = 0; i < kStrips; ++i)
      ahead[i] = reads_[next + i] + ((page + i) % kStrips * blocks_ + block) * block_bytes / kStrips;
    return ahead;
  }

  // The keys, the values, then the next split's first keys, each filled up to a multiple of four pages.
  void list_reads() {
    const int available = ceil_div(s_.visible.end(position_of(s_.rows - 1)) - s_.begin, kPageTokens);
    const int padded = round_up(pages_, kStrips);
    for (int page = 0; page < padded; ++page) {
      reads_[page] = keys(std::min(page, pages_ - 1));
      reads_[padded + page] = values(std::min(page, pages_ - 1));
    }
    for (int i = 0; i < kStrips; ++i)
      reads_[2 * padded + i] = keys(std::min(key_limit_ / kPageTokens + i, available - 1));
  }

  void score_directly() const {
    for (int page = 0; page < pages_; ++page) {
      const auto ahead = ahead_of(0, page, 0, kPageBlockBytes);
      for_each_run<kFloatTileRows>(s_.rows, [&](int row, auto count) HWY_ATTR {
        multiply_panel<PageGroup, count>(
            {keys(page)},
            {s_.head.size, query(row, 0), as<float>(scores(row, page)), kLanes, false, ahead.data()});
      });
    }
  }

  void mix_directly() const {
    for (int page = 0; page < pages_; ++page) {
      // Positions past the last query may hold anything, and even a weight of zero would let a NaN through.
      const int count_in_page = std::min(kPageTokens, keys_ - page * kPageTokens);
      for (int block = 0; block < blocks_; ++block) {
        const auto ahead = ahead_of(round_up(pages_, kStrips), page, block, kPageBlockBytes);
        for_each_run<kFloatTileRows>(s_.rows, [&](int row, auto count) HWY_ATTR {
          multiply_panel<PageGroup, count>({values(page, block)},
                                           {count_in_page, scores(row, page), partial(row) + block * kLanes,
                                            partial_floats(s_.head.size), page > 0, ahead.data()});
        });
      }
    }
  }

  void prefetch_codes(int first, int page, int block, int block_bytes) const {
    for (const std::byte* ahead : ahead_of(first, page, block, block_bytes))
      prefetch_range(ahead, block_bytes / kStrips);
  }

  void score_codes() const {
    BlockUnpacker unpacker;
    for (int page = 0; page < pages_; ++page) {
      for (int block = 0; block < blocks_; ++block) {
        prefetch_codes(0, page, block, key_block_bytes_);
        const CodePanel codes = unpacker.keys(keys(page, block), s_.head.format.key_bits);
        for_each_run<kFloatTileRows>(s_.rows, [&](int row, auto count) HWY_ATTR {
          multiply_panel<KeyCodes, count>(
              codes, {kBlockColumns, query(row, block), as<float>(scores(row, page)), kLanes, block > 0});
        });
      }
    }
  }

  void mix_codes() const {
    BlockUnpacker unpacker;
    for (int page = 0; page < pages_; ++page) {
      const int count_in_page = std::min(kPageTokens, keys_ - page * kPageTokens);
      for (int block = 0; block < blocks_; ++block) {
        prefetch_codes(round_up(pages_, kStrips), page, block, value_block_bytes_);
        const CodePanel codes = unpacker.values(values(page, block), s_.head.format.value_bits);
        for_each_run<kFloatTileRows>(s_.rows, [&](int row, auto count) HWY_ATTR {
          multiply_panel<ValueCodes, count>(codes,
                                            {count_in_page, scores(row, page), partial(row) + block * kLanes,
                                             partial_floats(s_.head.size), page > 0});
        });
      }
    }
  }

  void expand_keys(const std::byte* first_block, int columns) const {
    if (!is_quantized()) return expand_panel<PageGroup>({first_block}, columns, s_.expansion);
    BlockUnpacker unpacker;
    for (int i = 0; i < columns / kBlockColumns; ++i) {
      expand_panel<KeyCodes>(unpacker.keys(first_block + i * key_block_bytes_, s_.head.format.key_bits),
                             kBlockColumns, s_.expansion + i * kExpandedBlockBytes);
    }
  }

  void expand_values(const std::byte* block, std::byte* out) const {
    if (!is_quantized()) return expand_panel<PageGroup>({block}, kPageTokens, out);
    BlockUnpacker unpacker;
    expand_panel<ValueCodes>(unpacker.values(block, s_.head.format.value_bits), kPageTokens, out);
  }

  void score_expanded() const {
    for (int page = 0; page < pages_; ++page) {
      for (int first = 0; first < s_.head.size; first += kExpandedColumns) {
        const int columns = std::min(kExpandedColumns, s_.head.size - first);
        const int64_t offset = first / kBlockColumns * key_block_bytes_;
        expand_keys(keys(page) + offset, columns);
        const std::byte* ahead = (page + 1 < pages_ ? keys(page + 1) : values(0)) + offset;
        for_each_run<kFloatTileRows>(s_.rows, [&](int row, auto count) HWY_ATTR {
          prefetch_range(ahead + row / kFloatTileRows * prefetch_share_, prefetch_share_);
          multiply_panel<ExpandedGroup, count>(
              {s_.expansion},
              {columns, query(row, first / kBlockColumns), as<float>(scores(row, page)), kLanes, first > 0});
        });
      }
    }
  }

  void mix_expanded() const {
    for (int page = 0; page < pages_; page += kPagesPerExpansion) {
      const int columns = std::min(kExpandedColumns, keys_ - page * kPageTokens);
      for (int block = 0; block < blocks_; ++block) {
        for (int i = 0; i * kPageTokens < columns; ++i) {
          expand_values(values(page + i, block), s_.expansion + i * kExpandedBlockBytes);
        }
        for_each_run<kFloatTileRows>(s_.rows, [&](int row, auto count) HWY_ATTR {
          multiply_panel<ExpandedGroup, count>({s_.expansion},
                                               {columns, scores(row, page), partial(row) + block * kLanes,
                                                partial_floats(s_.head.size), page > 0});
        });
      }
    }
  }

  void weigh() const {
    for (int row = 0; row < s_.rows; ++row) softmax(row);
  }

  // Turns a row's scores into weights. Keys that it must not see get zero, which changes no sum.
  void softmax(int row) const {
    constexpr int kPageStride = kFloatTileRows * kPageTokens;
    float* const begin = as<float>(scores(row, 0));
    float* const end = begin + pages_ * kPageStride;
    const auto hide = [&](unsigned first, unsigned last) {
      for (unsigned key = first; key < last; ++key)
        begin[key / kPageTokens * kPageStride + key % kPageTokens] = -INFINITY;
    };
    hide(0, behind_window_of(row));
    hide(visible_to(row), pages_ * kPageTokens);
    Floats maxima[kVectors];
    Floats sums[kVectors];
    SCORIA_UNROLL for (int i = 0; i < kVectors; ++i) {
      maxima[i] = hn::Load(kF32, begin + i * kWidth);
      sums[i] = hn::Zero(kF32);
    }
    for (float* page = begin + kPageStride; page < end; page += kPageStride) {
      SCORIA_UNROLL for (int i = 0; i < kVectors; ++i) maxima[i] =
          hn::Max(maxima[i], hn::Load(kF32, page + i * kWidth));
    }
    SCORIA_UNROLL for (int i = 1; i < kVectors; ++i) maxima[0] = hn::Max(maxima[0], maxima[i]);
    const Floats largest = hn::MaxOfLanes(kF32, maxima[0]);
    for (float* page = begin; page < end; page += kPageStride) {
      SCORIA_UNROLL for (int i = 0; i < kVectors; ++i) {
        const Floats weights = exp2(hn::Sub(hn::Load(kF32, page + i * kWidth), largest));
        hn::Store(weights, kF32, page + i * kWidth);
        sums[i] = hn::Add(sums[i], weights);
      }
    }
    SCORIA_UNROLL for (int i = 1; i < kVectors; ++i) sums[0] = hn::Add(sums[0], sums[i]);
    partial(row)[s_.head.size] = hn::GetLane(largest);
    partial(row)[s_.head.size + 1] = hn::ReduceSum(kF32, sums[0]);
  }

  const SplitAttention s_;
  const int blocks_;  // of a head
  const int key_block_bytes_;
  const int value_block_bytes_;
  const int first_page_;
  const int key_limit_;  // from `begin` to the end of the split
  const int keys_;       // that the last query sees
  const int pages_;
  const int prefetch_share_;  // bytes for each tile of queries
  std::array<const std::byte*, 2 * kSplitPages + kStrips> reads_;
};

void attend(const SplitAttention& split) {
  Split(split).attend();
}

void merge(const float* partial, int size, float* total) {
  const float largest = std::max(total[size], partial[size]);
  const Floats old_weight = exp2(hn::Set(kF32, total[size] - largest));
  const Floats new_weight = exp2(hn::Set(kF32, partial[size] - largest));
  for (int i = 0; i < size; i += kWidth) {
    const Floats old_part = hn::Mul(hn::Load(kF32, total + i), old_weight);
    hn::Store(hn::MulAdd(hn::Load(kF32, partial + i), new_weight, old_part), kF32, total + i);
  }
  total[size] = largest;
  total[size + 1] = total[size + 1] * hn::GetLane(old_weight) + partial[size + 1] * hn::GetLane(new_weight);
}

}  // namespace

AttentionKernels attention_kernels() {
  return {kFloatTiling, store, attend, merge};
}

}  // namespace scoria::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
