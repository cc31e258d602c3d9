// Attention for prompt rows on Hopper. Each of a block's two warpgroups has half of its rows. The second runs
// half a turn behind the first, so that one's softmax overlaps the other's products.
#include "backend/cuda/kernels/prefill_attention.cuh"

namespace scoria::cuda {
namespace {

template <int kHeadSize, int kKeys = WarpgroupAttentionShape{kHeadSize}.keys()>
class WarpgroupAttention : TileSoftmax<kHeadSize, kHeadSize, 1, kKeys> {
  using Base = TileSoftmax<kHeadSize, kHeadSize, 1, kKeys>;
  using Base::a_, Base::all_keys_, Base::sums_;
  using Scores = Base::Scores;

 public:
  DEVICE WarpgroupAttention(const AttentionArguments& a, const TileRecord& tile)
      : Base(a, tile),
        first_key_(all_keys_.first / kKeys * kKeys),
        turns_((all_keys_.last - first_key_) / kKeys + 1),
        key_offset_(this->offset_of(Side::keys)) {}

  DEVICE void run() {
    if (shared_address(dynamic_shared()) % 1024 != 0) __trap();
    const bool lags = thread_index() >= kThreads / 2;
    find_pages(0);
    start_loading_queries();
    start_loading(0);
    if (lags) meet(0);
    Scores scores;
    clear(scores);
    ROLLED for (int turn = 0; turn < turns_; ++turn) {
      if (!lags) meet(turn);
      score(scores, turn);
      if (lags) meet(turn + 1);
      this->mask(scores, first_key_ + turn * kKeys);
      this->weigh(scores);
      mix_values(scores, turn);
    }
    if (!lags) meet(turns_);
    this->write();
  }

 private:
  using Shape = WarpgroupAttentionShape;
  static constexpr int kPanels = kHeadSize / kPanelColumns;
  static constexpr int kPages = kKeys / kPageKeys;
  static constexpr int kQueryPanelBytes = kTileRows * kPanelRowBytes;
  static constexpr int kKeyPanelBytes = kKeys * kPanelRowBytes;

  // Shared memory holds the queries' panels, then the stages of keys, then those of values.
  static DEVICE std::byte* staged(Side side, uint32_t turn) {
    const int stage =
        side == Side::keys ? turn % Shape::kKeyStages : Shape::kKeyStages + turn % Shape::kValueStages;
    return dynamic_shared() + kPanels * (kQueryPanelBytes + stage * kKeyPanelBytes);
  }

  // A thread copies one piece of each panel, for one row in every kPageKeys.
  static DEVICE int own_row() { return thread_index() / 8; }
  static DEVICE int own_place() { return panel_offset(own_row(), thread_index() % 8); }

  DEVICE int position_in(int turn, int page) const {
    return this->readable(first_key_ + turn * kKeys + page * kPageKeys + own_row());
  }

  DEVICE void find_pages(int turn) {
    UNROLLED for (int page = 0; page < kPages; ++page) pages_[page] = this->page_of(position_in(turn, page));
  }

  DEVICE void start_loading_queries() const {
    UNROLLED for (int first = 0; first < kTileRows; first += kPageKeys) {
      const uint16_t* query = this->query_of(first + own_row()) + thread_index() % 8 * 8;
      UNROLLED for (int panel = 0; panel < kPanels; ++panel) {
        start_copy(dynamic_shared() + panel * kQueryPanelBytes + first * kPanelRowBytes + own_place(),
                   query + panel * kPanelColumns);
      }
    }
  }

  // It also asks for the next turn's pages, so that nothing waits for their addresses.
  DEVICE void start_loading(int turn) {
    a_.kv_bits == 16 ? start_copying(turn) : expand_quantized(turn);
    close_copy_group();
    find_pages(turn + 1);
  }

