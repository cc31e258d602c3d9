#version 460
// The decode family's product, for TOKENS rows of the step and one or two tiles of the matrix.
// A crew of threads adds up one run, each for THREAD_ROWS rows of each tile. With few tokens each run has its own crew;
// with many, a crew takes a whole bundle.
#extension GL_EXT_integer_dot_product : require
#define FENCES_WEIGHTS
#include "base.glsl"
#include "activations.glsl"
#include "result.glsl"
#include "weights.glsl"
#include "decode_product.glsl"

// A thread's rows share its loads of the operand, which grow with the number of tokens.
layout(constant_id = 23) const uint THREAD_ROWS = 1;
// So many workgroups share the rows of a tile, if a matrix has too few tiles to fill the device.
layout(constant_id = 24) const uint TILE_PARTS = 1;
// Whether a barrier follows a batch's loads. To save registers, NVIDIA's compiler otherwise has as few as one in flight.
layout(constant_id = 25) const bool FENCED = false;

const uint PART_ROWS = 32 / TILE_PARTS;
const uint PART_QUADS = PART_ROWS / 4;
const uint CREW_THREADS = PART_ROWS / THREAD_ROWS;
const uint CREWS = THREADS / CREW_THREADS;
const uint CREW_RUNS = SEGMENTS / CREWS;  // 1 or BUNDLE
const bool RAGGED = RUN * SEGMENTS != BLOCKS;
const uint TOKEN_ROWS = CHOSEN > 0 ? CHOSEN : 1;
const uint ROWS = TILES * THREAD_ROWS;  // of a thread; row m is CREW_THREADS * m after its first

shared float run_sums[CREWS * TOKENS * TILES * PART_ROWS];
shared float run_squares[SEGMENTS * TOKENS];

float sums[TOKENS * ROWS];
float own_squares;  // of one token
Block blocks[BATCH * ROWS];
uint touched = 0;

// For one token, making signed bytes costs more than the product. This multiplies each sign's magnitudes apart.
int e2m1_product(uvec4 words, uvec4 bytes[2]) {
  ivec2 by_sign = ivec2(0);
  UNROLLED for (uint quad = 0; quad < 8; ++quad) {
    const uint word = words[quad / 2];
    const uint magnitudes = doubled_magnitudes(word, 0x11111111u) >> quad % 2 * 4;
    const uint negatives = (word >> 3 & 0x11111111u) * 15 >> quad % 2 * 4;
    const int inputs = int(bytes[quad / 4][quad % 4]);
    by_sign.x += dotPacked4x8EXT(int(magnitudes & ~negatives & 0x0F0F0F0Fu), inputs);
    by_sign.y += dotPacked4x8EXT(int(magnitudes & negatives & 0x0F0F0F0Fu), inputs);
  }
  return by_sign.x - by_sign.y;
}

void add_integer_block(uint batched, Address numbers, Address summary) {
  uint codes[ROWS][8];
  vec2 scales[ROWS];
  UNROLLED for (uint m = 0; m < ROWS; ++m) {
    scales[m] = scale_and_bias(blocks[batched * ROWS + m], 0);
    UNROLLED for (uint quad = 0; quad < 8; ++quad) codes[m][quad] = code_quad(blocks[batched * ROWS + m], quad);
  }
  UNROLLED for (uint t = 0; t < TOKENS; ++t) {
    const uvec4 bytes[2] = {In16(numbers + t * OPERAND_STRIDE).value, In16(numbers + t * OPERAND_STRIDE + 16).value};
    const vec2 scale_and_sum = uintBitsToFloat(In8(summary + t * OPERAND_STRIDE).value);
    UNROLLED for (uint m = 0; m < ROWS; ++m) {
      int exact = 0;
      if (ENCODING == MXFP4 && TOKENS == 1) {
        exact = e2m1_product(blocks[batched * ROWS + m].words[0], bytes);
      } else {
        UNROLLED for (uint quad = 0; quad < 8; ++quad) {
          exact += dotPacked4x8EXT(int(codes[m][quad]), int(bytes[quad / 4][quad % 4]));
        }
      }
      precise float sum = fma(scales[m].y, scale_and_sum.y, sums[t * ROWS + m]);
      sum = fma(scales[m].x, scale_and_sum.x * float(exact), sum);
      sums[t * ROWS + m] = sum;
    }
  }
}

