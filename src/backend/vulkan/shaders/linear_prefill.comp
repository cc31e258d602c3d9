#version 460
// The prefill family's product, on the matrix units. Each step's weights are fetched during the step before
// and expanded to f16 in shared memory. A second buffer there would halve the barriers, but it costs more in
// resident workgroups than it gains.
//
// Each sum runs over the columns in order in one accumulator, so the tile shape changes no bit.
// A very wide matrix has too few tiles to fill the device. Its columns are cut into spans, each with a result of its
// own, for add_spans.comp.
// Rows past the pass's end compute rubbish into the arena's padding.
//
// For a stack of experts, rows are the slots of group_routes.comp, and a workgroup takes one of its groups.
#define BULKY
#include "base.glsl"
#include "activations.glsl"
#include "fragments.glsl"
#include "weights.glsl"

layout(constant_id = 11) const uint TILE_TOKENS = 128;
layout(constant_id = 12) const uint TILE_WEIGHTS = 128;  // matrix rows; a subgroup takes 64
layout(constant_id = 13) const uint DEPTH = 1;           // blocks a step; divides BLOCKS
layout(constant_id = 14) const bool GATED = false;  // a subgroup's second 32 rows are then the gate's
layout(constant_id = 15) const bool HAS_BIAS = false;
layout(constant_id = 16) const bool HAS_RESIDUAL = false;
layout(constant_id = 17) const bool GROUPED = false;
layout(constant_id = 18) const bool GATHERS = false;  // the operand has a row for each token, not for each slot
layout(constant_id = 19) const bool HAS_GATE_BIAS = false;
layout(constant_id = 21) const uint SPAN = 0;  // blocks, a multiple of DEPTH; 0 for all

layout(push_constant) uniform Arguments {
  Address row_count;  // for experts: the number of groups, and after 16 bytes the groups
  Address operand;
  Address row_scales;
  Address weights;  // for experts, this and the next are tables of addresses
  Address gate_weights;
  Address bias;
  Address residual;
  Address result;
  Address gate_bias;
  Address slot_rows;
  uint block_stride;  // of the operand
  uint residual_stride;
  uint result_stride;
  uint first_tile;  // of this piece of the matrix
  uint tiles;
  uint span_stride;  // of the results
};

const uint SUBGROUPS_ACROSS = TILE_WEIGHTS / 64;
const uint SUBGROUP_TOKENS = TILE_TOKENS * SUBGROUPS_ACROSS / (THREADS / SUBGROUP);
const uint DOWN = SUBGROUP_TOKENS / FRAGMENT;  // fragments of a subgroup
const uint ACROSS = 64 / FRAGMENT;
const uint OUTPUTS_ACROSS = GATED ? ACROSS / 2 : ACROSS;
const uint OUTPUT_TILES = GATED ? TILE_WEIGHTS / 64 : TILE_WEIGHTS / 32;

const uint PITCH = DEPTH * 4 + 1;  // chunks; odd, so that eight rows fall in different banks
const uint TOKEN_LOADS = TILE_TOKENS * 4 / THREADS;  // for each block
const uint WEIGHT_ITEMS = TILE_WEIGHTS * DEPTH;
const uint WEIGHT_LOADS = (WEIGHT_ITEMS + THREADS - 1) / THREADS;

shared uvec4 token_tile[TILE_TOKENS * PITCH];
shared uvec4 weight_tile[TILE_WEIGHTS * PITCH];

uvec4 fetched_tokens[DEPTH * TOKEN_LOADS];
Block fetched_weights[WEIGHT_LOADS];
Sums sums[DOWN * ACROSS];

// This workgroup's share.
uint first_row;
uint rows;  // at most
uint first_output_tile;
uint first_bias;
Address matrix;
Address gate_matrix;
uint gathered_offsets[TOKEN_LOADS];

// Neighbouring groups of four threads take rows that are four apart, whose chunks fall in different banks.
uint token_row_of(uint item) { return (item / 4 & ~7u) | (item & 4) | (item / 8 & 3); }

bool has_weight_item(uint item) { return WEIGHT_ITEMS % THREADS == 0 || item < WEIGHT_ITEMS; }

