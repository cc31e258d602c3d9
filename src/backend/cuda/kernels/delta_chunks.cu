// The gated delta rule for prompt rows, in chunks. A chunk is the rows of one page, so where a prompt is cut
// changes no bit.
//
// With K, Q and V a chunk's unit keys, unit queries and values, S the state before it, b the strengths and
// e[i] the share of S that is left at row i, let G[i][j] = e[i] / e[j] for j <= i, and 0 above. Then
//   X = (I + diag(b) (G * K K^T, below the diagonal))^-1 diag(b)
//   R = V - diag(e) K S^T
//   outputs = diag(e) Q S^T + READ R,     READ = (G * Q K^T) X
//   S = e[last] S + (WRITE R)^T K,        WRITE = diag(G[last]) X
// One kernel makes READ and WRITE for all chunks at once, and a second carries S through them.
#include "backend/cuda/kernels/delta.cuh"

namespace scoria::cuda {
namespace {

constexpr int kTokenTiles = kDeltaChunk / 8;
constexpr float kLeastLogKept = -100;  // nothing is kept anyway, and differences of sums stay precise

static_assert(kDeltaChunk == kWarp && kDeltaChunk * kHeadLanes == kThreads);

template <int kKeySize>
DEVICE UnitHeads<kKeySize>& unit_heads_of(const DeltaArguments& a, int row, int head) {
  return static_cast<UnitHeads<kKeySize>*>(a.unit_heads)[int64_t{row} * a.key_heads + key_head_of(a, head)];
}

DEVICE ChunkTerms& terms_of(const DeltaArguments& a, int row, int head) {
  return a.terms[int64_t{row} * a.value_heads + head];
}

// The token and the first column that a lane points at, to load two right operands of eight tokens each.
DEVICE int right_token() {
  return lane_index() / 16 * 8 + lane_index() % 8;
}

DEVICE int right_column() {
  return lane_index() / 8 % 2 * 8;
}

// sums += left * (16 columns of 16 tokens)^T
DEVICE void multiply_tokens(float (&first)[4], float (&second)[4], const uint32_t (&left)[4],
                            const uint16_t* lane_columns) {
  uint32_t right[4];
  load_tiles(right, lane_columns);
  multiply_tiles(first, left, right[0], right[1]);
  multiply_tiles(second, left, right[2], right[3]);
}

// A block makes the terms of one chunk for one value head. kHeadLanes lanes take a token.
template <int kKeySize>
class ChunkSolver {
 public:
  DEVICE ChunkSolver(const DeltaArguments& a, int first_row, int rows)
      : a_(a), exists_(token() < rows), row_(first_row + min(token(), rows - 1)) {}

  DEVICE void run() const {
    read_token();
    sync_block();
    multiply_heads();
    if (warp_index() == 0) sum_logarithms();
    sync_block();
    for (int earlier = thread_index() % kHeadLanes; earlier <= token(); earlier += kHeadLanes) {
      const float share = share_between(token(), earlier);
      UNROLLED for (auto& products : work().products) products[earlier][token()] *= share;
    }
    sync_block();
    if (warp_index() == 0) solve();
    sync_block();
    if (exists_) write_terms();
  }

 private:
  struct Work {
    alignas(Quad) float products[2][kDeltaChunk][kDeltaChunk + 4];  // K Q^T, then K K^T
    Quad solved[kDeltaChunk][kHeadLanes];                           // X
    float log_kept[kDeltaChunk];
    float log_shares[kDeltaChunk];
    float strengths[kDeltaChunk];
  };

  static DEVICE Work& work() { return shared<Work>(); }
  static DEVICE PaddedHeads<kKeySize>* heads() {
    return reinterpret_cast<PaddedHeads<kKeySize>*>(dynamic_shared());
  }
  static DEVICE int head() { return static_cast<int>(blockIdx.x); }
  static DEVICE int token() { return thread_index() / kHeadLanes; }