  DEVICE void start_copying(int turn) const {
    constexpr int kSheetBytes = sheet_bytes(16);
    const int piece = thread_index() % 8;
    std::byte* const to[] = {staged(Side::keys, turn) + own_place(),
                             staged(Side::values, turn) + own_place()};
    UNROLLED for (int page = 0; page < kPages; ++page) {
      const int key = position_in(turn, page) & (kPageKeys - 1);
      const std::byte* from =
          pages_[page] + key_offset_ + (piece / 4 * kSheetBytes + key * 2 * kChunk + piece % 4 * 16);
      UNROLLED for (int i = 0; i < 2 * kPanels; ++i) {
        start_copy(to[i / kPanels] + i % kPanels * kKeyPanelBytes + page * kPageKeys * kPanelRowBytes,
                   from + 2 * i * kSheetBytes);
      }
    }
  }

  DEVICE void expand_quantized(int turn) const {
    const int piece = thread_index() % 8;
    UNROLLED for (int i = 0; i < 2; ++i) {
      const auto side = static_cast<Side>(i);
      const int64_t offset = this->offset_of(side);
      const int bytes = sheet_bytes(code_bits(a_.kv_bits, side));
      ROLLED for (int panel = 0; panel < kPanels; ++panel) {
        Words<4> pieces[kPages];
        UNROLLED for (int page = 0; page < kPages; ++page) {
          pieces[page] = this->read_quantized(pages_[page] + offset + (2 * panel + piece / 4) * bytes, side,
                                              position_in(turn, page) & (kPageKeys - 1), piece % 4);
        }
        UNROLLED for (int page = 0; page < kPages; ++page) {
          store(staged(side, turn) + panel * kKeyPanelBytes + page * kPageKeys * kPanelRowBytes + own_place(),
                pieces[page]);
        }
      }
    }
  }

  // After this, the turn's keys and values are there. Those of the turn before it are still needed for the
  // lagging warpgroup's values, but no longer for its scores.
  DEVICE void meet(int turn) {
    await_copies<0>();
    publish_to_products();
    sync_from_anywhere<kThreads>();
    if (turn + 1 < turns_) start_loading(turn + 1);
  }

  DEVICE void score(Scores& scores, int turn) const {
    const std::byte* queries = dynamic_shared() + thread_index() / (kThreads / 2) * (kQueryPanelBytes / 2);
    const std::byte* keys = staged(Side::keys, turn);
    pin(scores[0]);
    open_product_group();
    UNROLLED for (int step = 0; step < 4 * kPanels; ++step) {
      start_shared_product(scores[0], queries + step / 4 * kQueryPanelBytes, keys + step / 4 * kKeyPanelBytes,
                           step % 4, step > 0);
    }
    close_product_group();
    await_products<0>();
    pin(scores[0]);
  }

  DEVICE void mix_values(const Scores& weights, int turn) {
    const std::byte* values = staged(Side::values, turn);
    uint32_t left[kKeys / 16][4];
    UNROLLED for (int step = 0; step < kKeys / 16; ++step) {
      narrow_to_operand(weights[0][2 * step], weights[0][2 * step + 1], left[step]);
      pin(left[step]);
    }
    pin(sums_[0]);
    open_product_group();
    UNROLLED for (int step = 0; step < kKeys / 16; ++step) {
      UNROLLED for (int panel = 0; panel < kPanels; ++panel) {
        start_transposed_product(&sums_[0][8 * panel], left[step],
                                 values + panel * kKeyPanelBytes + 16 * step * kPanelRowBytes);
      }
    }
    close_product_group();
    await_products<0>();
    pin(sums_[0]);
  }

  const int first_key_;
  const int turns_;
  const int64_t key_offset_;
  const std::byte* pages_[kPages];  // of the thread's keys, in the turn that is loaded next
};

}  // namespace

#define SCORIA_WARPGROUP_ATTENTION(size)                                     \
  SCORIA_KERNEL(warpgroup_attention_##size, AttentionArguments, kThreads, 1, \
                attend_tile<WarpgroupAttention<size>>)
SCORIA_WARPGROUP_ATTENTION(64)
SCORIA_WARPGROUP_ATTENTION(128)
SCORIA_WARPGROUP_ATTENTION(256)

}  // namespace scoria::cuda
