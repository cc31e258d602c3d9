#version 460
// RmsNorm with its fused parts. One thread a quad. Squares are summed again by each octet that needs them if the
// span is a head, and by each workgroup if it is the whole row.
#include "base.glsl"
#include "activations.glsl"
#include "result.glsl"

layout(constant_id = 10) const uint SPAN = 32;  // the whole row, or a multiple of 32
layout(constant_id = 11) const bool WHOLE_ROW = true;

layout(push_constant) uniform Arguments {
  Result result;
  Address row_count;
  Address source;
  Address weight;
  Address gate;      // or 0
  Address residual;  // or 0
  uint source_stride;
  uint gate_stride;
  uint residual_stride;
  float epsilon;
  float scale;
};

const uint SPAN_QUADS = (SPAN + 31) / 32 * 8;
const uint CREW = WHOLE_ROW ? THREADS : 8;

shared float octet_squares[THREADS / 8];

float sum_of_squares(Address span, uint thread) {
  float squares = 0;
  UNROLLED for (uint first = 0; first < SPAN_QUADS; first += CREW) {
    const uint quad = first + thread % CREW;
    const vec4 part = without_padding(load_quad(span, min(quad, SPAN_QUADS - 1)), quad, SPAN);
    squares = add_products(part, part, squares);
  }
  squares = octet_sum(squares);
  if (!WHOLE_ROW) return squares;
  if (thread % 8 == 0) octet_squares[thread / 8] = squares;
  barrier();
  precise float total = 0;
  UNROLLED for (uint i = 0; i < THREADS / 8; i += 8) total += octet_squares[i + thread % 8];
  return octet_sum(total);
}

void main() {
  const uint row = gl_WorkGroupID.y;
  if (is_absent(row, row_count)) return;
  const uint thread = thread_index();
  const bool exists = (gl_WorkGroupID.x * THREADS + thread) / 8 * 32 < result.width;
  const uint quad = exists ? gl_WorkGroupID.x * THREADS + thread : thread % 8;
  const Address own_row = row_address(source, source_stride, row);
  precise vec4 value = load_quad(own_row, quad);
  const vec4 weights = load_quad(weight, quad % SPAN_QUADS);
  const vec4 gates = quad_or(row_address(gate, gate_stride, row), quad, vec4(0), source);
  const vec4 residuals = quad_or(row_address(residual, residual_stride, row), quad, vec4(0), source);
  const vec4 norm_weight = next_norm_weight(result, quad);

  value = value * inverse_rms(sum_of_squares(own_row + quad / SPAN_QUADS * SPAN * 4, thread), SPAN, epsilon) * weights;
  if (gate != 0) value = gated(gates, value);
  value = (value + residuals) * scale;
  if (exists) write_result(result, row, quad, value, norm_weight);
}
