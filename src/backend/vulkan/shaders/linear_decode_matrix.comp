#version 460
// The decode family's product for many rows of integer codes: TOKENS rows of the step and two tiles of the
// matrix. The matrix units give each block's exact sum, and the float arithmetic around it is that of
// linear_decode.comp, element by element. Shared memory stays under 24 KiB, so that two workgroups fit beside each other.
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
#extension GL_KHR_cooperative_matrix : require
#define BULKY
#include "base.glsl"
#include "activations.glsl"
#include "result.glsl"
#include "weights.glsl"
#include "decode_product.glsl"
#include "decode_totals.glsl"

layout(constant_id = 18) const uint FRAGMENT = 16;
layout(constant_id = 19) const uint FRAGMENT_DEPTH = 32;
// Whether a workgroup takes only one bundle, since the matrix has too few tiles to fill the device.
layout(constant_id = 23) const bool ONE_BUNDLE = false;

#define Left coopmat<int8_t, gl_ScopeSubgroup, FRAGMENT, FRAGMENT_DEPTH, gl_MatrixUseA>
#define Right coopmat<int8_t, gl_ScopeSubgroup, FRAGMENT_DEPTH, FRAGMENT, gl_MatrixUseB>
#define Exact coopmat<int, gl_ScopeSubgroup, FRAGMENT, FRAGMENT, gl_MatrixUseAccumulator>
#define Sums coopmat<float, gl_ScopeSubgroup, FRAGMENT, FRAGMENT, gl_MatrixUseAccumulator>
#define BY_ROW gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMN gl_CooperativeMatrixLayoutColumnMajor

const uint ROWS = 64;
const uint STEP = 4;  // blocks staged at once, BATCH of them by each thread of a matrix row
const uint BUNDLE_BLOCKS = RUN * BUNDLE;
const uint OWN_BLOCKS = ONE_BUNDLE ? BUNDLE_BLOCKS : RUN * SEGMENTS;
const bool PADDED = RUN * SEGMENTS - BLOCKS + OWN_BLOCKS % STEP != 0;
const uint SHARING = GROUP % 64 + BUNDLE_BLOCKS % 2 == 0 ? 2 : 1;  // blocks with one scale and bias
// Of the operand, a thread stages so many half blocks and summaries at once.
const uint HALVES = (2 * TOKENS * STEP + THREADS - 1) / THREADS;
const uint OWN_SUMMARIES = (TOKENS * STEP + THREADS - 1) / THREADS;

// A subgroup's fragments.
const uint FRAGMENTS = TOKENS / FRAGMENT * (ROWS / FRAGMENT) / (THREADS / SUBGROUP);
const uint DOWN = (FRAGMENTS + 1) / 2 < TOKENS / FRAGMENT ? (FRAGMENTS + 1) / 2 : TOKENS / FRAGMENT;
const uint ACROSS = FRAGMENTS / DOWN;

// In words. These stagger the banks.
const uint CODES_PITCH = STEP * 8 + 4;
const uint FACTORS_PITCH = 3 * TOKENS + 8;
const uint TOTALS_PITCH = TOTALS_QUADS * 4;
const uint CODE_WORDS = (ROWS + TOKENS) * CODES_PITCH;

// The codes of the matrix's rows, then of the tokens. At the end, the totals.
shared uint words[CODE_WORDS > TOKENS * TOTALS_PITCH ? CODE_WORDS : TOKENS * TOTALS_PITCH];
shared float token_factors[STEP * FACTORS_PITCH];        // [block][scale, scaled sum, sum of squares][token]
shared float weight_factors[STEP / SHARING * 2 * ROWS];  // [block][scale, bias][matrix row]

Address own_tile;
uvec4 fetched_halves[HALVES];
vec4 fetched_summaries[OWN_SUMMARIES];
Block fetched_blocks[BATCH];
Sums run_sums[FRAGMENTS];
Sums bundle_sums[FRAGMENTS];
Sums sums[FRAGMENTS];
float run_squares;  // of one token
float bundle_squares;
float squares;

uint own_token(uint fragment) { return (gl_SubgroupID / (ROWS / FRAGMENT / ACROSS) * DOWN + fragment / ACROSS) * FRAGMENT; }
uint own_row(uint fragment) { return (gl_SubgroupID % (ROWS / FRAGMENT / ACROSS) * ACROSS + fragment % ACROSS) * FRAGMENT; }

