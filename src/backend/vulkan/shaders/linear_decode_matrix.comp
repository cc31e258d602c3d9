#version 460
// The decode family's product for many rows of integer codes: TOKENS rows of the step and two tiles of the
// matrix. The matrix units give each block's exact sum, and the float arithmetic around it is that of
// linear_decode.comp, element by element.
#extension GL_EXT_shader_explicit_arithmetic_types_int8 : require
#extension GL_KHR_cooperative_matrix : require
#define BULKY
#include "base.glsl"
#include "activations.glsl"
#include "result.glsl"
#include "weights.glsl"
#include "decode_product.glsl"

layout(constant_id = 18) const uint FRAGMENT = 16;
layout(constant_id = 19) const uint FRAGMENT_DEPTH = 32;

#define Left coopmat<int8_t, gl_ScopeSubgroup, FRAGMENT, FRAGMENT_DEPTH, gl_MatrixUseA>
#define Right coopmat<int8_t, gl_ScopeSubgroup, FRAGMENT_DEPTH, FRAGMENT, gl_MatrixUseB>
#define Exact coopmat<int, gl_ScopeSubgroup, FRAGMENT, FRAGMENT, gl_MatrixUseAccumulator>
#define Sums coopmat<float, gl_ScopeSubgroup, FRAGMENT, FRAGMENT, gl_MatrixUseAccumulator>
#define BY_ROW gl_CooperativeMatrixLayoutRowMajor
#define BY_COLUMN gl_CooperativeMatrixLayoutColumnMajor

const uint STEP = THREADS / 64;  // blocks staged at once, one for each thread of a matrix row
const uint ACROSS = 64 / FRAGMENT;
const uint DOWN = TOKENS / FRAGMENT * ACROSS / (THREADS / SUBGROUP);  // fragments of a subgroup
const uint PITCH = STEP * 8 + 4;                                      // words; staggers the banks
const uint TOTALS_PITCH = 64 + 4;

shared uint token_codes[TOKENS * PITCH];
shared uint weight_codes[64 * PITCH];
shared float token_factors[STEP * 3 * TOKENS];  // [block][scale, scaled sum, sum of squares][token]
shared float weight_factors[STEP * 2 * 64];     // [block][scale, bias][matrix row]
shared float totals[TOKENS * TOTALS_PITCH];
shared float token_scales[TOKENS];

uvec4 fetched_record[3];
Block fetched_block;
Sums run_sums[DOWN];
Sums bundle_sums[DOWN];
Sums sums[DOWN];

uint own_first_token() { return gl_SubgroupID / ACROSS * DOWN * FRAGMENT; }
uint own_first_row() { return gl_SubgroupID % ACROSS * FRAGMENT; }

void fetch(uint thread, uint first_block) {
  const uint token = gl_WorkGroupID.x * TOKENS + thread / STEP % TOKENS;
  const Address record =
      row_address(operand, OPERAND_STRIDE, token) + min(first_block + thread % STEP, BLOCKS - 1) * RECORD;
  UNROLLED for (uint i = 0; i < 3; ++i) fetched_record[i] = In16(record + i * 16).value;
  const bool second = thread % 64 >= 32;
  const uint tile = min(gl_WorkGroupID.y * OUTPUT_TILES + (second ? OUTPUT_TILES - 1 : 0), tiles - 1);
  fetched_block = load_block(row_address(second && PAIRING == GATED ? gate_weights : weights, TILE_BYTES, tile),
                             thread % 32, min(first_block + thread / 64, BLOCKS - 1));
}

void stash(uint thread) {
  const uint token = thread / STEP;
  if (token < TOKENS) {
    UNROLLED for (uint i = 0; i < 8; ++i) {
      token_codes[token * PITCH + thread % STEP * 8 + i] = fetched_record[i / 4][i % 4];
    }
    UNROLLED for (uint i = 0; i < 3; ++i) {
      token_factors[(thread % STEP * 3 + i) * TOKENS + token] = uintBitsToFloat(fetched_record[2][i]);
    }
  }
  UNROLLED for (uint i = 0; i < 8; ++i) {
    weight_codes[thread % 64 * PITCH + thread / 64 * 8 + i] = code_quad(fetched_block, i);
  }
  const vec2 factors = scale_and_bias(fetched_block, 0);
  UNROLLED for (uint i = 0; i < 2; ++i) weight_factors[(thread / 64 * 2 + i) * 64 + thread % 64] = factors[i];
}