  // A short chunk is filled with tokens that change nothing.
  DEVICE void read_token() const {
    using Head = SharedHead<kKeySize>;
    Head raw[2];
    raw[0].read(query_at(a_, row_, head()), a_.key_size);
    raw[1].read(key_at(a_, row_, head()), a_.key_size);
    const bool keeps = exists_ && head() % (a_.value_heads / a_.key_heads) == 0;
    UNROLLED for (int side = 0; side < 2; ++side) {
      const Head unit = raw[side].with_length(1, a_.epsilon);
      UNROLLED for (int i = 0; i < Head::kQuads; ++i) {
        const Quad& quad = unit.quads[i];
        const Words<2> halves{pack_halves(quad[0], quad[1]), pack_halves(quad[2], quad[3])};
        store(heads()[token()].of[side] + Head::column_of(i), halves);
        if (keeps) store(unit_heads_of<kKeySize>(a_, row_, head()).of[side] + Head::column_of(i), halves);
      }
    }
    if (thread_index() % kHeadLanes != 0) return;
    work().log_kept[token()] =
        exists_ ? clamped(log_kept(a_, head(), a_.decay[row_][head()]), kLeastLogKept, INFINITY) : 0;
    work().strengths[token()] = exists_ ? sigmoid(a_.strength[row_][head()]) : 0;
  }

  // Each warp makes a quarter of one product.
  static DEVICE void multiply_heads() {
    const int side = warp_index() / 4;
    const int first_key = warp_index() / 2 % 2 * 16;
    const int first_token = warp_index() % 2 * 16;
    const int lane = lane_index();
    float sums[2][4];
    clear(sums);
    UNROLLED for (int column = 0; column < kKeySize; column += 16) {
      uint32_t left[4];
      load_tiles(left, heads()[first_key + lane % 16].of[kKey] + column + lane / 16 * 8);
      multiply_tokens(sums[0], sums[1], left,
                      heads()[first_token + right_token()].of[side] + column + right_column());
    }
    UNROLLED for (int i = 0; i < 8; ++i) {
      work().products[side][first_key + lane / 4 + i % 4 / 2 * 8]
                     [first_token + i / 4 * 8 + lane % 4 * 2 + i % 2] = sums[i / 4][i % 4];
    }
  }

  static DEVICE void sum_logarithms() {
    float sum = 0;
    UNROLLED for (int i = 0; i < kDeltaChunk; ++i) sum += i <= lane_index() ? work().log_kept[i] : 0;
    work().log_shares[lane_index()] = sum;
  }

  static DEVICE float share_between(int later, int earlier) {
    return expf(work().log_shares[later] - work().log_shares[earlier]);
  }

  // Each lane finds a column of X, by forward substitution.
  static DEVICE void solve() {
    const int lane = lane_index();
    float column[kDeltaChunk];
    UNROLLED for (int i = 0; i < kDeltaChunk; ++i) column[i] = i == lane ? 1 : 0;
    UNROLLED for (int i = 0; i < kDeltaChunk; ++i) {
      column[i] *= work().strengths[i];
      UNROLLED for (int later = i + 1; later < kDeltaChunk; ++later) {
        column[later] = fmaf(-work().products[kKey][i][later], column[i], column[later]);
      }
    }
    UNROLLED for (int i = 0; i < kDeltaChunk; ++i) work().solved[i][lane / 4][lane % 4] = column[i];
  }

  DEVICE void write_terms() const {
    const int quad = thread_index() % kHeadLanes;
    Quad read{};
    for (int earlier = 0; earlier <= token(); ++earlier) {
      const Quad solved = work().solved[earlier][quad];
      UNROLLED for (int i = 0; i < 4; ++i) read[i] =
          fmaf(work().products[kQuery][earlier][token()], solved[i], read[i]);
    }
    const Quad own = work().solved[token()][quad];
    const float left = share_between(kDeltaChunk - 1, token());
    ChunkTerms& terms = terms_of(a_, row_, head());
    store(terms.read + 4 * quad, Words<2>{pack_halves(read[0], read[1]), pack_halves(read[2], read[3])});
    store(terms.write + 4 * quad,
          Words<2>{pack_halves(own[0] * left, own[1] * left), pack_halves(own[2] * left, own[3] * left)});
    if (quad == 0) terms.share = expf(work().log_shares[token()]);
  }

