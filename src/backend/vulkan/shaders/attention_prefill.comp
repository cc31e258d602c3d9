#version 460
// The prefill family's attention, on the matrix units. A workgroup takes one head of a tile of rows, and each
// subgroup a fragment's worth of those rows. Key tiles are anchored to positions.
//
// A fragment's rows cannot be told apart without a trip through shared memory, so the softmax avoids needing
// to: each row keeps a reference score, and moves it only when a score exceeds it by HEADROOM. That is rare
// after the first tile, and it depends on that row alone, so a row's bits do not depend on its neighbours.
//
// A head too wide for registers or shared memory is cut into slices. Each workgroup then scores the keys slice by
// slice, and sums one slice of the values.
#extension GL_KHR_shader_subgroup_vote : require
#define BULKY
#include "base.glsl"
#include "fragments.glsl"
#include "heads.glsl"
#include "tiles.glsl"

layout(constant_id = 11) const uint KEYS = 64;  // a tile; a multiple of PAGE_TOKENS
layout(constant_id = 12) const uint SLICE = 32;  // divides HEAD_SIZE

const float HEADROOM = 8;  // weights stay below 2^8, well inside f16
const uint SUBGROUPS = THREADS / SUBGROUP;
const uint SLICES = HEAD_SIZE / SLICE;
const uint SLICE_CHUNKS = SLICE / 8;
const uint SLICE_FRAGMENTS = SLICE / FRAGMENT;
const bool KEEPS_QUERIES = SLICES == 1 && SLICE <= 128;  // in registers
const uint KEY_FRAGMENTS = KEYS / FRAGMENT;
const uint PAGES = KEYS / PAGE_TOKENS;
const uint PAGE_CHUNKS = PAGE_TOKENS * SLICE_CHUNKS;
const uint LOADS = (PAGE_CHUNKS + THREADS - 1) / THREADS;  // for each page
const uint PITCH = SLICE_CHUNKS + 1;
// A subgroup's own scratch holds one f32 fragment, or two f16 fragments side by side.
const uint SCRATCH_PITCH = 2 * FRAGMENT_CHUNKS + 1;

shared uvec4 key_tile[KEYS * PITCH];
shared uvec4 value_tile[KEYS * PITCH];
shared uvec4 scratch[SUBGROUPS * FRAGMENT * SCRATCH_PITCH];
shared float row_values[SUBGROUPS * FRAGMENT];
shared float counting[FRAGMENT];  // 0, 1, 2, ...

uvec4 fetched_keys[PAGES * LOADS];
uvec4 fetched_values[PAGES * LOADS];
Left queries[KEEPS_QUERIES ? SLICE_FRAGMENTS : 1];
Sums scores[KEY_FRAGMENTS];
Sums outputs[SLICE_FRAGMENTS];
Sums totals;      // of weights, by row and by key modulo FRAGMENT
Sums references;  // each row's, in all of its columns
float own_reference;  // lane r holds row r's

// lavapipe treats a subgroup's barrier as the workgroup's, which fails when subgroups branch apart. Its lanes
// run in lockstep and need none.
void sync_subgroup() {
  if (SOFTWARE != 0) {
    subgroupMemoryBarrierShared();
  } else {
    subgroupBarrier();
  }
}

uint own_scratch() { return gl_SubgroupID * FRAGMENT * SCRATCH_PITCH; }
bool has_chunk(uint chunk) { return PAGE_CHUNKS % THREADS == 0 || chunk < PAGE_CHUNKS; }

uint key_chunk_of(uint chunk, uint slice) { return slice * SLICE_CHUNKS + chunk / PAGE_TOKENS; }  // in the head

uint own_head() { return gl_WorkGroupID.x / SLICES; }
uint own_slice() { return gl_WorkGroupID.x % SLICES; }

