// Attention for prompt rows on Hopper. Each of the two warpgroups that multiply has half of a block's rows,
// and one's softmax overlaps the other's products.
#include "backend/cuda/kernels/prefill_attention.cuh"
#include "backend/cuda/kernels/ring.cuh"

namespace scoria::cuda {
namespace {

// Two warpgroups take turns at the matrix units. Left alone they would keep in step, and overlap nothing.
class Baton {
 public:
  static DEVICE void open() {
    if (thread_index() < 2) arm(shared<Signals>().of[thread_index()], kThreads / 2 / kWarp);
  }

  // The first warpgroup starts with it.
  DEVICE void take() { await_phase(shared<Signals>().of[side()], (taken_++ + 1 - side()) % 2); }
  static DEVICE void pass() { arrive_if(lane_index() == 0, shared<Signals>().of[1 - side()]); }

 private:
  struct Signals {
    Signal of[2];
  };

  static DEVICE int side() { return thread_index() / (kThreads / 2); }

  int taken_ = 0;
};

template <int kHeadSize, int kKeys = WarpgroupAttentionShape{kHeadSize}.keys()>
class WarpgroupAttention : TileSoftmax<kHeadSize, kHeadSize, 1, kKeys> {
  using Base = TileSoftmax<kHeadSize, kHeadSize, 1, kKeys>;
  using Base::a_, Base::all_keys_, Base::sums_;
  using Scores = Base::Scores;

 public:
  DEVICE WarpgroupAttention(const AttentionArguments& a, const TileRecord& tile)
      : Base(a, tile), first_key_(all_keys_.first / kKeys * kKeys) {}

  DEVICE void run() {
    keys_.open(kThreads);
    values_.open(kThreads);
    baton_.open();
    divide_work<kThreads, 72>(
        [&] { a_.kv_bits == 16  ? fill<16>()
              : a_.kv_bits == 8 ? fill<8>()
                                : fill<4>(); }, [&] { attend(); });
  }

 private:
  static constexpr int kStages = WarpgroupAttentionShape::kStages;
  static constexpr int kPanels = kHeadSize / kPanelColumns;
  static constexpr int kPages = kKeys / kPageKeys;
  static constexpr int kQueryPanelBytes = kTileRows * kPanelRowBytes;
  static constexpr int kKeyPanelBytes = kKeys * kPanelRowBytes;
  // A copier takes one piece of each panel, for one row in every so many.
  static constexpr int kRowStep = kCopiers / 8;

  // Shared memory holds the queries' panels, then the stages of keys, then those of values.
  static DEVICE std::byte* staged(Side side, int stage) {
    return dynamic_shared() +
           kPanels * (kQueryPanelBytes + ((side == Side::keys ? 0 : kStages) + stage) * kKeyPanelBytes);
  }

  static DEVICE int own_row() { return static_cast<int>(threadIdx.x % kCopiers / 8); }
  static DEVICE int own_piece() { return static_cast<int>(threadIdx.x % 8); }
  static DEVICE int own_place() { return panel_offset(own_row(), own_piece()); }

  template <int kKvBits>
  DEVICE void fill() {
    UNROLLED for (int first = 0; first < kTileRows; first += kRowStep) {
      const uint16_t* query = this->query_of(first + own_row()) + 8 * own_piece();
      UNROLLED for (int panel = 0; panel < kPanels; ++panel) {
        start_copy(dynamic_shared() + panel * kQueryPanelBytes + first * kPanelRowBytes + own_place(),
                   query + panel * kPanelColumns);
      }
    }
    close_copy_group();
    if (kKvBits != 16) await_copies<0>();
    ROLLED for (int first = first_key_; first <= all_keys_.last; first += kKeys) {
      const std::byte* pages[kPages];
      UNROLLED for (int page = 0; page < kPages; ++page) pages[page] =
          this->page_of(this->readable(first + page * kPageKeys));
      fill_stage<code_bits(kKvBits, Side::keys)>(keys_, Side::keys, pages, first);
      fill_stage<kKvBits>(values_, Side::values, pages, first);
    }
  }