void fetch(uint thread, uint block) {
  UNROLLED for (uint d = 0; d < DEPTH; ++d) {
    const Address block_rows = row_address(operand, block_stride, block + d);
    const Address mine = block_rows + ((first_row + token_row_of(thread)) * 64 + thread % 4 * 16);
    UNROLLED for (uint i = 0; i < TOKEN_LOADS; ++i) {
      fetched_tokens[d * TOKEN_LOADS + i] = In16(GATHERS ? block_rows + gathered_offsets[i] : mine + i * THREADS * 16).value;
    }
  }
  UNROLLED for (uint i = 0; i < WEIGHT_LOADS; ++i) {
    const uint item = i * THREADS + thread;
    if (!has_weight_item(item)) continue;
    const uint part = item % TILE_WEIGHTS / 32;
    const uint tile = min(first_output_tile + (GATED ? part / 2 : part), tiles - 1);
    const Address source = GATED && part % 2 == 1 ? gate_matrix : matrix;
    fetched_weights[i] = load_block(row_address(source, TILE_BYTES, tile), item % 32, block + item / TILE_WEIGHTS);
  }
}

// Bytes 0 and 2 of `codes` as weights. A byte in the mantissa of 1024.0 needs no conversion.
uint expand_pair(uint codes, f16vec2 scale, f16vec2 offset) {
  const uint bits = (codes & 0x00FF00FFu) ^ 0x64806480u;
  precise f16vec2 pair = fma(unpackFloat2x16(bits) - f16vec2(1024 + 128), scale, offset);
  return packFloat2x16(pair);
}

uvec2 half_quad(Block block, uint quad) {
  if (ENCODING == PLAIN && FLOAT_TYPE == F16) {
    return quad % 2 == 0 ? block.words[quad / 2].xy : block.words[quad / 2].zw;
  }
  if (!INTEGER_CODES) return pack_halves(weight_quad(block, quad));
  const f16vec2 pair = f16vec2(scale_and_bias(block, 0));
  const uint codes = code_quad(block, quad);
  return uvec2(expand_pair(codes, pair.xx, pair.yy), expand_pair(codes >> 8, pair.xx, pair.yy));
}

void stash(uint thread) {
  UNROLLED for (uint d = 0; d < DEPTH; ++d) {
    UNROLLED for (uint i = 0; i < TOKEN_LOADS; ++i) {
      const uint row = i * THREADS / 4 + token_row_of(thread);
      token_tile[row * PITCH + d * 4 + thread % 4] = fetched_tokens[d * TOKEN_LOADS + i];
    }
  }
  UNROLLED for (uint i = 0; i < WEIGHT_LOADS; ++i) {
    const uint item = i * THREADS + thread;
    if (!has_weight_item(item)) continue;
    const uint at = item % TILE_WEIGHTS * PITCH + item / TILE_WEIGHTS * 4;
    UNROLLED for (uint chunk = 0; chunk < 4; ++chunk) {
      weight_tile[at + chunk] =
          uvec4(half_quad(fetched_weights[i], chunk * 2), half_quad(fetched_weights[i], chunk * 2 + 1));
    }
  }
}

void multiply() {
  const uint tokens = gl_SubgroupID / SUBGROUPS_ACROSS * SUBGROUP_TOKENS * PITCH;
  const uint columns = gl_SubgroupID % SUBGROUPS_ACROSS * 64 * PITCH;
  UNROLLED for (uint chunk = 0; chunk < DEPTH * 4; chunk += FRAGMENT_CHUNKS) {
    Left left[DOWN];
    UNROLLED for (uint m = 0; m < DOWN; ++m) {
      coopMatLoad(left[m], token_tile, tokens + m * FRAGMENT * PITCH + chunk, PITCH, BY_ROW);
    }
    UNROLLED for (uint n = 0; n < ACROSS; ++n) {
      Right right;
      coopMatLoad(right, weight_tile, columns + n * FRAGMENT * PITCH + chunk, PITCH, BY_COLUMN);
      UNROLLED for (uint m = 0; m < DOWN; ++m) {
        sums[m * ACROSS + n] = coopMatMulAdd(left[m], right, sums[m * ACROSS + n]);
      }
    }
  }
}

