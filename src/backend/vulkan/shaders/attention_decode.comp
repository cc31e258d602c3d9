#version 460
// The decode family's attention, first kernel. A workgroup takes one split, 128 keys of one row, for HEADS query
// heads that share a KV head, and leaves a partial result. Splits are anchored to positions, so the batch changes
// no bit.
#define BULKY
#include "base.glsl"
#include "heads.glsl"
#include "pass.glsl"
#include "splits.glsl"

layout(constant_id = 10) const uint HEADS = 1;
layout(constant_id = 11) const uint VALUE_PARTS = 1;  // runs of keys whose values are summed apart
// With so many rows in the pass at most, or else 0, a workgroup writes the new keys that it needs, which saves a stage.
// Several may write one key, all with the same bits.
layout(constant_id = 12) const uint APPENDED_ROWS = 0;
// Heads are taken so many at a time. Many at once make code so long that it runs slower.
layout(constant_id = 13) const uint SOME_HEADS = 1;

const uint KEY_PARTS = THREADS / SPLIT;  // runs of dimensions that are multiplied apart
const uint KEY_CHUNKS = HEAD_CHUNKS / KEY_PARTS;
const uint PART_KEYS = SPLIT / VALUE_PARTS;
const uint PART_PAGES = (PART_KEYS + PAGE_TOKENS - 1) / PAGE_TOKENS;
const uint QUADS = HEADS * HEAD_QUADS;
const uint APPENDERS = THREADS / HEAD_QUADS;  // keys that are written at once
const uint JOINED_PARTS = SUBGROUP % (2 * HEAD_QUADS) == 0 ? 2 : 1;  // that a subgroup adds up by itself
const uint SCORE_SUMS = KEY_PARTS * HEADS * SPLIT;
const uint VALUE_SUMS = VALUE_PARTS / JOINED_PARTS * QUADS * 4;
const bool LATE_VALUES = HEAD_SIZE > 256;  // registers cannot hold them beside the keys

layout(buffer_reference, buffer_reference_align = 16, std430) restrict readonly buffer Split {
  Address pages[4];  // those outside the row's view repeat the nearest inside it
  uint row;
  uint position;
  uint index;  // its first position over SPLIT
  uint rotary[3];
  uint earlier_rows;  // of its segment in this pass
};

layout(push_constant) uniform Arguments {
  Heads heads;
  Address splits;  // after 16 bytes that begin with their number
  Address partials;
  Address rows;
};

shared vec4 queries[QUADS];
shared vec4 weights[HEADS * SPLIT / 4];
shared float largest_scores[HEADS];
shared float weight_totals[HEADS * 4];
// First of the scores, then of the values. One array serves both, so that two workgroups fit beside each other.
shared float part_sums[SCORE_SUMS > VALUE_SUMS ? SCORE_SUMS : VALUE_SUMS];

#include "decode_quantized.glsl"

void score_keys(uint thread, uint first_head, uvec4 keys[KEY_CHUNKS]) {
  const uint part = thread / SPLIT;
  float sums[SOME_HEADS];
  UNROLLED for (uint h = 0; h < SOME_HEADS; ++h) sums[h] = 0;
  UNROLLED for (uint i = 0; i < KEY_CHUNKS; ++i) {
    const vec4 low = unpack_halves(keys[i].xy);
    const vec4 high = unpack_halves(keys[i].zw);
    UNROLLED for (uint h = 0; h < SOME_HEADS; ++h) {
      const uint at = (first_head + h) * HEAD_QUADS + (part * KEY_CHUNKS + i) * 2;
      sums[h] = add_products(queries[at + 1], high, add_products(queries[at], low, sums[h]));
    }
  }
  UNROLLED for (uint h = 0; h < SOME_HEADS; ++h) part_sums[(part * HEADS + first_head + h) * SPLIT + thread % SPLIT] = sums[h];
}

// `view` is the first of the split's keys that the row sees, and how many it sees from there.
vec4 score_quad(uint head, uint quad, uvec2 view) {
  precise vec4 sum = vec4(0);
  UNROLLED for (uint part = 0; part < KEY_PARTS; ++part) {
    const uint at = (part * HEADS + head) * SPLIT + quad * 4;
    sum += vec4(part_sums[at], part_sums[at + 1], part_sums[at + 2], part_sums[at + 3]);
  }
  return mix(vec4(LOWEST), sum, lessThan(quad * 4 + uvec4(0, 1, 2, 3) - view.x, view.yyyy));
}

