#version 460
// Finishes a prefill product whose columns were cut into spans: adds their sums in order. One thread a quad.
#include "base.glsl"

layout(constant_id = 10) const uint SPANS = 2;

layout(push_constant) uniform Arguments {
  Address row_count;
  Address sums;      // [span][row], each row as long as the result's stride
  Address bias;      // or 0
  Address residual;  // or 0
  Address result;
  uint span_stride;
  uint residual_stride;
  uint result_stride;
  uint width;
};

void main() {
  const uint row = gl_WorkGroupID.y;
  const uint quad = gl_WorkGroupID.x * THREADS + thread_index();
  if (row >= In4(row_count).value || quad * 4 >= width) return;
  precise vec4 value = vec4(0);
  UNROLLED for (uint span = 0; span < SPANS; ++span) {
    value += load_quad(row_address(row_address(sums, span_stride, span), result_stride, row), quad);
  }
  if (bias != 0) value += load_quad(bias, quad);
  if (residual != 0) value += load_quad(row_address(residual, residual_stride, row), quad);
  store_quad(row_address(result, result_stride, row), quad, value);
}