  const DeltaArguments& a_;
  const bool exists_;
  const int row_;
};

// Tiles of rows start on page boundaries, and are cut into chunks.
template <int kKeySize>
DEVICE void solve_chunks(const DeltaArguments& a) {
  constexpr int kTileChunks = kTileRows / kDeltaChunk;
  await_inputs();
  ROLLED for (int chunk = blockIdx.y; chunk < a.pass.counts->tiles * kTileChunks; chunk += gridDim.y) {
    const TileRecord tile = a.pass.tiles[chunk / kTileChunks];
    const RunRecord& run = a.pass.runs[tile.run];
    const int first_row = tile.first_row + chunk % kTileChunks * kDeltaChunk;
    const int rows = run.first_row + run.rows - first_row;
    if (rows > 0) ChunkSolver<kKeySize>(a, first_row, rows).run();
  }
}

// A warp carries kDeltaRows rows of one head's S through a run. Every product is transposed, so that one's
// sums are the next one's left operand. S stays in f32, and is rounded to f16 only as an operand.
template <int kKeySize>
class StateCarrier {
 public:
  DEVICE explicit StateCarrier(const DeltaArguments& a)
      : a_(a),
        run_(a.pass.runs[blockIdx.y]),
        head_(static_cast<int>(blockIdx.x) % a.value_heads),
        first_value_(static_cast<int>(blockIdx.x) / a.value_heads * kCarriedRows +
                     warp_index() * kDeltaRows) {}

  DEVICE void run() {
    // A warp beyond the head's values only helps to copy.
    const bool carries = first_value_ < a_.value_size;
    start_staging(0);
    clear(state_);
    if (carries && run_.state_before != nullptr) {
      each_pair([&](float* pair, int64_t at) {
        const auto stored = load<Pair>(run_.state_before + at);
        pair[0] = stored[0];
        pair[1] = stored[1];
      });
    }
    if (carries) read_values(0);
    ROLLED for (int first = 0; first < run_.rows; first += kDeltaChunk) {
      await_copies<0>();
      sync_block();
      if (first + kDeltaChunk < run_.rows) start_staging(first + kDeltaChunk);
      if (carries) take_chunk(first);
    }
    if (carries)
      each_pair([&](float* pair, int64_t at) { store(run_.state_after + at, Pair{pair[0], pair[1]}); });
  }

 private:
  using Pair = Vector<float, 2>;
  using TokenSums = float[kTokenTiles][4];

  static DEVICE StagedChunk<kKeySize>& staged(int first) {
    return reinterpret_cast<StagedChunk<kKeySize>*>(dynamic_shared())[first / kDeltaChunk % kDeltaStages];
  }

  // Of a lane's sum i, counting through the tiles. Columns are tokens, or in the state a key's dimensions.
  static DEVICE int column_of(int i) { return i / 4 * 8 + lane_index() % 4 * 2 + i % 2; }
  DEVICE int value_of(int i) const {
    return head_ * a_.value_size + first_value_ + lane_index() / 4 + i % 4 / 2 * 8;
  }

  // A short chunk repeats its last token. READ gives the repeats no weight, and their changes are dropped.
  DEVICE int row_of(int token) const { return run_.first_row + min(token, run_.rows - 1); }

  template <typename Visit>
  DEVICE void each_pair(Visit visit) {
    UNROLLED for (int i = 0; i < kKeySize / 2; i += 2) {
      if (const int column = column_of(i); column < a_.key_size)
        visit(&state_[i / 4][i % 4], a_.state_offset + int64_t{value_of(i)} * a_.key_size + column);
    }
  }

  template <typename Record>
  static DEVICE void start_copying(void* to, const Record& from) {
    constexpr int kStep = 16 * (kDeltaThreads / kDeltaChunk);
    UNROLLED for (int first = 0; first < static_cast<int>(sizeof from); first += kStep) {
      if (const int at = first + 16 * thread_index() % kStep; at < static_cast<int>(sizeof from))
        start_copy(static_cast<std::byte*>(to) + at, reinterpret_cast<const std::byte*>(&from) + at);
    }
  }

  DEVICE void start_staging(int first) const {
    const int token = thread_index() / (kDeltaThreads / kDeltaChunk);
    start_copying(&staged(first).heads[token], unit_heads_of<kKeySize>(a_, row_of(first + token), head_));
    start_copying(&staged(first).terms[token], terms_of(a_, row_of(first + token), head_));
    close_copy_group();
  }

  DEVICE void read_values(int first) {
    UNROLLED for (int i = 0; i < 4 * kTokenTiles; ++i) {
      values_[i / 4][i % 4] = values_at(a_, row_of(first + column_of(i)))[value_of(i)];
    }
  }

