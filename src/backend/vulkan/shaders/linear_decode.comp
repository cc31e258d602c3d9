#version 460
// The decode family's product, for TOKENS rows of the step and one or two tiles of the matrix.
// A crew of threads adds up one run, each for THREAD_ROWS rows of each tile. With few tokens each run has its own crew;
// with many, a crew takes a whole bundle.
#extension GL_EXT_integer_dot_product : require
#include "base.glsl"
#include "activations.glsl"
#include "result.glsl"
#include "weights.glsl"
#include "decode_product.glsl"

// A thread's rows share its loads of the operand, which grow with the number of tokens.
layout(constant_id = 23) const uint THREAD_ROWS = 1;
// Whether a crew brings the operand through shared memory. No load then waits behind the weights', which can be asked
// for a whole batch ahead.
layout(constant_id = 18) const bool STAGES_OPERAND = false;

const uint CREW_THREADS = 32 / THREAD_ROWS;
const uint CREWS = THREADS / CREW_THREADS;
const uint CREW_RUNS = SEGMENTS / CREWS;  // 1 or BUNDLE
const bool RAGGED = RUN * SEGMENTS != BLOCKS;
const uint TOKEN_ROWS = CHOSEN > 0 ? CHOSEN : 1;
const uint TILES = PAIRING == SINGLE ? 1 : 2;
const uint ROWS = TILES * THREAD_ROWS;  // of a thread; row m is CREW_THREADS * m after its first
const uint RECORD_QUADS = RECORD / 16;
const uint BATCH_QUADS = BATCH * RECORD_QUADS;  // of one token
const uint STAGED_QUADS = TOKENS * BATCH_QUADS;
const uint LANE_QUADS = (STAGED_QUADS + CREW_THREADS - 1) / CREW_THREADS;
const uint STAGE_PITCH = STAGED_QUADS + 1;  // staggers the banks

shared uvec4 staged[STAGES_OPERAND ? CREWS * STAGE_PITCH : 1];
shared float run_sums[CREWS * TOKENS * TILES * 32];
shared float run_squares[SEGMENTS * TOKENS];

float sums[TOKENS * ROWS];
Block blocks[BATCH * ROWS];
uvec4 coming[LANE_QUADS];  // on their way to `staged`
float squares;             // of one token

// A crew's place in the matrix and the operand.
struct Walk {
  Address first;  // tiles
  Address second;
  Address records;
  uint crew;
  uint lane;
  uint start;  // the batch's first block
};

uvec4 operand_quad(Walk walk, uint token, uint batched, uint quad) {
  return STAGES_OPERAND ? staged[walk.crew * STAGE_PITCH + token * BATCH_QUADS + batched * RECORD_QUADS + quad]
                        : In16(walk.records + walk.start * RECORD + (token * OPERAND_STRIDE + batched * RECORD + quad * 16)).value;
}

void add_integer_block(Walk walk, uint batched) {
  uint codes[ROWS][8];
  vec2 scales[ROWS];
  UNROLLED for (uint m = 0; m < ROWS; ++m) {
    scales[m] = scale_and_bias(blocks[batched * ROWS + m], 0);
    UNROLLED for (uint quad = 0; quad < 8; ++quad) codes[m][quad] = code_quad(blocks[batched * ROWS + m], quad);
  }
  UNROLLED for (uint t = 0; t < TOKENS; ++t) {
    const uvec4 bytes[2] = {operand_quad(walk, t, batched, 0), operand_quad(walk, t, batched, 1)};
    const vec2 scale_and_sum = uintBitsToFloat(operand_quad(walk, t, batched, 2).xy);
    UNROLLED for (uint m = 0; m < ROWS; ++m) {
      int exact = 0;
      UNROLLED for (uint quad = 0; quad < 8; ++quad) {
        exact += dotPacked4x8EXT(int(codes[m][quad]), int(bytes[quad / 4][quad % 4]));
      }
      precise float sum = fma(scales[m].y, scale_and_sum.y, sums[t * ROWS + m]);
      sum = fma(scales[m].x, scale_and_sum.x * float(exact), sum);
      sums[t * ROWS + m] = sum;
    }
  }
}

