#version 460
// The decode family's product for the few rows that steer a layer: routers and gates. It reads the f32 input as it
// is, and takes four matrix rows to a workgroup, since whole tiles would leave most of the device idle.
#include "base.glsl"
#include "weights.glsl"

layout(constant_id = 10) const bool NORMED = false;

layout(push_constant) uniform Arguments {
  Address row_count;
  Address source;
  Address norm_weight;
  Address weights;
  Address bias;  // or 0
  Address result;
  uint source_stride;
  uint result_stride;
  uint first_tile;  // of this piece of the matrix
  float epsilon;
};

const uint CREWS = THREADS / 4;  // each takes every CREWS-th block

shared float sums[THREADS];
shared float squares[CREWS];

void main() {
  const uint row = gl_WorkGroupID.y;
  if (is_absent(row, row_count)) return;
  const uint thread = thread_index();
  const Address tile = row_address(weights, TILE_BYTES, gl_WorkGroupID.x / 8);
  const uint own_quad = first_tile * 8 + gl_WorkGroupID.x;
  const vec4 biases = quad_or(bias, own_quad, vec4(0), source);
  float sum = 0;
  float own_squares = 0;
  for (uint block = thread / 4; block < BLOCKS; block += CREWS) {
    const Block stored = load_block(tile, gl_WorkGroupID.x % 8 * 4 + thread % 4, block);
    UNROLLED for (uint i = 0; i < 8; ++i) {
      const uint quad = block * 8 + i;
      precise vec4 inputs = without_padding(load_quad(row_address(source, source_stride, row), quad), quad, COLUMNS);
      own_squares = add_products(inputs, inputs, own_squares);
      if (NORMED) inputs *= load_quad(norm_weight, quad);
      sum = add_products(weight_quad(stored, i), inputs, sum);
    }
  }
  sums[thread] = sum;
  if (thread % 4 == 0) squares[thread / 4] = own_squares;
  barrier();
  if (thread >= 8) return;

  precise vec4 value = vec4(0);
  precise float all_squares = 0;
  UNROLLED for (uint first = 0; first < CREWS; first += 8) {
    const uint at = (first + thread) * 4;
    value += vec4(sums[at], sums[at + 1], sums[at + 2], sums[at + 3]);
    all_squares += squares[first + thread];
  }
  value = vec4(octet_sum(value.x), octet_sum(value.y), octet_sum(value.z), octet_sum(value.w));
  all_squares = octet_sum(all_squares);
  if (NORMED) value *= inverse_rms(all_squares, COLUMNS, epsilon);
  value += biases;
  if (thread == 0) store_quad(row_address(result, result_stride, row), own_quad, value);
}