// One slice of a tile's keys and, with the last one, the values. Some row sees each key in [seen.x, seen.y).
void fetch(uint thread, uint first_page, uint first_key, uint slice, uvec2 seen) {
  UNROLLED for (uint p = 0; p < PAGES; ++p) {
    const uint page = clamp(first_key / PAGE_TOKENS + p, seen.x / PAGE_TOKENS, (seen.y - 1) / PAGE_TOKENS);
    const Address keys = tile_keys(first_page, page, own_head());
    const Address mine = keys + thread * 16;
    UNROLLED for (uint i = 0; i < LOADS; ++i) {
      const uint chunk = i * THREADS + thread;
      if (!has_chunk(chunk)) continue;
      fetched_keys[p * LOADS + i] = QUANTIZED ? load_key_chunk(keys, chunk % PAGE_TOKENS, key_chunk_of(chunk, slice))
                                              : In16(mine + (slice * PAGE_CHUNKS + i * THREADS) * 16).value;
      if (SLICES == 1 && !QUANTIZED) {
        fetched_values[p * LOADS + i] = In16(mine + (KEY_BYTES + i * THREADS * 16)).value;
      } else if (slice == SLICES - 1) {
        fetched_values[p * LOADS + i] =
            load_value_chunk(keys, chunk / SLICE_CHUNKS, own_slice() * SLICE_CHUNKS + chunk % SLICE_CHUNKS);
      }
    }
  }
}

// A byte in the mantissa of 1024.0 needs no conversion.
uvec2 half_quad(uint codes, uint bits, f16vec2 scale) {
  const uvec2 placed = uvec2(codes, codes >> 8) & 0x00FF00FFu | 0x64006400u;
  const f16vec2 offset = f16vec2(1024 + (1 << (bits - 1)));
  precise f16vec2 low = (unpackFloat2x16(placed.x) - offset) * scale;
  precise f16vec2 high = (unpackFloat2x16(placed.y) - offset) * scale;
  return uvec2(packFloat2x16(low), packFloat2x16(high));
}

uvec4 key_halves(uvec4 stored, uint chunk) {
  if (!QUANTIZED) return stored;
  const f16vec2 scale = unpackFloat2x16(stored.w).xx;
  return uvec4(half_quad(key_codes(stored.x, stored.z, 2 * chunk), KEY_BITS, scale),
               half_quad(key_codes(stored.y, stored.z, 2 * chunk + 1), KEY_BITS, scale));
}

uvec4 value_halves(uvec4 stored) {
  if (!QUANTIZED) return stored;
  const f16vec2 scale = unpackFloat2x16(stored.w).yy;
  return uvec4(half_quad(value_codes(stored.x, 0), VALUE_BITS, scale), half_quad(value_codes(stored.y, 1), VALUE_BITS, scale));
}

// Values that no row sees become zero: a weight of zero would not silence a NaN there.
void stash(uint thread, uint first_key, uint slice, uvec2 seen) {
  UNROLLED for (uint p = 0; p < PAGES; ++p) {
    UNROLLED for (uint i = 0; i < LOADS; ++i) {
      const uint chunk = i * THREADS + thread;
      if (!has_chunk(chunk)) continue;
      key_tile[(p * PAGE_TOKENS + chunk % PAGE_TOKENS) * PITCH + chunk / PAGE_TOKENS] =
          key_halves(fetched_keys[p * LOADS + i], key_chunk_of(chunk, slice));
      const uint key = p * PAGE_TOKENS + chunk / SLICE_CHUNKS;
      const bool is_seen = key + (first_key - seen.x) < seen.y - seen.x;
      if (slice == SLICES - 1) {
        value_tile[key * PITCH + chunk % SLICE_CHUNKS] = is_seen ? value_halves(fetched_values[p * LOADS + i]) : uvec4(0);
      }
    }
  }
}

Left load_query(Address first_query, uint slice, uint d) {
  Left query;
  coopMatLoad(query, InChunks(first_query).at, slice * SLICE_CHUNKS + d * FRAGMENT_CHUNKS, QUERY_HEADS * HEAD_CHUNKS, BY_ROW);
  return query;
}

void score_keys(Address first_query, uint slice) {
  if (slice == 0) {
    UNROLLED for (uint k = 0; k < KEY_FRAGMENTS; ++k) scores[k] = Sums(0);
  }
  UNROLLED for (uint d = 0; d < SLICE_FRAGMENTS; ++d) {
    Left query;
    if (KEEPS_QUERIES) {
      query = queries[KEEPS_QUERIES ? d : 0];
    } else {
      query = load_query(first_query, slice, d);
    }
    UNROLLED for (uint k = 0; k < KEY_FRAGMENTS; ++k) {
      Right keys;
      coopMatLoad(keys, key_tile, k * FRAGMENT * PITCH + d * FRAGMENT_CHUNKS, PITCH, BY_COLUMN);
      scores[k] = coopMatMulAdd(query, keys, scores[k]);
    }
  }
}

