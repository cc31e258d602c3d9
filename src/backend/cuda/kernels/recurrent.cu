// Layers that carry a state. Both go token by token in either role, so a prompt can be cut anywhere.
#include "backend/cuda/kernels/base.cuh"

namespace scoria::cuda {
namespace {

// A thread takes one channel of one row. The thread of a run's first row alone touches the state, which may
// be updated in place, so it also takes the other rows that reach back into it.
DEVICE void convolve(const ConvolutionArguments& a) {
  const int row = blockIdx.y;
  const int channel = global_index();
  await_inputs();
  if (row >= a.pass.counts->rows || channel >= a.width) return;
  const RunRecord& run = a.pass.runs[a.pass.rows[row].run];
  const int index = row - run.first_row;
  const int kept = a.taps - 1;
  if (index > 0 && index < kept) return;
  const auto state_index = [&](int age) { return a.state_offset + int64_t{age} * a.width + channel; };
  const auto input = [&](int at) {
    if (at >= 0) return a.input[run.first_row + at][channel];
    return run.state_before != nullptr ? run.state_before[state_index(kept + at)] : 0.0F;
  };
  for (int at = index; at < (index == 0 ? min(kept, run.rows) : index + 1); ++at) {
    float sum = 0;
    UNROLLED_4 for (int tap = 0; tap < a.taps; ++tap) sum =
        fmaf(a.weights[channel * a.taps + tap], input(at - kept + tap), sum);
    a.output[run.first_row + at][channel] = a.silu ? sum * sigmoid(sum) : sum;
  }
  // Oldest first, so that no entry is overwritten before it is read.
  for (int age = 0; index == 0 && age < kept; ++age)
    run.state_after[state_index(age)] = input(run.firm_rows - kept + age);
}

constexpr int kRowLanes = kDeltaThreads / kDeltaRows;  // that share one row of the state
constexpr int kStagedTokens = kDeltaThreads / kRowLanes;

// What a block needs of some tokens. Keys and queries have unit length, and zeros up to kKeySize.
template <int kKeySize>
struct StagedTokens {
  Quad keys[kStagedTokens][kKeySize / 4];
  Quad queries[kStagedTokens][kKeySize / 4];
  float values[kStagedTokens][kDeltaRows];
  float kept[kStagedTokens];
  float strengths[kStagedTokens];
};

// One token's share of StagedTokens, on its way from memory. kRowLanes lanes hold it.
template <int kKeySize>
struct RawToken {
  static constexpr int kQuads = kKeySize / 4 / kRowLanes;

  Quad key[kQuads];
  Quad query[kQuads];
  float values[kDeltaRows / kRowLanes];
  float decay;
  float strength;

  DEVICE void read(const DeltaArguments& a, int row, int head, int first_value) {
    const int lane = thread_index() % kRowLanes;
    const float* queries = a.input[row] + head / (a.value_heads / a.key_heads) * a.key_size;
    UNROLLED for (int i = 0; i < kQuads; ++i) {
      query[i] = load_quad(queries, 4 * (i * kRowLanes + lane), a.key_size);
      key[i] = load_quad(queries + a.key_heads * a.key_size, 4 * (i * kRowLanes + lane), a.key_size);
    }
    UNROLLED for (int i = 0; i < kDeltaRows / kRowLanes; ++i) {
      values[i] = a.input[row][2 * a.key_heads * a.key_size + first_value + i * kRowLanes + lane];
    }
    decay = a.decay[row][head];
    strength = a.strength[row][head];
  }

  DEVICE void stage(const DeltaArguments& a, int head, StagedTokens<kKeySize>& staged) const {
    const int token = thread_index() / kRowLanes;
    const int lane = thread_index() % kRowLanes;
    store_unit(key, 1, a.epsilon, staged.keys[token]);
    store_unit(query, rsqrtf(static_cast<float>(a.key_size)), a.epsilon, staged.queries[token]);
    UNROLLED for (int i = 0; i < kDeltaRows / kRowLanes; ++i) staged.values[token][i * kRowLanes + lane] =
        values[i];
    if (lane != 0) return;
    const float time = decay + a.decay_biases[head];
    staged.kept[token] =
        expf(a.decay_rates[head] * (clamped(time, 0.0F, INFINITY) + log1pf(expf(-fabsf(time)))));
    staged.strengths[token] = sigmoid(strength);
  }

