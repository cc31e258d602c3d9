// Kernels that treat each row by itself. The grid's second axis is the row, unless a block takes all of one.
#include "backend/cuda/kernels/blocks.cuh"
#include "backend/cuda/kernels/noise.cuh"
#include "backend/cuda/kernels/stored_rows.cuh"

namespace scoria::cuda {
namespace {

template <Codes kCodes, int kBits>
DEVICE Quad packed_quad(const PackedMatrix& matrix, int row, int column) {
  using Weights = Block<kCodes, kBits>;
  const int lane = row % 8 * 4 + column % kBlockColumns / kLaneColumns;
  const int64_t index = int64_t{row / kStripRows} * matrix.column_blocks + column / kBlockColumns;
  const Weights weights(matrix.blocks + index * matrix.packing.block_bytes(), lane,
                        Weights::scale_offset(matrix.packing, lane));
  uint32_t pairs[2] = {};
  UNROLLED for (int step = 0; step < 4; ++step) {
    uint32_t operand[4];
    weights.expand(step, operand);
    if (step != column % kLaneColumns / 4) continue;
    UNROLLED for (int i = 0; i < 2; ++i) pairs[i] =
        row % kStripRows < 8 ? operand[2 * i] : operand[2 * i + 1];
  }
  Quad quad;
  UNROLLED for (int i = 0; i < 4; ++i) {
    quad[i] = widen_half(static_cast<uint16_t>(pairs[i / 2] >> i % 2 * 16)) * matrix.row_scales[row];
  }
  return quad;
}

DEVICE Quad table_quad(const EmbedArguments& a, int token, int column) {
  const Packing& packing = a.packed.packing;
#define SCORIA_TRY_PACKING(name, its_codes, its_bits)                                                \
  if (a.packed.blocks != nullptr && packing.codes == Codes::its_codes && packing.bits == (its_bits)) \
    return packed_quad<Codes::its_codes, its_bits>(a.packed, token, column);
  SCORIA_EACH_PACKING(SCORIA_TRY_PACKING)
  Quad quad;
  UNROLLED for (int i = 0; i < 4; ++i) quad[i] = stored_weight(a.table, token, min(column + i, a.width - 1));
  return quad;
}

DEVICE void embed_rows(const EmbedArguments& a) {
  const int row = blockIdx.y;
  const int column = 4 * global_index();
  await_inputs();
  if (row >= a.pass.counts->rows || column >= a.width) return;
  const RowRecord& record = a.pass.rows[row];
  const bool has_table = a.table.values != nullptr || a.packed.blocks != nullptr;
  Quad quad;
  if (!has_table || (a.takes_inputs && record.token == kGivenToken)) {
    const RunRecord& run = a.pass.runs[record.run];
    const float* given = run.inputs + int64_t{row - run.first_row} * a.width;
    UNROLLED for (int i = 0; i < 4; ++i) quad[i] = given[min(column + i, a.width - 1)];
  } else {
    const int token =
        record.token < kGivenToken ? a.last_sampled[fed_token(record.token)] : max(record.token, 0);
    quad = table_quad(a, token, column);
    UNROLLED for (int i = 0; i < 4; ++i) quad[i] *= a.scale;
  }
  store(a.output[row] + column, quad);
}

DEVICE void map_rows(const ElementwiseArguments& a) {
  const int row = blockIdx.y;
  const int column = 4 * global_index();
  if (!await_row(row, *a.row_count) || column >= a.width) return;
  const bool broadcasts = a.function == Function::gate_by_first_column;
  Quad quad = load<Quad>(a.left[row] + (broadcasts ? 0 : column));
  const Quad right = a.right.data != nullptr ? load<Quad>(a.right[row] + column) : Quad{1, 1, 1, 1};
  if (broadcasts) quad = {quad[0], quad[0], quad[0], quad[0]};
  UNROLLED for (int i = 0; i < 4; ++i) {
    switch (a.function) {
      case Function::add: quad[i] = (quad[i] + right[i]) * a.first; break;
      case Function::clamp: quad[i] = clamped(quad[i], a.first, a.second); break;
      case Function::soft_cap: quad[i] = a.first * tanhf(quad[i] / a.first); break;
      default: quad[i] = gate_by(quad[i], right[i], a.activation);
    }
  }
  store(a.output[row] + column, quad);
}

// A span is the whole row, which a block takes, or one of several, which a warp takes.
template <int kTeam>
DEVICE void normalize_spans(const NormalizeArguments& a) {
  const int row = blockIdx.y;
  const int start = global_index() / kTeam * a.span;
  const int first = 4 * (thread_index() % kTeam);
  constexpr int kHeld = kTeam == kWarp ? 1 : 3;  // quads, whose loads are in flight together
  const auto read = [&](const float* span, int column) {
    return load<Quad>(span + (column < a.span ? column : 0));
  };
  Quad held_weights[kHeld];
  UNROLLED for (int n = 0; n < kHeld; ++n) held_weights[n] = read(a.norm.weight, first + 4 * kTeam * n);
  if (!await_row(row, *a.row_count) || start >= a.width) return;
  const float* input = a.input[row] + start;
  const float* addends = a.residual.data != nullptr ? a.residual[row] + start : a.bias;
  const auto addend_at = [&](int column) { return addends != nullptr ? read(addends, column) : Quad{}; };
  Quad held[kHeld];
  Quad held_addends[kHeld];
  UNROLLED for (int n = 0; n < kHeld; ++n) {
    held[n] = read(input, first + 4 * kTeam * n);
    held_addends[n] = addend_at(first + 4 * kTeam * n);
  }
  const int rest = first + 4 * kTeam * kHeld;
  const auto total = [&](auto term) {
    float sum = 0;
    const auto add = [&](int column, Quad quad) {
      UNROLLED for (int i = 0; i < 4; ++i) sum += column + i < a.span ? term(quad[i]) : 0;
    };
    UNROLLED for (int n = 0; n < kHeld; ++n) add(first + 4 * kTeam * n, held[n]);
    for (int column = rest; column < a.span; column += 4 * kTeam) add(column, read(input, column));
    return kTeam == kWarp ? reduce_lanes(sum, Sum()) : reduce_block<kThreads>(sum, Sum());
  };
  const float mean = a.bias == nullptr ? 0 : total([](float x) { return x; }) / static_cast<float>(a.span);
  const float squares = total([&](float x) { return (x - mean) * (x - mean); });
  const float factor = inverse_root_mean(squares, a.span, a.norm.epsilon);
  const auto write = [&](int column, Quad quad, Quad weights, Quad addend) {
    if (column >= a.span) return;
    UNROLLED for (int i = 0; i < 4; ++i) quad[i] = (quad[i] - mean) * factor * weights[i];
    if (a.gate.data != nullptr) quad = gate_quad(read(a.gate[row] + start, column), quad, a.activation);
    UNROLLED for (int i = 0; i < 4; ++i) quad[i] = (quad[i] + addend[i]) * a.scale;
    store(a.output[row] + start + column, quad);
  };
  UNROLLED for (int n = 0; n < kHeld; ++n)
      write(first + 4 * kTeam * n, held[n], held_weights[n], held_addends[n]);
  ROLLED for (int column = rest; column < a.span; column += 4 * kTeam)
      write(column, read(input, column), read(a.norm.weight, column), addend_at(column));
}

DEVICE void gather_outputs(const CopyArguments& a) {
  const int output = blockIdx.y;
  const int column = 4 * global_index();
  await_inputs();
  if (output >= a.pass.counts->outputs || column >= a.width) return;
  store(a.output[output] + column, load<Quad>(a.input[a.pass.outputs[output].row] + column));
}

DEVICE void copy_features(const CopyArguments& a) {
  const int row = blockIdx.y;
  await_inputs();
  if (row >= a.pass.counts->rows) return;
  const RunRecord& run = a.pass.runs[a.pass.rows[row].run];
  if (run.features == nullptr) return;
  float* features = run.features + int64_t{row - run.first_row} * a.feature_width + a.feature_column;
  for (int column = global_index(); column < a.width; column += static_cast<int>(gridDim.x) * kThreads) {
    features[column] = a.input[row][column];
  }
}

// The angle is reduced in double precision, since positions run into the hundreds of thousands.
DEVICE void fill_turns(const TurnsArguments& a) {
  constexpr double kTurn = 6.283185307179586;
  const int row = global_index() / a.turns.pairs;
  const int pair = global_index() % a.turns.pairs;
  if (!await_row(row, a.pass.counts->rows)) return;
  const int position = a.pass.rows[row].rotary_positions[a.axes != nullptr ? a.axes[pair] : 0];
  const double angle = double{a.frequencies[pair]} * position;
  const auto reduced = static_cast<float>(fma(-kTurn, rint(angle * (1 / kTurn)), angle));
  a.turns.table[global_index()] = {cosf(reduced), sinf(reduced)};
}

// Calls visit(column, value) for the thread's share of a row, with a block of kWideThreads to the row.
template <typename Visit>
DEVICE void each_column(const float* row, int width, Visit visit) {
  UNROLLED_4 for (int column = 4 * thread_index(); column < width; column += 4 * kWideThreads) {
    const Quad quad = load<Quad>(row + column);
    UNROLLED for (int i = 0; i < 4; ++i) {
      if (column + i < width) visit(column + i, quad[i]);
    }
  }
}

DEVICE void take_softmax(const DistributionArguments& a) {
  const int row = blockIdx.y;
  await_inputs();
  if (row >= a.pass.counts->rows) return;
  const float slope = kLog2E / a.pass.runs[a.pass.rows[row].run].softmax_temperature;
  float largest = -INFINITY;
  each_column(a.input[row], a.width, [&](int, float x) { largest = fmaxf(largest, x); });
  largest = reduce_block<kWideThreads>(largest, Largest());
  const auto weight = [&](float x) { return fast_exp2((x - largest) * slope); };
  float total = 0;
  each_column(a.input[row], a.width, [&](int, float x) { total += weight(x); });
  const float share = 1 / reduce_block<kWideThreads>(total, Sum());
  for (int column = 4 * thread_index(); column < a.width; column += 4 * kWideThreads) {
    Quad quad = load<Quad>(a.input[row] + column);
    UNROLLED for (int i = 0; i < 4; ++i) quad[i] = weight(quad[i]) * share;
    store(a.output[row] + column, quad);
  }
}

DEVICE void draw_token(const DistributionArguments& a) {
  const int row = blockIdx.y;
  await_inputs();
  if (row >= a.pass.counts->rows) return;
  const RowRecord& record = a.pass.rows[row];
  const float temperature = a.pass.runs[record.run].draw_temperature;
  const uint64_t key = keyed_random(a.pass.runs[record.run].draw_seed, record.position);
  float entropy = 0;
  Candidate best{-INFINITY, 0};
  Candidate likeliest = best;
  each_column(a.input[row], a.width, [&](int token, float probability) {
    if (probability == 0) return;
    const float logarithm = logf(probability);
    entropy -= probability * logarithm;
    likeliest = Best()({probability, token}, likeliest);
    if (temperature != 0) best = Best()({logarithm / temperature + gumbel_noise(key, token), token}, best);
  });
  entropy = reduce_block<kWideThreads>(entropy, Sum());
  likeliest = reduce_block<kWideThreads>(likeliest, Best());
  best = temperature == 0 ? likeliest : reduce_block<kWideThreads>(best, Best());
  if (thread_index() != 0) return;
  store(a.output[row], Quad{entropy, static_cast<float>(best.index), a.input[row][best.index],
                            static_cast<float>(likeliest.index)});
}

}  // namespace

SCORIA_KERNEL(embed, EmbedArguments, kThreads, 1, embed_rows)
SCORIA_KERNEL(elementwise, ElementwiseArguments, kThreads, 4, map_rows)
SCORIA_KERNEL(normalize_rows, NormalizeArguments, kThreads, 3, normalize_spans<kThreads>)
SCORIA_KERNEL(normalize_heads, NormalizeArguments, kThreads, 4, normalize_spans<kWarp>)
SCORIA_KERNEL(select_outputs, CopyArguments, kThreads, 4, gather_outputs)
SCORIA_KERNEL(export_features, CopyArguments, kThreads, 4, copy_features)
SCORIA_KERNEL(turns, TurnsArguments, kThreads, 4, fill_turns)
SCORIA_KERNEL(softmax, DistributionArguments, kWideThreads, 1, take_softmax)
SCORIA_KERNEL(draw, DistributionArguments, kWideThreads, 1, draw_token)

}  // namespace scoria::cuda
