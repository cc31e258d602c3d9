// The shape of attention, and the norms and rotation of its heads.
#include "mixing.glsl"

layout(constant_id = 4) const uint HEAD_SIZE = 32;  // a multiple of 32
layout(constant_id = 5) const uint QUERY_HEADS = 1;
layout(constant_id = 6) const uint KV_HEADS = 1;
layout(constant_id = 7) const uint ROTARY_PAIRS = 0;  // a multiple of 4
layout(constant_id = 8) const float SCORE_SCALE = 1;  // includes log2(e)
layout(constant_id = 9) const uint WINDOW = 0;
layout(constant_id = 20) const bool NORMS_VALUES = false;
layout(constant_id = 21) const bool HAS_AXES = false;  // the lowest two bits of each pair's turns then name its axis

const uint KV_KIND = WINDOW > 0 ? 1 : 0;  // indexes what a record has for both kinds of page
const uint HEAD_QUADS = HEAD_SIZE / 4;
const uint HEAD_CHUNKS = HEAD_SIZE / 8;

#include "kv_pages.glsl"

// What turns a layer's projections into queries, keys and values.
struct Heads {
  Address query;
  Address key;  // or 0 if another layer appends
  Address value;
  Address query_norm;  // or 0
  Address key_norm;    // or 0
  uint query_stride;
  uint key_stride;
  uint value_stride;
  uint layer_offset;  // bytes into a page
  float query_epsilon;
  float key_epsilon;
  Address turns;  // each pair's turns a position, as a 64-bit fraction
  Address value_norm;
  float value_epsilon;
};

uint oldest_key(uint position) { return WINDOW > 0 && position >= WINDOW ? position + 1 - WINDOW : 0; }

// In [-pi, pi), where sin and cos are accurate. Whole turns drop out of the integer product exactly.
float angle_at(uint rotary[3], uvec2 turns) {
  const uint axis = HAS_AXES ? turns.x & 3 : 0;
  const uint position = axis == 0 ? rotary[0] : axis == 1 ? rotary[1] : rotary[2];
  uint carry, low;
  umulExtended(position, turns.x, carry, low);
  precise float angle = float(int(position * turns.y + carry)) * (6.28318531 / 4294967296.0);
  return angle;
}

// An octet calls this and the next together, for the same head.
float head_scale(Address head, float epsilon, uint quad) {
  float squares = 0;
  UNROLLED for (uint i = 0; i < HEAD_QUADS; i += 8) {
    const vec4 part = load_quad(head, i + quad % 8);
    squares = add_products(part, part, squares);
  }
  return inverse_rms(octet_sum(squares), HEAD_SIZE, epsilon);
}

// One quad of a head, normalized and rotated.
vec4 head_quad(Address head, Address norm, float epsilon, Address turns, uint rotary[3], uint quad) {
  const uint span = ROTARY_PAIRS / 4;
  const bool rotates = quad < 2 * span;
  const uint pair = quad < span || !rotates ? quad : quad - span;
  const uint partner = !rotates ? quad : quad < span ? quad + span : pair;
  precise vec4 mine = load_quad(head, quad);
  precise vec4 other = load_quad(head, partner);
  // No branch lies between the loads, so they are in flight together.
  const vec4 own_weights = quad_or(norm, quad, vec4(1), head);
  const vec4 other_weights = quad_or(norm, partner, vec4(1), head);
  uvec4 pairs[2];
  if (span > 0) {
    UNROLLED for (uint i = 0; i < 2; ++i) pairs[i] = In16(turns + ((rotates ? pair : 0) * 32 + i * 16)).value;
  }
  const float scale = mix(1.0, head_scale(head, epsilon, quad), norm != 0);
  mine = mine * scale * own_weights;
  other = other * scale * other_weights;
  if (span > 0) {
    const vec4 angles = vec4(angle_at(rotary, pairs[0].xy), angle_at(rotary, pairs[0].zw),
                             angle_at(rotary, pairs[1].xy), angle_at(rotary, pairs[1].zw));
    mine = mix(mine, fma(quad < span ? -other : other, sin(angles), mine * cos(angles)), bvec4(rotates));
  }
  return mine;
}

vec4 query_quad(Heads heads, uint row, uint rotary[3], uint head, uint quad) {
  const vec4 query = head_quad(row_address(heads.query, heads.query_stride, row) + head * HEAD_SIZE * 4,
                               heads.query_norm, heads.query_epsilon, heads.turns, rotary, quad);
  return QUANTIZED ? mixed(query, quad) : query;
}

// Writes one quad of the row's key and of its value to `page`.
void append_quad(Heads heads, uint row, uint position, uint rotary[3], Address page, uint kv_head, uint quad) {
  const uint column = kv_head * HEAD_SIZE * 4;
  const Address value_head = row_address(heads.value, heads.value_stride, row) + column;
  precise vec4 value = load_quad(value_head, quad);
  if (NORMS_VALUES) value = value * head_scale(value_head, heads.value_epsilon, quad) * load_quad(heads.value_norm, quad);
  const vec4 key = head_quad(row_address(heads.key, heads.key_stride, row) + column, heads.key_norm,
                             heads.key_epsilon, heads.turns, rotary, quad);
  store_in_page(keys_in(page, heads.layer_offset, kv_head), position % PAGE_TOKENS, quad, key, value);
}
