#version 460
// The operations that fusion leaves behind. One thread a quad.
#include "base.glsl"
#include "pass.glsl"
#include "result.glsl"

const uint COPY = 0, SELECT_OUTPUTS = 1, ADD = 2, GATE = 3, NORM = 4;
layout(constant_id = 10) const uint OPERATION = COPY;
layout(constant_id = 11) const uint SPAN = 32;  // of a norm: the whole row, or a multiple of 32

layout(push_constant) uniform Arguments {
  Result result;
  Address row_count;
  Address outputs;
  Address left;
  Address right;  // for NORM, its weight
  uint left_stride;
  uint right_stride;
  float epsilon;
};

// Each octet sums its whole span again. That is cheap for a head, and rows are normalized by their products.
vec4 normalized(Address row, uint quad, vec4 value) {
  const uint span_quads = (SPAN + 31) / 32 * 8;
  const Address span = row + quad / span_quads * SPAN * 4;
  float squares = 0;
  for (uint i = quad % 8; i < span_quads; i += 8) {
    const vec4 part = without_padding(load_quad(span, i), i, SPAN);
    squares = add_products(part, part, squares);
  }
  precise vec4 scaled = value * inverse_rms(octet_sum(squares), SPAN, epsilon) * load_quad(right, quad % span_quads);
  return scaled;
}

void main() {
  const uint row = gl_WorkGroupID.y;
  const uint quad = gl_WorkGroupID.x * THREADS + thread_index();
  if (row >= In4(row_count).value || quad / 8 * 32 >= result.width) return;
  const uint source_row = OPERATION == SELECT_OUTPUTS ? output_record(outputs, row).row : row;
  precise vec4 value = load_quad(row_address(left, left_stride, source_row), quad);
  if (OPERATION == NORM) value = normalized(row_address(left, left_stride, row), quad, value);
  if (OPERATION == ADD || OPERATION == GATE) {
    const vec4 other = load_quad(row_address(right, right_stride, row), quad);
    value = OPERATION == ADD ? value + other : silu(value) * other;
  }
  write_result(result, row, quad, value);
}
