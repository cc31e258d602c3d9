// Layers that carry a state, token by token: convolutions, and the gated delta rule for generated rows.
#include "backend/cuda/kernels/delta.cuh"

namespace scoria::cuda {
namespace {

template <int kTaps>
DEVICE void write_convolved(const ConvolutionArguments& a, int row, const float (&weights)[kTaps],
                            const float* inputs) {
  float sum = 0;
  UNROLLED for (int tap = 0; tap < kTaps; ++tap) sum =
      tap < a.taps ? fmaf(weights[tap], inputs[tap], sum) : sum;
  a.output[row][global_index()] = a.silu ? sum * sigmoid(sum) : sum;
}

// The thread of a run's first row alone touches the state, which may be updated in place, so it also takes
// the other rows that reach back into it.
template <int kTaps>
DEVICE void convolve_row(const ConvolutionArguments& a, int row, const RunRecord& run,
                         const float (&weights)[kTaps]) {
  const int channel = global_index();
  const int index = row - run.first_row;
  const int kept = a.taps - 1;
  if (index > 0 && index < kept) return;
  const auto state_index = [&](int age) { return a.state_offset + int64_t{age} * a.width + channel; };
  // The inputs from `first` to `last`, whose loads are in flight together.
  const auto read = [&](int first, int last, float (&inputs)[kTaps]) {
    UNROLLED for (int tap = 0; tap < kTaps; ++tap) {
      const int at = first + tap;
      const bool exists = at <= last && (at >= 0 || run.state_before != nullptr);
      inputs[tap] = exists ? *(at >= 0 ? a.input[run.first_row + at] + channel
                                       : run.state_before + state_index(kept + at))
                           : 0;
    }
  };
  float newest[kTaps];
  if (index == 0) read(run.firm_rows - kept, run.firm_rows - 1, newest);
  ROLLED for (int at = index; at < (index == 0 ? min(kept, run.rows) : index + 1); ++at) {
    float inputs[kTaps];
    read(at - kept, at, inputs);
    write_convolved(a, run.first_row + at, weights, inputs);
  }
  UNROLLED for (int age = 0; age < kTaps - 1; ++age) {
    if (index == 0 && age < kept) run.state_after[state_index(age)] = newest[age];
  }
}

// A thread takes one channel of some rows. Inside a run, they share their loads.
template <int kTaps>
DEVICE void convolve_up_to(const ConvolutionArguments& a) {
  const int first = static_cast<int>(blockIdx.y) * a.thread_rows;
  const int end = min(first + a.thread_rows, a.pass.counts->rows);
  const int channel = global_index();
  if (first >= end || channel >= a.width) return await_inputs();
  const auto run_of = [&](int row) { return a.pass.runs[a.pass.rows[row].run]; };
  const RunRecord run = run_of(first);
  const int kept = a.taps - 1;
  float weights[kTaps];
  UNROLLED for (int tap = 0; tap < kTaps; ++tap) weights[tap] = a.weights[channel * a.taps + min(tap, kept)];
  await_inputs();
  if (end - first < kConvolvedRows || first - kept <= run.first_row || end > run.first_row + run.rows) {
    ROLLED for (int row = first; row < end; ++row)
        convolve_row(a, row, row == first ? run : run_of(row), weights);
    return;
  }
  float inputs[kConvolvedRows + kTaps - 1];
  UNROLLED for (int i = 0; i < kConvolvedRows + kTaps - 1; ++i) inputs[i] =
      a.input[min(first - kept + i, end - 1)][channel];
  UNROLLED for (int i = 0; i < kConvolvedRows; ++i) write_convolved(a, first + i, weights, inputs + i);
}

DEVICE void convolve(const ConvolutionArguments& a) {
  a.taps <= 4 ? convolve_up_to<4>(a) : convolve_up_to<kMostTaps>(a);
}

constexpr int kStagedTokens = kDeltaThreads / kHeadLanes;
static_assert(kStagedTokens == kDeltaRows, "the lanes of a row of the state also bring one token");

// What a block needs of some tokens. Keys and queries have their final lengths.
template <int kKeySize>
struct alignas(Quad) StagedTokens {
  float keys[kStagedTokens][kKeySize];
  float queries[kStagedTokens][kKeySize];
  float values[kStagedTokens][kDeltaRows];
  float kept[kStagedTokens];
  float strengths[kStagedTokens];
};

// One token's share of StagedTokens, on its way from memory.
template <int kKeySize>
struct RawToken {
  SharedHead<kKeySize> key;
  SharedHead<kKeySize> query;
  float values[kDeltaRows / kHeadLanes];
  float decay;
  float strength;

