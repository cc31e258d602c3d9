#version 460
// LayerNorm. The variance is summed around the mean, since the mean may be large beside the deviations.
#include "base.glsl"
#include "result.glsl"
#include "whole_row.glsl"

layout(push_constant) uniform Arguments {
  Result result;
  Address row_count;
  Address source;
  Address weight;
  Address bias;
  uint source_stride;
  float epsilon;
};

float sum = 0;
float squares = 0;
float mean;
float scale;

vec4 deviation(uint quad, vec4 value) {
  precise vec4 difference = value - mean;
  return without_padding(difference, quad, WIDTH);
}

void add(uint quad, vec4 value) { sum = add_products(without_padding(value, quad, WIDTH), vec4(1), sum); }
void add_square(uint quad, vec4 value) { squares = add_products(deviation(quad, value), deviation(quad, value), squares); }

void write(uint quad, vec4 value) {
  precise vec4 normalized = fma(deviation(quad, value) * scale, load_quad(weight, quad), load_quad(bias, quad));
  write_result(result, gl_WorkGroupID.x, quad, normalized);
}

void main() {
  if (gl_WorkGroupID.x >= In4(row_count).value) return;
  const Address row = row_address(source, source_stride, gl_WorkGroupID.x);
  FOR_EACH_QUAD(row, add)
  mean = sum_of_all(sum) / float(WIDTH);
  FOR_EACH_QUAD(row, add_square)
  scale = inverse_rms(sum_of_all(squares), WIDTH, epsilon);
  FOR_EACH_QUAD(row, write)
}
