#version 460
// The chunked delta rule, second kernel. A workgroup carries 32 columns of one head's H through a run's chunks, a
// fragment's worth in each subgroup. H stays in f32 accumulators, and is rounded to f16 only as an operand.
#define BULKY
#include "base.glsl"
#include "activations.glsl"
#include "delta.glsl"
#include "fragments.glsl"
#include "delta_chunk.glsl"
#include "pass.glsl"

layout(buffer_reference, buffer_reference_align = 16) buffer StateFloats { float at[]; };

const uint KEY_FRAGMENTS = KEY_SIZE / FRAGMENT;
const uint PITCH = 32 / 8 + 1;         // chunks of f16
const uint RESULT_PITCH = 32 / 4 + 1;  // quads

// An accumulator becomes a right operand only through these.
shared uvec4 half_state[KEY_SIZE * PITCH];
shared uvec4 residues[CHUNK * PITCH];  // R
shared uvec4 changes[CHUNK * PITCH];   // WRITE R
shared uvec4 results[CHUNK * RESULT_PITCH];

Sums state[KEY_FRAGMENTS];
Sums outputs[CHUNK_FRAGMENTS];

uint own_place(uint fragment) { return fragment * FRAGMENT * PITCH + gl_SubgroupID * FRAGMENT_CHUNKS; }

// Of a prepared matrix whose rows have `width` columns.
uint place_in(uint width, uint down, uint across) { return (down * width + across) * FRAGMENT_CHUNKS; }

Left load_left(Address matrix, uint width, uint down, uint across) {
  Left left;
  coopMatLoad(left, InChunks(matrix).at, place_in(width, down, across), width / 8, BY_ROW);
  return left;
}

// Leaves R in `residues`, and diag(e) Q H in `outputs`.
void recall(Address queries, Address values, uint across) {
  Sums recalled[CHUNK_FRAGMENTS];
  UNROLLED for (uint m = 0; m < CHUNK_FRAGMENTS; ++m) recalled[m] = outputs[m] = Sums(0);
  UNROLLED for (uint d = 0; d < KEY_FRAGMENTS; ++d) {
    Right before;
    coopMatLoad(before, half_state, own_place(d), PITCH, BY_ROW);
    UNROLLED for (uint m = 0; m < CHUNK_FRAGMENTS; ++m) {
      outputs[m] = coopMatMulAdd(load_left(queries, KEY_SIZE, m, d), before, outputs[m]);
      recalled[m] = coopMatMulAdd(load_left(queries + KEYS_BYTES, KEY_SIZE, m, d), before, recalled[m]);
    }
  }
  UNROLLED for (uint m = 0; m < CHUNK_FRAGMENTS; ++m) {
    Sums shares;
    HalfSums given;
    coopMatLoad(shares, InFloats(values + SHARES_OFFSET).at, m * FRAGMENT, 0, BY_COLUMN);
    coopMatLoad(given, InChunks(values).at, place_in(VALUE_SIZE, m, across), VALUE_SIZE / 8, BY_ROW);
    coopMatStore(HalfSums(Sums(given) - recalled[m] * shares), residues, own_place(m), PITCH, BY_ROW);
    outputs[m] *= shares;
  }
}

void apply_residues(Address values) {
  UNROLLED for (uint m = 0; m < CHUNK_FRAGMENTS; ++m) {
    Sums change = Sums(0);
    UNROLLED for (uint n = 0; n <= m; ++n) {
      Right residue;
      coopMatLoad(residue, residues, own_place(n), PITCH, BY_ROW);
      outputs[m] = coopMatMulAdd(load_left(values + READ_OFFSET, CHUNK, m, n), residue, outputs[m]);
      change = coopMatMulAdd(load_left(values + WRITE_OFFSET, CHUNK, m, n), residue, change);
    }
    coopMatStore(HalfSums(change), changes, own_place(m), PITCH, BY_ROW);
    coopMatStore(outputs[m], results, m * FRAGMENT * RESULT_PITCH + gl_SubgroupID * FRAGMENT / 4, RESULT_PITCH, BY_ROW);
  }
}

void advance_state(Address keys, float share) {
  UNROLLED for (uint d = 0; d < KEY_FRAGMENTS; ++d) state[d] *= share;
  UNROLLED for (uint m = 0; m < CHUNK_FRAGMENTS; ++m) {
    Right change;
    coopMatLoad(change, changes, own_place(m), PITCH, BY_ROW);
    UNROLLED for (uint d = 0; d < KEY_FRAGMENTS; ++d) {
      Left transposed;
      coopMatLoad(transposed, InChunks(keys).at, place_in(KEY_SIZE, m, d), KEY_SIZE / 8, BY_COLUMN);
      state[d] = coopMatMulAdd(transposed, change, state[d]);
    }
  }
}

void main() {
  if (gl_WorkGroupID.y >= In4(runs - 16).value) return;
  Run run = run_record(runs, gl_WorkGroupID.y);
  const uint column = gl_WorkGroupID.x * 32 + gl_SubgroupID * FRAGMENT;
  const uint head = column / VALUE_SIZE;
  const uint own_state = state_offset + column * KEY_SIZE * 4;
  UNROLLED for (uint d = 0; d < KEY_FRAGMENTS; ++d) {
    state[d] = Sums(0);
    if (run.state_before != 0) coopMatLoad(state[d], StateFloats(run.state_before + own_state).at, d * FRAGMENT, KEY_SIZE, BY_COLUMN);
  }

  [[dont_unroll]] for (uint done = 0; done < run.rows; done += CHUNK) {
    const Address queries = prepared_queries(run.first_chunk + done / CHUNK, head);
    const Address values = prepared_values(run.first_chunk + done / CHUNK, head);
    UNROLLED for (uint d = 0; d < KEY_FRAGMENTS; ++d) coopMatStore(HalfSums(state[d]), half_state, own_place(d), PITCH, BY_ROW);
    barrier();
    recall(queries, values, column % VALUE_SIZE / FRAGMENT);
    barrier();
    apply_residues(values);
    barrier();
    advance_state(queries + KEYS_BYTES, load_float(values + SHARES_OFFSET, CHUNK - 1));
    for (uint item = thread_index(); item < min(run.rows - done, CHUNK) * 8; item += THREADS) {
      const vec4 value = uintBitsToFloat(results[item / 8 * RESULT_PITCH + item % 8]) * inversesqrt(float(KEY_SIZE));
      store_quad(row_address(result, result_stride, run.first_row + done + item / 8), gl_WorkGroupID.x * 8 + item % 8, value);
    }
  }

  UNROLLED for (uint d = 0; d < KEY_FRAGMENTS; ++d) {
    coopMatStore(state[d], StateFloats(run.state_after + own_state).at, d * FRAGMENT, KEY_SIZE, BY_COLUMN);
  }
}