// A stride of zero spreads one vector over a fragment.
void add_block(uint staged) {
  Sums scales;
  Sums biases;
  coopMatLoad(scales, weight_factors, staged * 2 * 64 + own_first_row(), 0, BY_ROW);
  coopMatLoad(biases, weight_factors, (staged * 2 + 1) * 64 + own_first_row(), 0, BY_ROW);
  UNROLLED for (uint m = 0; m < DOWN; ++m) {
    const uint token = own_first_token() + m * FRAGMENT;
    Exact exact = Exact(0);
    UNROLLED for (uint word = 0; word < 8; word += FRAGMENT_DEPTH / 4) {
      Left left;
      Right right;
      coopMatLoad(left, token_codes, token * PITCH + staged * 8 + word, PITCH, BY_ROW);
      coopMatLoad(right, weight_codes, own_first_row() * PITCH + staged * 8 + word, PITCH, BY_COLUMN);
      exact = coopMatMulAdd(left, right, exact);
    }
    const Sums products = Sums(exact);
    Sums steps;
    Sums code_sums;
    coopMatLoad(steps, token_factors, staged * 3 * TOKENS + token, 0, BY_COLUMN);
    coopMatLoad(code_sums, token_factors, (staged * 3 + 1) * TOKENS + token, 0, BY_COLUMN);
    UNROLLED for (uint i = 0; i < products.length(); ++i) {
      precise float sum = fma(biases[i], code_sums[i], run_sums[m][i]);
      sum = fma(scales[i], steps[i] * products[i], sum);
      run_sums[m][i] = sum;
    }
  }
}

void carry(inout Sums from, inout Sums to) {
  UNROLLED for (uint i = 0; i < from.length(); ++i) {
    precise float sum = to[i] + from[i];
    to[i] = sum;
  }
  from = Sums(0);
}

vec4 total(uint token, uint tile, uint quad) {
  const uint at = token * TOTALS_PITCH + tile * 32 + quad * 4;
  precise vec4 sum = vec4(totals[at], totals[at + 1], totals[at + 2], totals[at + 3]) * token_scales[token];
  return sum;
}

void finish(uint item, uint rows) {
  const uint token = item / 8 / OUTPUT_TILES;
  const uint m = item / 8 % OUTPUT_TILES;
  const uint row = gl_WorkGroupID.x * TOKENS + token;
  const uint tile = gl_WorkGroupID.y * OUTPUT_TILES + m;
  if (row >= rows || tile >= tiles) return;
  const uint quad = (first_tile + tile) * 8 + item % 8;
  precise vec4 value = total(token, m, item % 8) + (bias != 0 ? load_quad(bias, quad) : vec4(0));
  if (PAIRING == GATED) value = gated(total(token, 1, item % 8), value);
  value += residual != 0 ? load_quad(row_address(residual, residual_stride, row), quad) : vec4(0);
  write_result(result, row, quad, value);
}

void main() {
  const uint rows = In4(row_count).value;
  if (gl_WorkGroupID.x * TOKENS >= rows) return;
  const uint thread = thread_index();
  UNROLLED for (uint m = 0; m < DOWN; ++m) run_sums[m] = bundle_sums[m] = sums[m] = Sums(0);
  precise float run_squares = 0;
  precise float squares = 0;

  fetch(thread, 0);
  [[dont_unroll]] for (uint first_block = 0; first_block < BLOCKS; first_block += STEP) {
    stash(thread);
    barrier();
    fetch(thread, first_block + STEP);
    UNROLLED for (uint staged = 0; staged < STEP; ++staged) {
      const uint done = first_block + staged + 1;
      if (BLOCKS % STEP == 0 || done <= BLOCKS) {
        add_block(staged);
        if (NORMED) run_squares += token_factors[(staged * 3 + 2) * TOKENS + thread % TOKENS];
      }
      if ((RUN % STEP != 0 || staged == STEP - 1) && done % RUN == 0) {
        squares += run_squares;
        run_squares = 0;
        UNROLLED for (uint m = 0; m < DOWN; ++m) {
          carry(run_sums[m], bundle_sums[m]);
          if (done % (RUN * BUNDLE) == 0) carry(bundle_sums[m], sums[m]);
        }
      }
    }
    barrier();
  }

  squares += run_squares;
  if (thread < TOKENS) token_scales[thread] = NORMED ? inverse_rms(squares, COLUMNS, epsilon) : 1;
  UNROLLED for (uint m = 0; m < DOWN; ++m) {
    carry(run_sums[m], bundle_sums[m]);
    carry(bundle_sums[m], sums[m]);
    coopMatStore(sums[m], totals, (own_first_token() + m * FRAGMENT) * TOTALS_PITCH + own_first_row(), TOTALS_PITCH, BY_ROW);
  }
  barrier();
  for (uint item = thread; item < TOKENS * OUTPUT_TILES * 8; item += THREADS) finish(item, rows);
}
