#version 460
// The uncut family's attention, in f32. It needs no partial results, whose number would grow with the square of a
// segment's length. A workgroup takes one head of a tile, and an octet one row, page by page. Each thread scores
// every eighth key of the page, and then sums every eighth quad of the values.
#define BULKY
#include "base.glsl"
#include "heads.glsl"
#include "tiles.glsl"

const uint OWN_KEYS = PAGE_TOKENS / 8;
const uint OWN_QUADS = HEAD_QUADS / 8;

vec4 sums[OWN_QUADS];

vec4 score_page(Address query, Address keys, uint lane) {
  vec4 scores = vec4(0);
  [[dont_unroll]] for (uint chunk = 0; chunk < HEAD_CHUNKS; ++chunk) {
    const uvec4 halves = In16(query + chunk * 16).value;
    UNROLLED for (uint k = 0; k < OWN_KEYS; ++k) {
      const uvec4 key = load_key_chunk(keys, k * 8 + lane, chunk);
      scores[k] = add_products(unpack_halves(halves.zw), key_quad(key, 2 * chunk + 1),
                               add_products(unpack_halves(halves.xy), key_quad(key, 2 * chunk), scores[k]));
    }
  }
  precise vec4 scaled = scores * SCORE_SCALE;
  return scaled;
}

// A token outside `written` stands in for the nearest inside: a weight of zero would not silence a NaN there.
void add_values(Address keys, vec4 weights, uvec2 written, uint lane) {
  [[dont_unroll]] for (uint source = 0; source < 8; ++source) {
    const vec4 theirs = subgroupShuffle(weights, gl_SubgroupInvocationID - lane + source);
    UNROLLED for (uint k = 0; k < OWN_KEYS; ++k) {
      const uint token = clamp(k * 8 + source, written.x, written.y - 1);
      UNROLLED for (uint i = 0; i < OWN_QUADS; ++i) {
        precise vec4 sum = fma(vec4(theirs[k]), load_value_quad(keys, token, i * 8 + lane), sums[i]);
        sums[i] = sum;
      }
    }
  }
}

void main() {
  if (gl_WorkGroupID.y >= tile_count()) return;
  Tile tile = own_tile();
  take_sight(tile);
  const uint head = gl_WorkGroupID.x;
  const uint lane = thread_index() % 8;
  const uint row = min(thread_index() / 8, tile.rows - 1);
  const uvec2 seen = keys_seen(tile.start, tile.rows);
  const uvec2 own_seen = keys_seen(tile.start + row, 1);
  const Address query = row_address(half_queries, QUERY_HEADS * HEAD_SIZE * 2, tile.first_row + row) + head * HEAD_SIZE * 2;

  // A sink is a first key with no value.
  const float sink = optional_float(sinks, head, tiles);
  precise float largest = sinks != 0 ? sink * LOG2_E : NO_REFERENCE;
  precise float total = sinks != 0 && lane == 0 ? 1 : 0;
  UNROLLED for (uint i = 0; i < OWN_QUADS; ++i) sums[i] = vec4(0);
  for (uint first = seen.x / PAGE_TOKENS * PAGE_TOKENS; first < seen.y; first += PAGE_TOKENS) {
    const Address keys = tile_keys(tile.first_pages[KV_KIND], first / PAGE_TOKENS, head);
    const uvec4 positions = first + lane + uvec4(0, 8, 16, 24);
    const vec4 scores = mix(vec4(LOWEST), score_page(query, keys, lane),
                            lessThan(positions - own_seen.x, uvec4(own_seen.y - own_seen.x)));
    const float next_largest = max(largest, octet_max(largest_of(scores)));
    precise float factor = exp2(largest - next_largest);
    precise vec4 weights = exp2(scores - next_largest);
    largest = next_largest;
    total = add_products(weights, vec4(1), total * factor);
    UNROLLED for (uint i = 0; i < OWN_QUADS; ++i) sums[i] *= factor;
    add_values(keys, weights, max(seen, first) - first, lane);
  }

  const float scale = 1 / octet_sum(total);
  if (thread_index() / 8 >= tile.rows) return;
  UNROLLED for (uint i = 0; i < OWN_QUADS; ++i) {
    store_quad(row_address(result, result_stride, tile.first_row + row), head * HEAD_QUADS + i * 8 + lane, sums[i] * scale);
  }
}
