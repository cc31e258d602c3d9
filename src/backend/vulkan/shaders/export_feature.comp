#version 460
// Copies one feature to host memory, for the rows that want it. One thread a quad.
#include "base.glsl"
#include "pass.glsl"

layout(push_constant) uniform Arguments {
  Address row_count;
  Address rows;
  Address source;
  uint source_stride;
  uint first_quad;  // in the host's row
  uint width;
};

void main() {
  const uint row = gl_WorkGroupID.y;
  const uint quad = gl_WorkGroupID.x * THREADS + thread_index();
  if (row >= In4(row_count).value || quad * 4 >= width) return;
  const Address features = row_record(rows, row).features;
  const vec4 value = load_quad(row_address(source, source_stride, row), quad);
  if (features != 0) store_quad(features, first_quad + quad, without_padding(value, quad, width));
}