// Positions here count from `position`, that of the subgroup's first row.
void mask_unseen_keys(uint first_key, uint position) {
  const int lead = int(first_key - position);
  const float last_ahead = float(int(horizon - 1 - position));
  const float window_row = float(int(anchor - position));
  Sums columns;
  Sums rows;
  coopMatLoad(columns, counting, 0, 0, BY_ROW);
  coopMatLoad(rows, counting, 0, 0, BY_COLUMN);
  UNROLLED for (uint k = 0; k < KEY_FRAGMENTS; ++k) {
    UNROLLED for (uint i = 0; i < columns.length(); ++i) {
      const float key = columns[i] + float(lead + int(k * FRAGMENT));
      const bool too_old = WINDOW > 0 && key + float(WINDOW) <= min(rows[i], window_row);
      if (key > max(rows[i], last_ahead) || too_old) scores[k][i] = LOWEST;
    }
  }
}

// Lays a fragment out in scratch, where lane r can read row r with scratch_quad.
void expose(Sums fragment) {
  sync_subgroup();
  coopMatStore(fragment, scratch, own_scratch(), SCRATCH_PITCH, BY_ROW);
  sync_subgroup();
}

vec4 scratch_quad(uint row, uint quad) { return uintBitsToFloat(scratch[own_scratch() + row * SCRATCH_PITCH + quad]); }

// The fragment whose row r is lane r's `value` throughout.
Sums spread(float value) {
  sync_subgroup();
  if (gl_SubgroupInvocationID < FRAGMENT) row_values[gl_SubgroupID * FRAGMENT + gl_SubgroupInvocationID] = value;
  sync_subgroup();
  Sums fragment;
  coopMatLoad(fragment, row_values, gl_SubgroupID * FRAGMENT, 0, BY_COLUMN);
  return fragment;
}

float excess(float score, float reference) {
  precise float result = fma(score, SCORE_SCALE, -reference);
  return result;
}

void move_references() {
  Sums largest = scores[0];
  bool outgrown = false;
  UNROLLED for (uint i = 0; i < largest.length(); ++i) {
    UNROLLED for (uint k = 1; k < KEY_FRAGMENTS; ++k) largest[i] = max(largest[i], scores[k][i]);
    outgrown = outgrown || excess(largest[i], references[i]) > HEADROOM;
  }
  if (!subgroupAny(outgrown)) return;

  expose(largest);
  float row_largest = LOWEST;
  UNROLLED for (uint quad = 0; quad < FRAGMENT / 4; ++quad) {
    row_largest = max(row_largest, largest_of(scratch_quad(gl_SubgroupInvocationID % FRAGMENT, quad)));
  }
  precise float factor = 1;
  if (excess(row_largest, own_reference) > HEADROOM) {
    precise float moved = row_largest * SCORE_SCALE;
    factor = exp2(own_reference - moved);
    own_reference = moved;
  }
  references = spread(own_reference);
  const Sums factors = spread(factor);
  UNROLLED for (uint i = 0; i < factors.length(); ++i) {
    precise float total = totals[i] * factors[i];
    totals[i] = total;
  }
  UNROLLED for (uint d = 0; d < SLICE_FRAGMENTS; ++d) outputs[d] *= factors;
}

// Weights go through scratch, since an accumulator cannot become a left operand in any other way.
void add_values() {
  UNROLLED for (uint pair = 0; pair < KEY_FRAGMENTS; pair += 2) {
    sync_subgroup();
    UNROLLED for (uint k = 0; k < 2; ++k) {
      Sums weights;
      UNROLLED for (uint i = 0; i < weights.length(); ++i) {
        weights[i] = exp2(excess(scores[pair + k][i], references[i]));
        precise float total = totals[i] + weights[i];
        totals[i] = total;
      }
      coopMatStore(HalfSums(weights), scratch, own_scratch() + k * FRAGMENT_CHUNKS, SCRATCH_PITCH, BY_ROW);
    }
    sync_subgroup();
    UNROLLED for (uint k = 0; k < 2; ++k) {
      Left weights;
      coopMatLoad(weights, scratch, own_scratch() + k * FRAGMENT_CHUNKS, SCRATCH_PITCH, BY_ROW);
      UNROLLED for (uint d = 0; d < SLICE_FRAGMENTS; ++d) {
        Right values;
        coopMatLoad(values, value_tile, (pair + k) * FRAGMENT * PITCH + d * FRAGMENT_CHUNKS, PITCH, BY_ROW);
        outputs[d] = coopMatMulAdd(weights, values, outputs[d]);
      }
    }
  }
}

