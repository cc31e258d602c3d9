#version 460
// Looks up each row's token in one piece of the embedding table. One thread a quad.
#include "base.glsl"
#include "pass.glsl"
#include "result.glsl"
#include "weights.glsl"

layout(push_constant) uniform Arguments {
  Result result;
  Address row_count;
  Address rows;
  Address last_sampled;
  Address table;
  uint first_tile;
  uint tiles;
  float scale;
};

void main() {
  const uint row = gl_WorkGroupID.y;
  const uint quad = gl_WorkGroupID.x * THREADS + thread_index();
  if (row >= In4(row_count).value || quad >= BLOCKS * 8) return;
  const int given = row_record(rows, row).token;
  const uint token = given >= 0 ? given : In4(last_sampled + (-1 - given) * 4).value;
  const uint tile = token / 32 - first_tile;
  if (tile >= tiles) return;

  const Block block = load_block(row_address(table, TILE_BYTES, tile), token % 32, quad / 8);
  vec4 value = vec4(0);
  UNROLLED for (uint i = 0; i < 8; ++i) {
    if (i == quad % 8) value = weight_quad(block, i);
  }
  precise vec4 scaled = value * scale;
  write_result(result, row, quad, scaled);
}