void add_float_block(Walk walk, uint batched) {
  UNROLLED for (uint quad = 0; quad < 8; ++quad) {
    vec4 values[ROWS];
    UNROLLED for (uint m = 0; m < ROWS; ++m) values[m] = weight_quad(blocks[batched * ROWS + m], quad);
    UNROLLED for (uint t = 0; t < TOKENS; ++t) {
      const vec4 inputs = uintBitsToFloat(operand_quad(walk, t, batched, quad));
      UNROLLED for (uint m = 0; m < ROWS; ++m) {
        sums[t * ROWS + m] = add_products(values[m], inputs, sums[t * ROWS + m]);
      }
    }
  }
}

void add_block(Walk walk, uint batched) {
  if (RAGGED && walk.start + batched >= BLOCKS) return;
  if (OPERAND == OPERAND_INT8) {
    add_integer_block(walk, batched);
  } else {
    add_float_block(walk, batched);
  }
  if (!NORMED) return;
  precise float sum = squares + uintBitsToFloat(operand_quad(walk, walk.lane % TOKENS, batched, RECORD_QUADS - 1).z);
  squares = sum;
}

// For the batch that starts at block `start`, like the next.
void load_weights(Walk walk, uint start, uint batched) {
  const uint block = RAGGED ? min(start + batched, BLOCKS - 1) : start + batched;
  UNROLLED for (uint m = 0; m < ROWS; ++m) {
    blocks[batched * ROWS + m] =
        load_block(m < THREAD_ROWS ? walk.first : walk.second, walk.lane + m % THREAD_ROWS * CREW_THREADS, block);
  }
}

void load_operand(Walk walk, uint start) {
  UNROLLED for (uint i = 0; i < LANE_QUADS; ++i) {
    const uint item = min(i * CREW_THREADS + walk.lane, STAGED_QUADS - 1);
    const uint quad = min(start * RECORD_QUADS + item % BATCH_QUADS, BLOCKS * RECORD_QUADS - 1);
    coming[i] = In16(walk.records + (item / BATCH_QUADS * OPERAND_STRIDE + quad * 16)).value;
  }
}

void meet_crew() {
  if (CREW_THREADS > SUBGROUP) {
    barrier();
  } else {
    controlBarrier(gl_ScopeSubgroup, gl_ScopeSubgroup, gl_StorageSemanticsShared, gl_SemanticsAcquireRelease);
  }
}

// Each block's place is refilled as soon as it has been used.
void add_staged_batch(Walk walk, bool is_last) {
  meet_crew();
  UNROLLED for (uint i = 0; i < LANE_QUADS; ++i) {
    const uint item = i * CREW_THREADS + walk.lane;
    if (item < STAGED_QUADS) staged[walk.crew * STAGE_PITCH + item] = coming[i];
  }
  meet_crew();
  if (!is_last) load_operand(walk, walk.start + BATCH);
  UNROLLED for (uint i = 0; i < BATCH; ++i) {
    add_block(walk, i);
    if (!is_last) load_weights(walk, walk.start + BATCH, i);
  }
}

void add_run(Walk walk) {
  UNROLLED for (uint i = 0; i < TOKENS * ROWS; ++i) sums[i] = 0;
  squares = 0;
  if (STAGES_OPERAND) {
    load_operand(walk, walk.start);
    UNROLLED for (uint i = 0; i < BATCH; ++i) load_weights(walk, walk.start, i);
    [[dont_unroll]] for (uint done = BATCH; done < RUN; done += BATCH, walk.start += BATCH) add_staged_batch(walk, false);
    add_staged_batch(walk, true);
    return;
  }
  [[dont_unroll]] for (uint done = 0; done < RUN; done += BATCH, walk.start += BATCH) {
    UNROLLED for (uint i = 0; i < BATCH; ++i) load_weights(walk, walk.start, i);
    UNROLLED for (uint i = 0; i < BATCH; ++i) add_block(walk, i);
  }
}

