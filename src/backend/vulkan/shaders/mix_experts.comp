#version 460
// Adds up a row's weighted experts in routing order, and then its residual. One thread a quad.
#include "base.glsl"
#include "result.glsl"

layout(constant_id = 10) const uint CHOSEN = 1;
layout(constant_id = 11) const bool IS_GROUPED = false;

layout(push_constant) uniform Arguments {
  Result result;
  Address row_count;
  Address routes;
  Address parts;       // rows as wide as the result
  Address pair_slots;  // if IS_GROUPED, each pair's row of `parts`, which are otherwise in order
  Address residual;    // or 0
  uint routes_stride;
  uint residual_stride;
};

void main() {
  const uint row = gl_WorkGroupID.y;
  const uint quad = gl_WorkGroupID.x * THREADS + thread_index();
  if (is_absent(row, row_count) || quad * 4 >= result.width) return;
  const vec4 norm_weight = next_norm_weight(result, quad);
  const vec4 residuals = quad_or(row_address(residual, residual_stride, row), quad, vec4(0), routes);
  precise vec4 sum = vec4(0);
  UNROLLED for (uint i = 0; i < CHOSEN; ++i) {
    const uint pair = row * CHOSEN + i;
    const Address part = row_address(parts, result.width * 4, load_word_if(IS_GROUPED, pair_slots + pair * 4, routes, pair));
    sum = fma(load_quad(part, quad), vec4(load_float(row_address(routes, routes_stride, row), CHOSEN + i)), sum);
  }
  sum += residuals;
  write_result(result, row, quad, sum, norm_weight);
}