// `block` counts from the workgroup's first.
uint in_matrix(uint block) { return (ONE_BUNDLE ? gl_WorkGroupID.z * BUNDLE_BLOCKS : 0) + block; }
bool is_padding(uint block) { return PADDED && (block >= OWN_BLOCKS || in_matrix(block) >= BLOCKS); }
uint readable(uint block) { return PADDED ? min(in_matrix(block), BLOCKS - 1) : in_matrix(block); }

// The token of a thread's piece `i` of the operand, when a token has so many. If threads are left over, they repeat others.
uint token_of(uint thread, uint i, uint pieces) { return thread / pieces % TOKENS + i * (THREADS / pieces); }

void fetch(uint thread, uint first_block) {
  UNROLLED for (uint b = 0; b < BATCH; ++b) {
    fetched_blocks[b] = load_block(own_tile, thread % 32, readable(first_block + thread / ROWS * BATCH + b));
  }
  const Address inputs = row_address(operand, TOKENS * OPERAND_STRIDE, gl_WorkGroupID.x);
  const Address halves = inputs + (token_of(thread, 0, 2 * STEP) * OPERAND_STRIDE +
                                   readable(first_block + thread / 2 % STEP) * NUMBER_BYTES + thread % 2 * 16);
  UNROLLED for (uint i = 0; i < HALVES; ++i) fetched_halves[i] = In16(halves + token_of(0, i, 2 * STEP) * OPERAND_STRIDE).value;
  const Address summaries = inputs + (token_of(thread, 0, STEP) * OPERAND_STRIDE + SUMMARIES +
                                      readable(first_block + thread % STEP) * SUMMARY_BYTES);
  UNROLLED for (uint i = 0; i < OWN_SUMMARIES; ++i) fetched_summaries[i] = load_quad(summaries + token_of(0, i, STEP) * OPERAND_STRIDE, 0);
}

void stage(uint thread, uint first_block) {
  UNROLLED for (uint b = 0; b < BATCH; ++b) {
    const uint staged = thread / ROWS * BATCH + b;
    UNROLLED for (uint i = 0; i < 8; ++i) words[thread % ROWS * CODES_PITCH + staged * 8 + i] = code_quad(fetched_blocks[b], i);
    if (staged % SHARING != 0) continue;
    const vec2 factors = scale_and_bias(fetched_blocks[b], 0);
    UNROLLED for (uint i = 0; i < 2; ++i) weight_factors[(staged / SHARING * 2 + i) * ROWS + thread % ROWS] = factors[i];
  }
  UNROLLED for (uint h = 0; h < HALVES; ++h) {
    if (thread >= 2 * TOKENS * STEP) continue;
    const uint at = (ROWS + token_of(thread, h, 2 * STEP)) * CODES_PITCH + thread % (2 * STEP) * 4;
    UNROLLED for (uint i = 0; i < 4; ++i) words[at + i] = fetched_halves[h][i];
  }
  UNROLLED for (uint s = 0; s < OWN_SUMMARIES; ++s) {
    if (thread >= TOKENS * STEP) continue;
    // Factors of zero leave the sums as they are.
    const vec4 factors = is_padding(first_block + thread % STEP) ? vec4(0) : fetched_summaries[s];
    const uint at = thread % STEP * FACTORS_PITCH + token_of(thread, s, STEP);
    UNROLLED for (uint i = 0; i < (NORMED ? 3 : 2); ++i) token_factors[at + i * TOKENS] = factors[i];
  }
}

