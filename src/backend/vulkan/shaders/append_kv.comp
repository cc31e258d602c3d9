#version 460
// Writes each row's keys and values to its page and, for attention by tiles, its queries as f16. One thread a quad.
#include "base.glsl"
#include "heads.glsl"
#include "pass.glsl"

layout(push_constant) uniform Arguments {
  Heads heads;
  Address row_count;
  Address rows;
  Address half_queries;  // [row][head][HEAD_SIZE], or 0
};

void main() {
  const uint row = gl_WorkGroupID.y;
  if (is_absent(row, row_count)) return;
  Row record = row_record(rows, row);
  const uint item = gl_WorkGroupID.x * THREADS + thread_index();
  const uint head = item / HEAD_QUADS;
  const uint quad = item % HEAD_QUADS;
  if (head < KV_HEADS) {
    if (heads.key != 0) append_quad(heads, row, record.position, record.rotary, record.pages[KV_KIND], head, quad);
  } else if (head < KV_HEADS + QUERY_HEADS && half_queries != 0) {
    const Address destination = row_address(half_queries, QUERY_HEADS * HEAD_SIZE * 2, row);
    Out8(destination + (item - KV_HEADS * HEAD_QUADS) * 8).value =
        pack_halves(query_quad(heads, row, record.rotary, head - KV_HEADS, quad));
  }
}