void add_float_block(uint batched, Address numbers) {
  UNROLLED for (uint quad = 0; quad < 8; ++quad) {
    vec4 values[ROWS];
    UNROLLED for (uint m = 0; m < ROWS; ++m) values[m] = weight_quad(blocks[batched * ROWS + m], quad);
    UNROLLED for (uint t = 0; t < TOKENS; ++t) {
      const vec4 four = load_quad(numbers + t * OPERAND_STRIDE, quad);
      UNROLLED for (uint m = 0; m < ROWS; ++m) {
        sums[t * ROWS + m] = add_products(values[m], four, sums[t * ROWS + m]);
      }
    }
  }
}

// Reads one word in every 32 bytes of a batch's operand, so that it travels to the cache beside the weights.
void touch_operand(uint lane, uint start, Address inputs) {
  const uint in_numbers = BATCH * NUMBER_BYTES / 32;
  const uint spots = in_numbers + BATCH / 2 + 1;
  UNROLLED for (uint first = 0; first < TOKENS * spots; first += CREW_THREADS) {
    const uint item = min(first + lane, TOKENS * spots - 1);
    const uint spot = item % spots;
    const uint offset = spot < in_numbers ? start * NUMBER_BYTES + spot * 32
                                          : SUMMARIES + (start + min((spot - in_numbers) * 2, BATCH - 1)) * SUMMARY_BYTES;
    touched |= Fenced4(inputs + (item / spots * OPERAND_STRIDE + (RAGGED ? min(offset, OPERAND_STRIDE - 4) : offset))).value;
  }
}

void add_run(Address matrix, Address gate_matrix, uint tile, uint lane, uint segment, Address inputs) {
  const Address first = row_address(matrix, TILE_BYTES, tile);
  const Address second = PAIRING == GATED ? row_address(gate_matrix, TILE_BYTES, tile)
                                          : row_address(matrix, TILE_BYTES, min(tile + 1, tiles - 1));
  const uint own_row = gl_WorkGroupID.y % TILE_PARTS * PART_ROWS + lane;
  UNROLLED for (uint i = 0; i < TOKENS * ROWS; ++i) sums[i] = 0;
  own_squares = 0;
  [[dont_unroll]] for (uint done = 0; done < (RUN > BATCH ? opaque(RUN) : RUN); done += BATCH) {
    const uint start = segment * RUN + done;
    UNROLLED for (uint i = 0; i < BATCH; ++i) {
      const uint block = RAGGED ? min(start + i, BLOCKS - 1) : start + i;
      UNROLLED for (uint m = 0; m < ROWS; ++m) {
        blocks[i * ROWS + m] = load_block(m < THREAD_ROWS ? first : second, own_row + m % THREAD_ROWS * CREW_THREADS, block);
      }
    }
    if (FENCED || TOKENS <= 4) touch_operand(lane, start, inputs);
    if (FENCED) barrier();
    const Address numbers = inputs + start * NUMBER_BYTES;
    const Address summaries = inputs + SUMMARIES + start * SUMMARY_BYTES;
    UNROLLED for (uint i = 0; i < BATCH; ++i) {
      if (RAGGED && start + i >= BLOCKS) continue;
      if (OPERAND == OPERAND_INT8) {
        add_integer_block(i, numbers + i * NUMBER_BYTES, summaries + i * SUMMARY_BYTES);
      } else {
        add_float_block(i, numbers + i * NUMBER_BYTES);
      }
      if (!NORMED) continue;
      precise float squares = own_squares + squares_in(summaries + (lane % TOKENS * OPERAND_STRIDE + i * SUMMARY_BYTES), OPERAND);
      own_squares = squares;
    }
  }
}

vec4 total(uint token, uint m, uint quad, float scale) {
  precise vec4 sum = vec4(0);
  UNROLLED for (uint first = 0; first < CREWS; first += BUNDLE / CREW_RUNS) {
    precise vec4 bundle;
    UNROLLED for (uint i = 0; i < BUNDLE / CREW_RUNS; ++i) {
      const uint at = (((first + i) * TOKENS + token) * TILES + m) * PART_ROWS + quad * 4;
      const vec4 run = vec4(run_sums[at], run_sums[at + 1], run_sums[at + 2], run_sums[at + 3]);
      bundle = i == 0 ? run : bundle + run;
    }
    sum += bundle;
  }
  sum *= scale;
  return sum;
}