void weigh_keys(uint thread, uvec2 view) {
  for (uint item = thread; item < HEADS * SPLIT / 4; item += THREADS) {
    const uint head = item / (SPLIT / 4);
    const uint quad = item % (SPLIT / 4);
    float largest = LOWEST;
    UNROLLED for (uint i = 0; i < SPLIT / 4; i += 8) {
      largest = max(largest, largest_of(score_quad(head, i + quad % 8, view)));
    }
    largest = octet_max(largest);
    precise vec4 mine = exp2(score_quad(head, quad, view) - largest);
    weights[item] = mine;
    const float total = octet_sum(add_products(mine, vec4(1), 0));
    if (quad % 8 == 0) weight_totals[item / 8] = total;
    if (quad == 0) largest_scores[head] = largest;
  }
}

void sum_values(uint part, uint quad, uint first_head, uvec2 values[PART_KEYS]) {
  precise vec4 sums[SOME_HEADS];
  UNROLLED for (uint h = 0; h < SOME_HEADS; ++h) sums[h] = vec4(0);
  UNROLLED for (uint i = 0; i < PART_KEYS; i += 4) {
    vec4 four[4];
    UNROLLED for (uint k = 0; k < 4; ++k) four[k] = QUANTIZED ? quantized_value(part, quad, i + k) : unpack_halves(values[i + k]);
    UNROLLED for (uint h = 0; h < SOME_HEADS; ++h) {
      const vec4 factors = weights[((first_head + h) * SPLIT + part * PART_KEYS + i) / 4];
      UNROLLED for (uint k = 0; k < 4; ++k) sums[h] = fma(vec4(factors[k]), four[k], sums[h]);
    }
  }
  UNROLLED for (uint h = 0; h < SOME_HEADS; ++h) {
    if (JOINED_PARTS == 2) sums[h] += subgroupShuffleXor(sums[h], HEAD_QUADS);
    if (part % JOINED_PARTS != 0) continue;
    const uint at = (part / JOINED_PARTS * QUADS + (first_head + h) * HEAD_QUADS + quad) * 4;
    UNROLLED for (uint i = 0; i < 4; ++i) part_sums[at + i] = sums[h][i];
  }
}

void load_keys(uint thread, Address page, uint kv_head, out uvec4 keys[KEY_CHUNKS]) {
  if (QUANTIZED) {
    load_key_groups(thread, page, kv_head);
    return;
  }
  const Address first = keys_in(page, heads.layer_offset, kv_head) +
                        (thread / SPLIT * KEY_CHUNKS * PAGE_TOKENS + thread % PAGE_TOKENS) * 16;
  UNROLLED for (uint i = 0; i < KEY_CHUNKS; ++i) keys[i] = Fenced16(first + i * PAGE_TOKENS * 16).value;
}

void load_values(uint thread, Address pages[PART_PAGES], uint kv_head, uint part, out uvec2 values[PART_KEYS]) {
  if (QUANTIZED) {
    load_value_words(thread, pages, kv_head, part);
    return;
  }
  const uint first = KEY_BYTES + (part * PART_KEYS % PAGE_TOKENS * HEAD_QUADS + thread % HEAD_QUADS) * 8;
  UNROLLED for (uint i = 0; i < PART_KEYS; ++i) {
    const Address mine = keys_in(pages[i / PAGE_TOKENS], heads.layer_offset, kv_head) + first;
    values[i] = Fenced8(mine + i % PAGE_TOKENS * HEAD_QUADS * 8).value;
  }
}

void write_partial(uint id, uint item) {
  const uint head = item / HEAD_QUADS;
  const Address partial = partial_address(partials, id, gl_WorkGroupID.x * HEADS + head);
  precise vec4 sums = vec4(0);
  UNROLLED for (uint part = 0; part < VALUE_PARTS / JOINED_PARTS; ++part) {
    const uint at = (part * QUADS + item) * 4;
    sums += vec4(part_sums[at], part_sums[at + 1], part_sums[at + 2], part_sums[at + 3]);
  }
  store_quad(partial, item % HEAD_QUADS, sums);
  if (item % HEAD_QUADS != 0) return;
  precise float total = 0;
  UNROLLED for (uint i = 0; i < 4; ++i) total += weight_totals[head * 4 + i];
  store_quad(partial, HEAD_QUADS, vec4(largest_scores[head], total, 0, 0));
}

