#version 460
// Softmax at each row's own temperature.
#define BULKY
#include "base.glsl"
#include "pass.glsl"
#include "result.glsl"
#include "whole_row.glsl"

layout(push_constant) uniform Arguments {
  Result result;
  Address row_count;
  Address rows;
  Address source;
  uint source_stride;
};

float largest = LOWEST;
float total = 0;
float sharpness;
float scale;

vec4 weights_of(uint quad, vec4 value) {
  precise vec4 weights = exp2((value - largest) * sharpness);
  return without_padding(weights, quad, WIDTH);
}

void compare(uint quad, vec4 value) {
  largest = max(largest, largest_of(mix(vec4(LOWEST), value, within(quad, WIDTH))));
}

void add(uint quad, vec4 value) { total = add_products(weights_of(quad, value), vec4(1), total); }

void write(uint quad, vec4 value) {
  precise vec4 shares = weights_of(quad, value) * scale;
  write_result(result, gl_WorkGroupID.x, quad, shares);
}

void main() {
  if (gl_WorkGroupID.x >= In4(row_count).value) return;
  const Address row = row_address(source, source_stride, gl_WorkGroupID.x);
  sharpness = LOG2_E / row_record(rows, gl_WorkGroupID.x).temperature;
  FOR_EACH_QUAD(row, compare)
  largest = largest_of_all(largest);
  FOR_EACH_QUAD(row, add)
  scale = 1 / sum_of_all(total);
  FOR_EACH_QUAD(row, write)
}
