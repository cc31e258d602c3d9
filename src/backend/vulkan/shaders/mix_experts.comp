#version 460
// Adds up a row's weighted experts in routing order, and then its residual. One thread a quad.
#include "base.glsl"
#include "result.glsl"

layout(constant_id = 10) const uint CHOSEN = 1;

layout(push_constant) uniform Arguments {
  Result result;
  Address row_count;
  Address routes;
  Address parts;       // rows as wide as the result
  Address pair_slots;  // each pair's row of `parts`, or 0 if they are in order
  Address residual;    // or 0
  uint routes_stride;
  uint residual_stride;
};

void main() {
  const uint row = gl_WorkGroupID.y;
  const uint quad = gl_WorkGroupID.x * THREADS + thread_index();
  if (row >= In4(row_count).value || quad * 4 >= result.width) return;
  precise vec4 sum = vec4(0);
  UNROLLED for (uint i = 0; i < CHOSEN; ++i) {
    const uint pair = row * CHOSEN + i;
    const Address part = row_address(parts, result.width * 4, load_word_if(pair_slots != 0, pair_slots + pair * 4, routes, pair));
    sum = fma(load_quad(part, quad), vec4(load_float(row_address(routes, routes_stride, row), CHOSEN + i)), sum);
  }
  if (residual != 0) sum += load_quad(row_address(residual, residual_stride, row), quad);
  write_result(result, row, quad, sum);
}