// Only the first `rows` are written: the next ones may be another sequence's.
void finish(uint first_row, uint rows) {
  expose(totals);
  float total = 0;
  UNROLLED for (uint quad = 0; quad < FRAGMENT / 4; ++quad) {
    total = add_products(scratch_quad(gl_SubgroupInvocationID % FRAGMENT, quad), vec4(1), total);
  }
  const float sink = optional_float(sinks, own_head(), tiles);
  if (sinks != 0) {
    precise float with_sink = total + exp2(min(fma(sink, LOG2_E, -own_reference), 120));
    total = with_sink;
  }
  const Sums factors = spread(1 / total);
  UNROLLED for (uint d = 0; d < SLICE_FRAGMENTS; ++d) {
    expose(outputs[d] * factors);
    UNROLLED for (uint first = 0; first < FRAGMENT * FRAGMENT / 4; first += SUBGROUP) {
      const uint row = (first + gl_SubgroupInvocationID) / (FRAGMENT / 4);
      const uint quad = gl_SubgroupInvocationID % (FRAGMENT / 4);
      if (row >= rows) continue;
      store_quad(row_address(result, result_stride, first_row + row),
                 (gl_WorkGroupID.x * SLICE + d * FRAGMENT) / 4 + quad, scratch_quad(row, quad));
    }
  }
}

void main() {
  if (gl_WorkGroupID.y >= tile_count()) return;
  Tile tile = own_tile();
  take_sight(tile);
  const uint thread = thread_index();
  const uint skipped = min(gl_SubgroupID * FRAGMENT, tile.rows);
  const uint rows = min(tile.rows - skipped, FRAGMENT);
  const uint position = tile.start + skipped;
  const uvec2 seen = keys_seen(tile.start, tile.rows);
  const uvec2 own_seen = rows == 0 ? uvec2(0) : keys_seen(position, rows);
  const uvec2 seen_by_all = uvec2(keys_seen(position + FRAGMENT - 1, 1).x, keys_seen(position, 1).y);
  const uint first_page = tile.first_pages[KV_KIND];

  if (thread < FRAGMENT) counting[thread] = float(thread);
  const Address first_query =
      row_address(half_queries, QUERY_HEADS * HEAD_SIZE * 2, tile.first_row + skipped) + own_head() * HEAD_SIZE * 2;
  UNROLLED for (uint d = 0; d < SLICE_FRAGMENTS; ++d) {
    if (KEEPS_QUERIES) queries[KEEPS_QUERIES ? d : 0] = load_query(first_query, 0, d);
    outputs[d] = Sums(0);
  }
  totals = Sums(0);
  references = Sums(NO_REFERENCE);
  own_reference = NO_REFERENCE;

  fetch(thread, first_page, seen.x / KEYS * KEYS, 0, seen);
  [[dont_unroll]] for (uint done = seen.x / KEYS * SLICES; done / SLICES * KEYS < seen.y; ++done) {
    const uint first_key = done / SLICES * KEYS;
    const uint slice = done % SLICES;
    stash(thread, first_key, slice, seen);
    barrier();
    fetch(thread, first_page, (done + 1) / SLICES * KEYS, (done + 1) % SLICES, seen);
    if (first_key < own_seen.y && first_key + KEYS > own_seen.x) {
      score_keys(first_query, slice);
      if (slice == SLICES - 1) {
        if (first_key + KEYS > seen_by_all.y || first_key < seen_by_all.x) mask_unseen_keys(first_key, position);
        move_references();
        add_values();
      }
    }
    barrier();
  }
  finish(tile.first_row + skipped, rows);
}