float total_squares(uint token) {
  precise float sum = 0;
  UNROLLED for (uint first = 0; first < SEGMENTS; first += BUNDLE) {
    precise float bundle = run_squares[first * TOKENS + token];
    UNROLLED for (uint i = 1; i < BUNDLE; ++i) bundle += run_squares[(first + i) * TOKENS + token];
    sum += bundle;
  }
  return sum;
}

void main() {
  const uint first_row = gl_WorkGroupID.x * TOKENS;
  const uint rows = (LONE_ROW ? 1 : In4(row_count).value) * TOKEN_ROWS;
  if (first_row > 0 && first_row >= rows) return;
  const uint thread = thread_index();
  const uint lane = thread % CREW_THREADS;
  const uint crew = thread / CREW_THREADS;
  const uint tile = gl_WorkGroupID.y / TILE_PARTS * OUTPUT_TILES;
  const Address inputs = row_address(operand, OPERAND_STRIDE, OPERAND_BY_PAIR ? first_row : first_row / TOKEN_ROWS);
  uint expert = 0;
  Address matrix = weights;
  Address gate_matrix = gate_weights;
  if (CHOSEN > 0) {
    expert = uint(load_float(row_address(routes, routes_stride, first_row / TOKEN_ROWS), first_row % TOKEN_ROWS));
    matrix = InAddress(weights + expert * 8).value;
    if (PAIRING == GATED) gate_matrix = InAddress(gate_weights + expert * 8).value;
  }

  // A thread finishes one quad for one token. What it needs then is requested now, ahead of the weights.
  const uint token = thread / PART_QUADS / OUTPUT_TILES;
  const uint m = thread / PART_QUADS % OUTPUT_TILES;
  const uint quad = (first_tile + tile + m) * 8 + gl_WorkGroupID.y % TILE_PARTS * PART_QUADS + thread % PART_QUADS;
  const bool finishes = token < TOKENS && tile + m < tiles;
  vec4 bias_quad = vec4(0);
  vec4 gate_bias_quad = vec4(0);
  vec4 residual_quad = vec4(0);
  vec4 norm_weight = vec4(1);
  if (finishes) {
    if (bias != 0) bias_quad = load_quad(bias, expert * tiles * 8 + quad);
    if (CHOSEN > 0 && gate_bias != 0) gate_bias_quad = load_quad(gate_bias, expert * tiles * 8 + quad);
    if (residual != 0) residual_quad = load_quad(row_address(residual, residual_stride, first_row + token), quad);
    norm_weight = next_norm_weight(result, quad);
  }

  [[dont_unroll]] for (uint run = 0; run < CREW_RUNS; ++run) {
    const uint segment = crew * CREW_RUNS + run;
    add_run(matrix, gate_matrix, tile, lane, segment, inputs);
    if (NORMED && lane < TOKENS) run_squares[segment * TOKENS + lane] = own_squares;
    UNROLLED for (uint i = 0; i < TOKENS * ROWS; ++i) {
      const uint at = (crew * TOKENS * ROWS + i) * CREW_THREADS + lane;
      precise float sum = run == 0 ? sums[i] : run_sums[at] + sums[i];
      run_sums[at] = sum;
    }
  }
  if ((touched & opaque(0)) != 0) run_sums[0] = 0;  // never, but it keeps those loads alive
  barrier();
  if (!finishes || first_row + token >= rows) return;

  const float scale = NORMED ? inverse_rms(total_squares(token), COLUMNS, epsilon) : 1;
  precise vec4 value = total(token, m, thread % PART_QUADS, scale) + bias_quad;
  if (PAIRING == GATED) {
    precise vec4 gate = total(token, 1, thread % PART_QUADS, scale);
    if (CHOSEN > 0) gate += gate_bias_quad;
    value = gated(gate, value);
  }
  value += residual_quad;
  write_result(result, first_row + token, quad, value, norm_weight);
}