  template <int kBits>
  DEVICE void fill_stage(auto& ring, Side side, const std::byte* const (&pages)[kPages], int first) const {
    constexpr int kRows = kKeys / kRowStep;
    const int64_t offset = this->offset_of(side) + own_piece() / 4 * sheet_bytes(kBits);
    const auto sheet = [&](int row, int panel) {
      return pages[row * kRowStep / kPageKeys] + offset + 2 * panel * sheet_bytes(kBits);
    };
    const auto key = [&](int row) {
      return this->readable(first + row * kRowStep + own_row()) & (kPageKeys - 1);
    };
    const auto place = [&](int row, int panel) {
      return staged(side, ring.stage()) + own_place() + panel * kKeyPanelBytes +
             row * kRowStep * kPanelRowBytes;
    };
    ring.await_room();
    if constexpr (kBits == 16) {
      UNROLLED for (int i = 0; i < kRows * kPanels; ++i) {
        const int row = i / kPanels;
        start_copy(place(row, i % kPanels),
                   sheet(row, i % kPanels) + (key(row) * 2 * kChunk + own_piece() % 4 * 16));
      }
      ring.hand_over_copies();
    } else {
      ROLLED for (int panel = 0; panel < kPanels; ++panel) {
        Words<4> pieces[kRows];
        UNROLLED for (int row = 0; row < kRows; ++row) pieces[row] =
            read_piece<kBits>(sheet(row, panel), key(row), own_piece() % 4);
        UNROLLED for (int row = 0; row < kRows; ++row) store(place(row, panel), pieces[row]);
      }
      ring.hand_over_stores();
    }
    ring.advance();
  }

  DEVICE void attend() {
    Scores scores;
    clear(scores);
    baton_.take();
    ROLLED for (int first = first_key_; first <= all_keys_.last; first += kKeys) {
      score(scores);
      this->mask(scores, first);
      this->weigh(scores);
      mix_values(scores);
    }
    baton_.pass();
    this->write();
  }

  DEVICE void score(Scores& scores) {
    const std::byte* queries = dynamic_shared() + thread_index() / (kThreads / 2) * (kQueryPanelBytes / 2);
    const std::byte* keys = staged(Side::keys, keys_.stage());
    keys_.await_contents();
    pin(scores[0]);
    open_product_group();
    UNROLLED for (int step = 0; step < 4 * kPanels; ++step) {
      start_shared_product(scores[0], queries + step / 4 * kQueryPanelBytes, keys + step / 4 * kKeyPanelBytes,
                           step % 4, step > 0);
    }
    close_product_group();
    baton_.pass();
    await_products<0>();
    pin(scores[0]);
    keys_.advance();
    keys_.release_previous();
  }

  DEVICE void mix_values(const Scores& weights) {
    const std::byte* values = staged(Side::values, values_.stage());
    values_.await_contents();
    uint32_t left[kKeys / 16][4];
    UNROLLED for (int step = 0; step < kKeys / 16; ++step) {
      narrow_to_operand(weights[0][2 * step], weights[0][2 * step + 1], left[step]);
      pin(left[step]);
    }
    pin(sums_[0]);
    baton_.take();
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
    values_.advance();
    values_.release_previous();
  }

  const int first_key_;
  Ring<kStages, 0> keys_;
  Ring<kStages, 1> values_;
  Baton baton_;
};

}  // namespace

#define SCORIA_WARPGROUP_ATTENTION(size)                                                \
  SCORIA_KERNEL(warpgroup_attention_##size, AttentionArguments, kThreads + kCopiers, 1, \
                attend_tile<WarpgroupAttention<size>>)
SCORIA_WARPGROUP_ATTENTION(64)
SCORIA_WARPGROUP_ATTENTION(128)
SCORIA_WARPGROUP_ATTENTION(256)

}  // namespace scoria::cuda