// Keys travel while the queries are prepared, and values while the keys are scored.
void attend(uint thread, uint id) {
  Split split = Split(splits + id * 64);
  const uint row = split.row;
  const uint position = split.position;
  const uint rotary[3] = split.rotary;
  const uint part = min(thread / HEAD_QUADS, VALUE_PARTS - 1);
  const Address key_page = split.pages[thread % SPLIT / PAGE_TOKENS];
  Address value_pages[PART_PAGES];
  UNROLLED for (uint i = 0; i < PART_PAGES; ++i) value_pages[i] = split.pages[part * PART_KEYS / PAGE_TOKENS + i];
  const uint kv_head = gl_WorkGroupID.x * HEADS / (QUERY_HEADS / KV_HEADS);
  const uint visible = position + 1 - split.index * SPLIT;
  const uint hidden = WINDOW > 0 && visible > WINDOW ? visible - WINDOW : 0;
  if (hidden >= SPLIT) return;  // this split is for a layer with a longer window
  const uvec2 view = uvec2(hidden, visible - hidden);
  uvec4 keys[KEY_CHUNKS];
  load_keys(thread, key_page, kv_head, keys);
  for (uint item = thread; item < QUADS; item += THREADS) {
    const uint head = gl_WorkGroupID.x * HEADS + item / HEAD_QUADS;
    precise vec4 query = query_quad(heads, row, rotary, head, item % HEAD_QUADS) * SCORE_SCALE;
    queries[item] = query;
  }
  // The split's new keys, which the last threads write since the first have queries.
  const uint first_new = max(visible - min(APPENDED_ROWS > 1 ? split.earlier_rows + 1 : 1, visible), hidden);
  if (APPENDED_ROWS > 0 && first_new < SPLIT) {
    const uint writer = APPENDERS - 1 - thread / HEAD_QUADS;
    [[dont_unroll]] for (uint key = first_new + writer; writer < APPENDERS && key < min(visible, SPLIT); key += APPENDERS) {
      const uint age = visible - 1 - key;
      uint its_rotary[3] = rotary;
      if (APPENDED_ROWS > 1) its_rotary = row_record(rows, row - age).rotary;
      append_quad(heads, row - age, position - age, its_rotary, split.pages[key / PAGE_TOKENS], kv_head, thread % HEAD_QUADS);
    }
    controlBarrier(gl_ScopeWorkgroup, gl_ScopeWorkgroup, gl_StorageSemanticsBuffer,
                   gl_SemanticsAcquireRelease | gl_SemanticsMakeAvailable | gl_SemanticsMakeVisible);
    if (thread % SPLIT - first_new < visible - first_new) load_keys(thread, key_page, kv_head, keys);
  }
  barrier();

  uvec2 values[PART_KEYS];
  if (!LATE_VALUES) load_values(thread, value_pages, kv_head, part, values);
  if (QUANTIZED) {
    score_key_groups(thread, view);
  } else {
    [[dont_unroll]] for (uint head = 0; head < HEADS; head += SOME_HEADS) score_keys(thread, head, keys);
  }
  barrier();
  if (LATE_VALUES) load_values(thread, value_pages, kv_head, part, values);
  weigh_keys(thread, view);
  barrier();
  // A weight of zero would not silence a NaN in the unwritten part of a page.
  if (!QUANTIZED && (visible < SPLIT || hidden > 0)) {
    UNROLLED for (uint i = 0; i < PART_KEYS; ++i) values[i] = part * PART_KEYS + i - view.x < view.y ? values[i] : uvec2(0);
  }
  if (thread < VALUE_PARTS * HEAD_QUADS) {
    [[dont_unroll]] for (uint head = 0; head < HEADS; head += SOME_HEADS) sum_values(part, thread % HEAD_QUADS, head, values);
  }
  barrier();
  for (uint item = thread; item < QUADS; item += THREADS) write_partial(id, item);
}

void main() {
  const uint count = In4(splits - 16).value;
  // With thread_index(), NVIDIA's compiler makes this kernel slower for many rows.
  for (uint id = gl_WorkGroupID.y; id < count; id += gl_NumWorkGroups.y) attend(gl_SubgroupID * SUBGROUP + gl_SubgroupInvocationID, id);
}
