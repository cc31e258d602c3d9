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

layout(constant_id = 11) const uint KEYS = 64;  // a tile; a multiple of PAGE_TOKENS
layout(constant_id = 12) const uint SLICE = 32;  // divides HEAD_SIZE

layout(buffer_reference, buffer_reference_align = 16, std430) restrict readonly buffer Tile {
  uint first_row;
  uint rows;
  uint start;           // position of the first row
  uint first_pages[2];  // where the sequence's page 0 is, or would be, in the table of each kind
};

layout(push_constant) uniform Arguments {
  Address tiles;  // after 16 bytes that begin with their number
  Address page_table;
  Address half_queries;
  Address result;
  Address sinks;  // or 0
  uint result_stride;
  uint layer_offset;
};

const float HEADROOM = 8;  // weights stay below 2^8, well inside f16
const float NO_REFERENCE = -1e20;  // far above LOWEST, so that a masked key has no weight even before any other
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

uint own_head() { return gl_WorkGroupID.x / SLICES; }
uint own_slice() { return gl_WorkGroupID.x % SLICES; }

// One slice of a tile's keys and, with the last one, the values. Some row sees each key in [seen.x, seen.y).
void fetch(uint thread, uint first_page, uint first_key, uint slice, uvec2 seen) {
  const uint kv_head = own_head() / (QUERY_HEADS / KV_HEADS);
  UNROLLED for (uint p = 0; p < PAGES; ++p) {
    const uint page = clamp(first_key / PAGE_TOKENS + p, seen.x / PAGE_TOKENS, (seen.y - 1) / PAGE_TOKENS);
    const Address keys = keys_in(InAddress(page_table + (first_page + page) * 8).value, layer_offset, kv_head);
    const Address mine = keys + thread * 16;
    UNROLLED for (uint i = 0; i < LOADS; ++i) {
      const uint chunk = i * THREADS + thread;
      if (!has_chunk(chunk)) continue;
      fetched_keys[p * LOADS + i] = In16(mine + (slice * PAGE_CHUNKS + i * THREADS) * 16).value;
      if (SLICES == 1) {
        fetched_values[p * LOADS + i] = In16(mine + (KEY_BYTES + i * THREADS * 16)).value;
      } else if (slice == SLICES - 1) {
        const uint at = chunk / SLICE_CHUNKS * HEAD_CHUNKS + own_slice() * SLICE_CHUNKS + chunk % SLICE_CHUNKS;
        fetched_values[p * LOADS + i] = In16(keys + (KEY_BYTES + at * 16)).value;
      }
    }
  }
}

// Values that no row sees become zero: a weight of zero would not silence a NaN there.
void stash(uint thread, uint first_key, uint slice, uvec2 seen) {
  UNROLLED for (uint p = 0; p < PAGES; ++p) {
    UNROLLED for (uint i = 0; i < LOADS; ++i) {
      const uint chunk = i * THREADS + thread;
      if (!has_chunk(chunk)) continue;
      key_tile[(p * PAGE_TOKENS + chunk % PAGE_TOKENS) * PITCH + chunk / PAGE_TOKENS] = fetched_keys[p * LOADS + i];
      const uint key = p * PAGE_TOKENS + chunk / SLICE_CHUNKS;
      const bool is_seen = key + (first_key - seen.x) < seen.y - seen.x;
      if (slice == SLICES - 1) value_tile[key * PITCH + chunk % SLICE_CHUNKS] = is_seen ? fetched_values[p * LOADS + i] : uvec4(0);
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

// `lead` is the tile's first key less the position of the subgroup's first row.
void mask_unseen_keys(int lead) {
  Sums columns;
  Sums rows;
  coopMatLoad(columns, counting, 0, 0, BY_ROW);
  coopMatLoad(rows, counting, 0, 0, BY_COLUMN);
  UNROLLED for (uint k = 0; k < KEY_FRAGMENTS; ++k) {
    UNROLLED for (uint i = 0; i < columns.length(); ++i) {
      const float key = columns[i] + float(lead + int(k * FRAGMENT));
      if (key > rows[i] || (WINDOW > 0 && key + float(WINDOW) <= rows[i])) scores[k][i] = LOWEST;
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
  if (sinks != 0) {
    precise float with_sink = total + exp2(min(fma(load_float(sinks, own_head()), LOG2_E, -own_reference), 120));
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
  const uint tile_count = In4(tiles - 16).value;
  if (gl_WorkGroupID.y >= tile_count) return;
  Tile tile = Tile(tiles + (tile_count - 1 - gl_WorkGroupID.y) * 32);  // the longest first
  const uint thread = thread_index();
  const uint skipped = min(gl_SubgroupID * FRAGMENT, tile.rows);
  const uint rows = min(tile.rows - skipped, FRAGMENT);
  const uint position = tile.start + skipped;
  const uint own_end = rows == 0 ? 0 : position + rows;
  const uvec2 seen = uvec2(oldest_key(tile.start), tile.start + tile.rows);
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
    if (first_key < own_end && first_key + KEYS > oldest_key(position)) {
      score_keys(first_query, slice);
      if (slice == SLICES - 1) {
        if (first_key + KEYS - 1 > position || first_key < oldest_key(position + FRAGMENT - 1)) {
          mask_unseen_keys(int(first_key - position));
        }
        move_references();
        add_values();
      }
    }
    barrier();
  }
  finish(tile.first_row + skipped, rows);
}