  DEVICE void take_chunk(int first) {
    const StagedChunk<kKeySize>& chunk = staged(first);
    TokenSums outputs;
    TokenSums residues;
    recall(chunk, outputs, residues);
    UNROLLED for (int i = 0; i < 4 * kTokenTiles; ++i) {
      const float share = chunk.terms[column_of(i)].share;
      outputs[i / 4][i % 4] *= share;
      residues[i / 4][i % 4] = fmaf(-share, residues[i / 4][i % 4], values_[i / 4][i % 4]);
    }
    read_values(first + kDeltaChunk);
    TokenSums changes;
    apply_terms(chunk, residues, outputs, changes);
    UNROLLED for (int i = 0; i < 4 * kTokenTiles; ++i) {
      if (const int token = first + column_of(i); token < run_.rows) {
        a_.output[run_.first_row + token][value_of(i)] = outputs[i / 4][i % 4] * query_length(a_);
      } else {
        changes[i / 4][i % 4] = 0;
      }
    }
    advance(chunk, changes);
  }

  // S Q^T and S K^T.
  DEVICE void recall(const StagedChunk<kKeySize>& chunk, TokenSums& by_queries, TokenSums& by_keys) const {
    clear(by_queries);
    clear(by_keys);
    UNROLLED for (int step = 0; step < kKeySize / 16; ++step) {
      uint32_t left[4];
      narrow_to_operand(state_[2 * step], state_[2 * step + 1], left);
      UNROLLED for (int tile = 0; tile < kTokenTiles; tile += 2) {
        const auto& heads = chunk.heads[8 * tile + right_token()].of;
        const int column = 16 * step + right_column();
        multiply_tokens(by_queries[tile], by_queries[tile + 1], left, heads[kQuery] + column);
        multiply_tokens(by_keys[tile], by_keys[tile + 1], left, heads[kKey] + column);
      }
    }
  }

  // READ and WRITE are zero above their diagonals.
  static DEVICE void apply_terms(const StagedChunk<kKeySize>& chunk, const TokenSums& residues,
                                 TokenSums& outputs, TokenSums& changes) {
    clear(changes);
    UNROLLED for (int earlier = 0; earlier < kTokenTiles; earlier += 2) {
      uint32_t left[4];
      narrow_to_operand(residues[earlier], residues[earlier + 1], left);
      UNROLLED for (int tile = earlier; tile < kTokenTiles; tile += 2) {
        const ChunkTerms& terms = chunk.terms[8 * tile + right_token()];
        const int column = 8 * earlier + right_column();
        multiply_tokens(outputs[tile], outputs[tile + 1], left, terms.read + column);
        multiply_tokens(changes[tile], changes[tile + 1], left, terms.write + column);
      }
    }
  }

  DEVICE void advance(const StagedChunk<kKeySize>& chunk, const TokenSums& changes) {
    const float kept = chunk.terms[kDeltaChunk - 1].share;
    UNROLLED for (int i = 0; i < kKeySize / 2; ++i) state_[i / 4][i % 4] *= kept;
    UNROLLED for (int tokens = 0; tokens < kTokenTiles; tokens += 2) {
      uint32_t left[4];
      narrow_to_operand(changes[tokens], changes[tokens + 1], left);
      const uint16_t* key = chunk.heads[8 * tokens + lane_index() % 16].of[kKey] + lane_index() / 16 * 8;
      UNROLLED for (int tile = 0; tile < kKeySize / 8; tile += 2) {
        uint32_t right[4];
        load_transposed_tiles(right, key + 8 * tile);
        multiply_tiles(state_[tile], left, right[0], right[1]);
        multiply_tiles(state_[tile + 1], left, right[2], right[3]);
      }
    }
  }

  const DeltaArguments& a_;
  const RunRecord run_;
  const int head_;
  const int first_value_;  // within the head

  float state_[kKeySize / 8][4];
  TokenSums values_;  // of the next chunk, read a chunk ahead
};

template <int kKeySize>
DEVICE void carry_state(const DeltaArguments& a) {
  await_inputs();
  if (static_cast<int>(blockIdx.y) < a.pass.counts->runs) StateCarrier<kKeySize>(a).run();
}

}  // namespace

SCORIA_KERNEL(delta_solve_128, DeltaArguments, kThreads, 4, solve_chunks<128>)
SCORIA_KERNEL(delta_solve_256, DeltaArguments, kThreads, 2, solve_chunks<256>)
SCORIA_KERNEL(delta_carry_128, DeltaArguments, kDeltaThreads, 2, carry_state<128>)
SCORIA_KERNEL(delta_carry_256, DeltaArguments, kDeltaThreads, 1, carry_state<256>)

}  // namespace scoria::cuda