  DEVICE void read(const DeltaArguments& a, int row, int head, int first_value) {
    query.read(query_at(a, row, head), a.key_size);
    key.read(key_at(a, row, head), a.key_size);
    UNROLLED for (int i = 0; i < kDeltaRows / kHeadLanes; ++i) {
      values[i] = values_at(a, row)[first_value + i * kHeadLanes + thread_index() % kHeadLanes];
    }
    decay = a.decay[row][head];
    strength = a.strength[row][head];
  }

  DEVICE void stage(const DeltaArguments& a, int head, StagedTokens<kKeySize>& staged) const {
    const int token = thread_index() / kHeadLanes;
    const int lane = thread_index() % kHeadLanes;
    key.with_length(1, a.epsilon).write(staged.keys[token], kKeySize);
    query.with_length(query_length(a), a.epsilon).write(staged.queries[token], kKeySize);
    UNROLLED for (int i = 0; i < kDeltaRows / kHeadLanes; ++i) {
      staged.values[token][i * kHeadLanes + lane] = values[i];
    }
    if (lane != 0) return;
    staged.kept[token] = expf(log_kept(a, head, decay));
    staged.strengths[token] = sigmoid(strength);
  }
};

// A block keeps kDeltaRows rows of one head's state in registers, for all the tokens of one run.
template <int kKeySize>
DEVICE void run_delta_rule(const DeltaArguments& a) {
  using Head = SharedHead<kKeySize>;
  const RunRecord run = a.pass.runs[blockIdx.y];
  if (!await_row(static_cast<int>(blockIdx.y), a.pass.counts->runs)) return;
  const int first_value = static_cast<int>(blockIdx.x) * kDeltaRows;  // among those of all heads
  const int head = first_value / a.value_size;
  const int own_row = thread_index() / kHeadLanes;
  const int64_t state_row = a.state_offset + int64_t{first_value + own_row} * a.key_size;
  Head state;
  state.read(run.state_before + state_row, run.state_before != nullptr ? a.key_size : 0);

  auto& staged = shared<StagedTokens<kKeySize>>();
  RawToken<kKeySize> coming;
  coming.read(a, run.first_row + min(own_row, run.rows - 1), head, first_value);
  for (int first = 0; first < run.rows; first += kStagedTokens) {
    sync_block();
    coming.stage(a, head, staged);
    sync_block();
    if (first + kStagedTokens < run.rows) {
      coming.read(a, run.first_row + min(first + kStagedTokens + own_row, run.rows - 1), head, first_value);
    }
    UNROLLED_4 for (int token = 0; token < min(kStagedTokens, run.rows - first); ++token) {
      Head key;
      Head query;
      key.read(staged.keys[token], kKeySize);
      query.read(staged.queries[token], kKeySize);
      const float kept = staged.kept[token];
      const float change =
          staged.strengths[token] * fmaf(-kept, state.dot(key), staged.values[token][own_row]);
      UNROLLED for (int i = 0; i < 4 * Head::kQuads; ++i) {
        state.quads[i / 4][i % 4] = fmaf(change, key.quads[i / 4][i % 4], kept * state.quads[i / 4][i % 4]);
      }
      const float output = state.dot(query);
      if (thread_index() % kHeadLanes == 0)
        a.output[run.first_row + first + token][first_value + own_row] = output;
      if (first + token + 1 == run.firm_rows) state.write(run.state_after + state_row, a.key_size);
    }
  }
}

}  // namespace

SCORIA_KERNEL(convolution, ConvolutionArguments, kThreads, 4, convolve)
SCORIA_KERNEL(gated_delta_128, DeltaArguments, kDeltaThreads, 3, run_delta_rule<128>)
SCORIA_KERNEL(gated_delta_256, DeltaArguments, kDeltaThreads, 1, run_delta_rule<256>)

}  // namespace scoria::cuda