  static DEVICE float dot(const Quad (&left)[kQuads], const Quad (&right)[kQuads]) {
    Quad sums{};
    UNROLLED for (int i = 0; i < 4 * kQuads; ++i) sums[i % 4] =
        fmaf(left[i / 4][i % 4], right[i / 4][i % 4], sums[i % 4]);
    return reduce_lanes<kRowLanes>((sums[0] + sums[1]) + (sums[2] + sums[3]), Sum());
  }

  static DEVICE void store_unit(const Quad (&head)[kQuads], float length, float epsilon, Quad* to) {
    const float factor = length * rsqrtf(dot(head, head) + epsilon);
    UNROLLED for (int i = 0; i < kQuads; ++i) {
      const Quad& quad = head[i];
      to[i * kRowLanes + thread_index() % kRowLanes] = {quad[0] * factor, quad[1] * factor, quad[2] * factor,
                                                        quad[3] * factor};
    }
  }
};

// A block keeps kDeltaRows rows of one head's state in registers, for all the tokens of one run.
template <int kKeySize>
DEVICE void run_delta_rule(const DeltaArguments& a) {
  using Token = RawToken<kKeySize>;
  constexpr int kQuads = Token::kQuads;
  await_inputs();
  if (static_cast<int>(blockIdx.y) >= a.pass.counts->runs) return;
  const RunRecord run = a.pass.runs[blockIdx.y];
  const int first_value = static_cast<int>(blockIdx.x) * kDeltaRows;  // among those of all heads
  const int head = first_value / a.value_size;
  const int own_row = thread_index() / kRowLanes;
  const int lane = thread_index() % kRowLanes;
  const int64_t state_row = a.state_offset + int64_t{first_value + own_row} * a.key_size;
  Quad state[kQuads];
  UNROLLED for (int i = 0; i < kQuads; ++i) {
    state[i] = load_quad(run.state_before + state_row, 4 * (i * kRowLanes + lane),
                         run.state_before != nullptr ? a.key_size : 0);
  }

  auto& staged = shared<StagedTokens<kKeySize>>();
  Token coming;
  coming.read(a, run.first_row + min(own_row, run.rows - 1), head, first_value);
  for (int first = 0; first < run.rows; first += kStagedTokens) {
    sync_block();
    coming.stage(a, head, staged);
    sync_block();
    if (first + kStagedTokens < run.rows) {
      coming.read(a, run.first_row + min(first + kStagedTokens + own_row, run.rows - 1), head, first_value);
    }
    UNROLLED_4 for (int token = 0; token < min(kStagedTokens, run.rows - first); ++token) {
      Quad key[kQuads];
      Quad query[kQuads];
      UNROLLED for (int i = 0; i < kQuads; ++i) {
        key[i] = staged.keys[token][i * kRowLanes + lane];
        query[i] = staged.queries[token][i * kRowLanes + lane];
      }
      const float kept = staged.kept[token];
      const float change =
          staged.strengths[token] * fmaf(-kept, Token::dot(state, key), staged.values[token][own_row]);
      UNROLLED for (int i = 0; i < 4 * kQuads; ++i) {
        state[i / 4][i % 4] = fmaf(change, key[i / 4][i % 4], kept * state[i / 4][i % 4]);
      }
      const float output = Token::dot(state, query);
      if (lane == 0) a.output[run.first_row + first + token][first_value + own_row] = output;
      if (first + token + 1 != run.firm_rows) continue;
      UNROLLED for (int i = 0; i < kQuads; ++i) {
        if (const int column = 4 * (i * kRowLanes + lane); column < a.key_size)
          store(run.state_after + state_row + column, state[i]);
      }
    }
  }
}

}  // namespace

SCORIA_KERNEL(convolution, ConvolutionArguments, kThreads, 4, convolve)
SCORIA_KERNEL(gated_delta_128, DeltaArguments, kDeltaThreads, 3, run_delta_rule<128>)
SCORIA_KERNEL(gated_delta_256, DeltaArguments, kDeltaThreads, 1, run_delta_rule<256>)

}  // namespace scoria::cuda
