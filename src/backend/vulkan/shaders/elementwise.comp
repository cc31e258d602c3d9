#version 460
// The operations that fusion leaves behind. One thread a quad.
#include "base.glsl"
#include "activations.glsl"
#include "mixing.glsl"
#include "pass.glsl"
#include "result.glsl"

const uint COPY = 0, SELECT_OUTPUTS = 1, ADD = 2, GATE = 3, GATE_BY_ONE = 4, SOFT_CAP = 5, INPUT = 6, ACTIVATE = 7, CLAMP = 8,
           MIX_GROUPS = 9;
layout(constant_id = 10) const uint OPERATION = COPY;

layout(push_constant) uniform Arguments {
  Result result;
  Address row_count;
  Address records;  // of the outputs for SELECT_OUTPUTS, and of the rows for INPUT
  Address left;
  Address right;
  uint left_stride;
  uint right_stride;
  float scale;  // of a sum, or the cap
  float low;
  float high;
};

// tanh(x) = 2 sigmoid(2x) - 1, which stays finite where some drivers' tanh does not.
float capped(float value) {
  precise float result = unless_broken(value, times_sigmoid(2 * scale, value * (2 / scale)) - scale);
  return result;
}

// Only a NaN passes.
float clamped(float value) { return floatBitsToUint(value) << 1 > 0xFF000000u ? value : clamp(value, low, high); }

void main() {
  const uint row = gl_WorkGroupID.y;
  const uint quad = gl_WorkGroupID.x * THREADS + thread_index();
  if (is_absent(row, row_count) || quad / 8 * 32 >= result.width) return;
  const uint source_row = OPERATION == SELECT_OUTPUTS ? output_record(records, row).row : row;
  const Address source = OPERATION == INPUT ? row_record(records, row).inputs : row_address(left, left_stride, source_row);
  precise vec4 value = OPERATION == GATE_BY_ONE ? vec4(load_float(source, 0)) : load_quad(source, quad);
  if (OPERATION == SOFT_CAP) value = vec4(capped(value.x), capped(value.y), capped(value.z), capped(value.w));
  if (OPERATION == ACTIVATE) value = gated(value, vec4(1));
  if (OPERATION == CLAMP) value = vec4(clamped(value.x), clamped(value.y), clamped(value.z), clamped(value.w));
  if (OPERATION == MIX_GROUPS) value = mixed(value, quad);
  if (OPERATION == ADD || OPERATION == GATE || OPERATION == GATE_BY_ONE) {
    const vec4 other = load_quad(row_address(right, right_stride, row), quad);
    value = OPERATION == ADD ? (value + other) * scale : gated(value, other);
  }
  write_result(result, row, quad, value);
}
