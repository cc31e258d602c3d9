#version 460
// Looks up each row's token in one piece of the embedding table. One thread a quad.
#include "base.glsl"
#include "pass.glsl"
#include "result.glsl"
#include "weights.glsl"

layout(constant_id = 10) const bool TAKES_INPUTS = false;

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
  if (is_absent(row, row_count) || quad >= BLOCKS * 8) return;
  const int given = row_record(rows, row).token;
  const uint token = load_word_if(given < 0, last_sampled + (-1 - given) * 4, rows, given);
  const uint tile = token / 32 - first_tile;
  if (tile >= tiles) return;
  const Address inputs = TAKES_INPUTS ? row_record(rows, row).inputs : 0;  // its token is then 0
  if (inputs != 0) {
    write_result(result, row, quad, load_quad(inputs, quad));
    return;
  }

  const Block block = load_block(row_address(table, TILE_BYTES, tile), token % 32, quad / 8);
  vec4 value = vec4(0);
  UNROLLED for (uint i = 0; i < 8; ++i) {
    if (i == quad % 8) value = weight_quad(block, i);
  }
  precise vec4 scaled = value * scale;
  write_result(result, row, quad, scaled);
}