// A stride of zero spreads one vector over a fragment.
void add_block(uint thread, uint staged) {
  UNROLLED for (uint f = 0; f < FRAGMENTS; ++f) {
    Exact exact = Exact(0);
    UNROLLED for (uint word = 0; word < 8; word += FRAGMENT_DEPTH / 4) {
      Left left;
      Right right;
      coopMatLoad(left, words, (ROWS + own_token(f)) * CODES_PITCH + staged * 8 + word, CODES_PITCH, BY_ROW);
      coopMatLoad(right, words, own_row(f) * CODES_PITCH + staged * 8 + word, CODES_PITCH, BY_COLUMN);
      exact = coopMatMulAdd(left, right, exact);
    }
    const Sums products = Sums(exact);
    Sums scales, biases, steps, code_sums;
    coopMatLoad(scales, weight_factors, staged / SHARING * 2 * ROWS + own_row(f), 0, BY_ROW);
    coopMatLoad(biases, weight_factors, (staged / SHARING * 2 + 1) * ROWS + own_row(f), 0, BY_ROW);
    coopMatLoad(steps, token_factors, staged * FACTORS_PITCH + own_token(f), 0, BY_COLUMN);
    coopMatLoad(code_sums, token_factors, staged * FACTORS_PITCH + TOKENS + own_token(f), 0, BY_COLUMN);
    UNROLLED for (uint i = 0; i < products.length(); ++i) {
      precise float sum = fma(biases[i], code_sums[i], run_sums[f][i]);
      sum = fma(scales[i], steps[i] * products[i], sum);
      run_sums[f][i] = sum;
    }
  }
  if (!NORMED) return;
  precise float sum = run_squares + token_factors[staged * FACTORS_PITCH + 2 * TOKENS + thread % TOKENS];
  run_squares = sum;
}

void carry(inout float from, inout float to) {
  precise float sum = to + from;
  to = sum;
  from = 0;
}

void carry(inout Sums from, inout Sums to) {
  UNROLLED for (uint i = 0; i < from.length(); ++i) {
    precise float sum = to[i] + from[i];
    to[i] = sum;
  }
  from = Sums(0);
}

void end_run(uint done) {
  if (BUNDLE == 1 || ONE_BUNDLE) {
    UNROLLED for (uint f = 0; f < FRAGMENTS; ++f) carry(run_sums[f], sums[f]);
    carry(run_squares, squares);
    return;
  }
  UNROLLED for (uint f = 0; f < FRAGMENTS; ++f) carry(run_sums[f], bundle_sums[f]);
  carry(run_squares, bundle_squares);
  if (done % BUNDLE_BLOCKS != 0) return;
  UNROLLED for (uint f = 0; f < FRAGMENTS; ++f) carry(bundle_sums[f], sums[f]);
  carry(bundle_squares, squares);
}

vec4 total(uint quad) { return uintBitsToFloat(uvec4(words[quad * 4], words[quad * 4 + 1], words[quad * 4 + 2], words[quad * 4 + 3])); }

void main() {
  const uint thread = thread_index();
  const uint rows = In4(row_count).value;
  if (gl_WorkGroupID.x * TOKENS >= rows) return;
  const bool second = thread % ROWS >= 32;
  own_tile = row_address(second && PAIRING == GATED ? gate_weights : weights, TILE_BYTES,
                         min(gl_WorkGroupID.y * OUTPUT_TILES + (second ? OUTPUT_TILES - 1 : 0), tiles - 1));
  fetch(thread, 0);
  UNROLLED for (uint f = 0; f < FRAGMENTS; ++f) run_sums[f] = bundle_sums[f] = sums[f] = Sums(0);
  run_squares = bundle_squares = squares = 0;

  [[dont_unroll]] for (uint first_block = 0; first_block < opaque(OWN_BLOCKS); first_block += STEP) {
    stage(thread, first_block);
    if (first_block + STEP < OWN_BLOCKS) fetch(thread, first_block + STEP);
    barrier();
    UNROLLED for (uint i = 1; i <= STEP; ++i) {
      add_block(thread, i - 1);
      const bool may_end = RUN % STEP != 0 || i == STEP;
      if (STEP % RUN == 0 ? i % RUN == 0 : may_end && (first_block + i) % RUN == 0) end_run(first_block + i);
    }
    barrier();
  }

  UNROLLED for (uint f = 0; f < FRAGMENTS; ++f) coopMatStore(sums[f], words, own_token(f) * TOTALS_PITCH + own_row(f), TOTALS_PITCH, BY_ROW);
  if (thread < TOKENS) words[thread * TOTALS_PITCH + SQUARES_QUAD * 4] = floatBitsToUint(squares);
  barrier();
  if (ONE_BUNDLE) {
    for (uint quad = thread; quad < TOKENS * TOTALS_QUADS; quad += THREADS) store_quad(totals_of(gl_WorkGroupID.z), quad, total(quad));
  } else {
    for (uint item = thread; item < FINISHED_QUADS; item += THREADS) finish(item, rows);
  }
}
