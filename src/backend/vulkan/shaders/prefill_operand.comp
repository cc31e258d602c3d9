#version 460
// Turns one row into the f16 operand of a prefill product, laid out [block][row][32]. The row is scaled by a
// power of two, because bf16-trained models exceed f16's range; the factor that undoes this, times the norm's
// 1 / rms, goes to `row_scales`.
#include "base.glsl"

layout(constant_id = 10) const uint WIDTH = 32;
// Orders each quad 0, 2, 1, 3, which is how integer codes come out of their bytes in pairs.
layout(constant_id = 11) const bool SWAP_MIDDLE = false;

layout(push_constant) uniform Arguments {
  Address row_count;
  Address source;
  Address norm_weight;  // or 0
  Address operand;
  Address row_scales;
  uint source_stride;
  uint block_stride;
  float epsilon;
};

const uint QUADS = (WIDTH + 31) / 32 * 8;
// A thread keeps its quads in registers, unless the row is so wide that it must be read twice, in rounds.
const uint ROUNDS = QUADS > 64 * THREADS ? (QUADS + 16 * THREADS - 1) / (16 * THREADS) : 1;
const uint EACH = ROUNDS > 1 ? 16 : (QUADS + THREADS - 1) / THREADS;

shared vec2 octets[THREADS / 8];  // sum of squares, largest magnitude

vec4 values[EACH];

// Fills `values`, weighted by the norm, and returns `squares` plus theirs before the weighting.
float load_round(uint row, uint first_quad, float squares) {
  UNROLLED for (uint i = 0; i < EACH; ++i) {
    const uint quad = first_quad + i * THREADS;
    values[i] = without_padding(load_quad(row_address(source, source_stride, row), min(quad, QUADS - 1)), quad, WIDTH);
  }
  UNROLLED for (uint i = 0; i < EACH; ++i) {
    squares = add_products(values[i], values[i], squares);
    if (norm_weight != 0) values[i] *= load_quad(norm_weight, min(first_quad + i * THREADS, QUADS - 1));
  }
  return squares;
}

void store_round(uint row, uint first_quad, float factor) {
  UNROLLED for (uint i = 0; i < EACH; ++i) {
    const uint quad = first_quad + i * THREADS;
    if (quad < QUADS) {
      Out8(row_address(operand, block_stride, quad / 8) + (row * 64 + quad % 8 * 8)).value =
          pack_halves(factor * (SWAP_MIDDLE ? values[i].xzyw : values[i]));
    }
  }
}

void main() {
  const uint row = gl_WorkGroupID.x;
  if (row >= In4(row_count).value) return;
  const uint thread = thread_index();

  precise float squares = 0;
  float largest = 0;
  for (uint round = 0; round < ROUNDS; ++round) {
    squares = load_round(row, round * EACH * THREADS + thread, squares);
    UNROLLED for (uint i = 0; i < EACH; ++i) largest = max(largest, largest_of(abs(values[i])));
  }
  const vec2 octet = vec2(octet_sum(squares), octet_max(largest));
  if (thread % 8 == 0) octets[thread / 8] = octet;
  barrier();
  squares = 0;
  UNROLLED for (uint i = 0; i < THREADS / 64; ++i) {
    squares += octets[i * 8 + thread % 8].x;
    largest = max(largest, octets[i * 8 + thread % 8].y);
  }
  squares = octet_sum(squares);

  // The largest magnitude lands in [2^13, 2^14).
  const uint exponent = clamp(floatBitsToUint(octet_max(largest)) >> 23, 40, 240) - 13;
  const float factor = uintBitsToFloat((254 - exponent) << 23);
  if (thread == 0) {
    const float norm = norm_weight != 0 ? inverse_rms(squares, WIDTH, epsilon) : 1;
    Out4(row_scales + row * 4).value = floatBitsToUint(norm * uintBitsToFloat(exponent << 23));
  }
  for (uint round = 0; round < ROUNDS; ++round) {
    if (ROUNDS > 1) load_round(row, round * EACH * THREADS + thread, 0);
    store_round(row, round * EACH * THREADS + thread, factor);
  }
}