vec4 total(uint token, uint m, uint quad, float scale) {
  precise vec4 sum = vec4(0);
  UNROLLED for (uint first = 0; first < CREWS; first += BUNDLE / CREW_RUNS) {
    precise vec4 bundle;
    UNROLLED for (uint i = 0; i < BUNDLE / CREW_RUNS; ++i) {
      const uint at = (((first + i) * TOKENS + token) * TILES + m) * 32 + quad * 4;
      const vec4 run = vec4(run_sums[at], run_sums[at + 1], run_sums[at + 2], run_sums[at + 3]);
      bundle = i == 0 ? run : bundle + run;
    }
    sum += bundle;
  }
  sum *= scale;
  return sum;
}

void main() {
  const uint first_row = gl_WorkGroupID.x * TOKENS;
  const uint rows = (LONE_ROW ? 1 : In4(row_count).value) * TOKEN_ROWS;
  if (first_row > 0 && first_row >= rows) return;
  const uint thread = thread_index();
  const uint lane = thread % CREW_THREADS;
  const uint crew = thread / CREW_THREADS;
  const uint tile = gl_WorkGroupID.y * OUTPUT_TILES;
  const Address records = row_address(operand, OPERAND_STRIDE, OPERAND_BY_PAIR ? first_row : first_row / TOKEN_ROWS);
  uint expert = 0;
  Address matrix = weights;
  Address gate_matrix = gate_weights;
  if (CHOSEN > 0) {
    expert = uint(load_float(row_address(routes, routes_stride, first_row / TOKEN_ROWS), first_row % TOKEN_ROWS));
    matrix = InAddress(weights + expert * 8).value;
    if (PAIRING == GATED) gate_matrix = InAddress(gate_weights + expert * 8).value;
  }

  // An octet finishes one tile for one token. What it needs then is requested now, ahead of the weights.
  const uint token = thread / 8 / OUTPUT_TILES;
  const uint m = thread / 8 % OUTPUT_TILES;
  const uint quad = (first_tile + tile + m) * 8 + thread % 8;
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

  const Address first = row_address(matrix, TILE_BYTES, tile);
  const Address second = PAIRING == GATED ? row_address(gate_matrix, TILE_BYTES, tile)
                                          : row_address(matrix, TILE_BYTES, min(tile + 1, tiles - 1));
  [[dont_unroll]] for (uint run = 0; run < CREW_RUNS; ++run) {
    const uint segment = crew * CREW_RUNS + run;
    add_run(Walk(first, second, records, crew, lane, segment * RUN));
    if (NORMED && lane < TOKENS) run_squares[segment * TOKENS + lane] = squares;
    UNROLLED for (uint i = 0; i < TOKENS * ROWS; ++i) {
      const uint at = (crew * TOKENS * ROWS + i) * CREW_THREADS + lane;
      precise float sum = run == 0 ? sums[i] : run_sums[at] + sums[i];
      run_sums[at] = sum;
    }
  }
  barrier();
  if (!finishes || first_row + token >= rows) return;

  float scale = 1;
  if (NORMED) {
    precise float all_squares = 0;
    UNROLLED for (uint s = 0; s < SEGMENTS; ++s) all_squares += run_squares[s * TOKENS + token];
    scale = inverse_rms(all_squares, COLUMNS, epsilon);
  }
  precise vec4 value = total(token, m, thread % 8, scale) + bias_quad;
  if (PAIRING == GATED) {
    precise vec4 gate = total(token, 1, thread % 8, scale);
    if (CHOSEN > 0) gate += gate_bias_quad;
    value = gated(gate, value);
  }
  value += residual_quad;
  write_result(result, first_row + token, quad, value, norm_weight);
}