// A stride of zero spreads one vector over a fragment.
void write_fragment(Sums values, Sums gates, uint row, uint column) {
  Sums scales;
  Sums biases = Sums(0);
  Sums gate_biases = Sums(0);
  Sums residuals = Sums(0);
  coopMatLoad(scales, InFloats(row_scales).at, row, 0, BY_COLUMN);
  if (HAS_BIAS) coopMatLoad(biases, InFloats(bias).at, first_bias + column, 0, BY_ROW);
  if (HAS_GATE_BIAS) coopMatLoad(gate_biases, InFloats(gate_bias).at, first_bias + column, 0, BY_ROW);
  if (HAS_RESIDUAL) {
    coopMatLoad(residuals, InFloats(row_address(residual, residual_stride, row)).at, column, residual_stride / 4, BY_ROW);
  }
  UNROLLED for (uint i = 0; i < values.length(); ++i) {
    precise float value = values[i] * scales[i];
    if (HAS_BIAS) value += biases[i];
    if (GATED) {
      precise float gate = gates[i] * scales[i];
      if (HAS_GATE_BIAS) gate += gate_biases[i];
      value = gated(gate, value);
    }
    if (HAS_RESIDUAL) value += residuals[i];
    values[i] = value;
  }
  const Address own_result = SPAN > 0 ? row_address(result, span_stride, gl_WorkGroupID.z) : result;
  coopMatStore(values, OutFloats(row_address(own_result, result_stride, row)).at, column, result_stride / 4, BY_ROW);
}

// The loop's bound is literal and its body has no `continue`. Otherwise NVIDIA's driver does not unroll it, and
// keeps the sums in memory throughout, which is six times slower.
void finish() {
  const uint own_row = gl_SubgroupID / SUBGROUPS_ACROSS * SUBGROUP_TOKENS;
  const uint first_column = first_output_tile * 32 + gl_SubgroupID % SUBGROUPS_ACROSS * OUTPUTS_ACROSS * FRAGMENT;
  UNROLLED for (uint i = 0; i < 4 * 8; ++i) {
    const uint m = i / 8;
    const uint n = i % 8;
    if (m < DOWN && n < OUTPUTS_ACROSS && first_column + n * FRAGMENT < tiles * 32 &&
        (!GROUPED || own_row + m * FRAGMENT < rows)) {
      write_fragment(sums[m * ACROSS + n], sums[m * ACROSS + n + ACROSS - OUTPUTS_ACROSS],
                     first_row + own_row + m * FRAGMENT, first_tile * 32 + first_column + n * FRAGMENT);
    }
  }
}

// Workgroups that run side by side share a group's rows, and the next ones its expert's weights.
void take_group(uint thread) {
  const uvec4 group = In16(row_count + (16 + gl_WorkGroupID.y * 16)).value;
  first_row = group.y;
  rows = group.z;
  first_bias = group.x * tiles * 32;
  matrix = InAddress(weights + group.x * 8).value;
  if (GATED) gate_matrix = InAddress(gate_weights + group.x * 8).value;
  if (!GATHERS) return;
  UNROLLED for (uint i = 0; i < TOKEN_LOADS; ++i) {
    const uint slot = first_row + min(i * THREADS / 4 + token_row_of(thread), rows - 1);
    gathered_offsets[i] = In4(slot_rows + slot * 4).value * 64 + thread % 4 * 16;
  }
}

void main() {
  if ((GROUPED ? gl_WorkGroupID.y : gl_WorkGroupID.x * TILE_TOKENS) >= In4(row_count).value) return;
  const uint thread = thread_index();
  first_output_tile = (GROUPED ? gl_WorkGroupID.x : gl_WorkGroupID.y) * OUTPUT_TILES;
  first_row = gl_WorkGroupID.x * TILE_TOKENS;
  rows = TILE_TOKENS;
  first_bias = 0;
  matrix = weights;
  gate_matrix = gate_weights;
  if (GROUPED) take_group(thread);
  const bool has_rows = !GROUPED || gl_SubgroupID / SUBGROUPS_ACROSS * SUBGROUP_TOKENS < rows;

  UNROLLED for (uint i = 0; i < DOWN * ACROSS; ++i) sums[i] = Sums(0);
  const uint first_block = gl_WorkGroupID.z * SPAN;
  const uint end = SPAN > 0 ? min(first_block + SPAN, BLOCKS) : BLOCKS;
  fetch(thread, first_block);
  [[dont_unroll]] for (uint block = first_block; block < end; block += DEPTH) {
    stash(thread);
    barrier();
    fetch(thread, min(block + DEPTH, end - DEPTH));
    if (has_rows) multiply();
    barrier();
  }
  finish();
}
