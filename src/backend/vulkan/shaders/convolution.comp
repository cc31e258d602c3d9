#version 460
// The causal depthwise convolution. One thread a quad. The thread of a run's first row also takes the other rows
// that reach back into the state, and then replaces it, so no thread reads what another writes.
#include "base.glsl"
#include "activations.glsl"
#include "pass.glsl"
#include "result.glsl"

layout(constant_id = 10) const uint TAPS = 2;
layout(constant_id = 11) const bool APPLIES_SILU = false;

layout(push_constant) uniform Arguments {
  Result result;
  Address row_count;
  Address rows;
  Address runs;
  Address source;
  Address weights;  // [tap][padded width]
  uint source_stride;
  uint state_offset;  // of [TAPS - 1][padded width], oldest first
};

vec4 taps[TAPS];
vec4 inputs[TAPS];  // oldest first

vec4 load_input(uint row, uint quad) { return load_quad(row_address(source, source_stride, row), quad); }

void advance(uint row, uint quad) {
  inputs[TAPS - 1] = load_input(row, quad);
  precise vec4 sum = vec4(0);
  UNROLLED for (uint j = 0; j < TAPS; ++j) sum = fma(taps[j], inputs[j], sum);
  write_result(result, row, quad, APPLIES_SILU ? gated(sum, vec4(1)) : sum);
  UNROLLED for (uint j = 0; j + 1 < TAPS; ++j) inputs[j] = inputs[j + 1];
}

void main() {
  const uint row = gl_WorkGroupID.y;
  const uint quad = gl_WorkGroupID.x * THREADS + thread_index();
  const uint quads = (result.width + 31) / 32 * 8;
  if (is_absent(row, row_count) || quad >= quads) return;
  UNROLLED for (uint j = 0; j < TAPS; ++j) taps[j] = load_quad(weights, j * quads + quad);
  Run run = run_record(runs, row_record(rows, row).run);
  const uint offset = row - run.first_row;
  if (offset > 0 && offset + 1 < TAPS) return;

  const uint state = state_offset + quad * 16;
  UNROLLED for (uint j = 0; j + 1 < TAPS; ++j) {
    inputs[j] = offset > 0              ? load_input(row + j + 1 - TAPS, quad)
                : run.state_before != 0 ? StateQuad(run.state_before + (state + j * quads * 16)).value
                                        : vec4(0);
  }
  const uint count = offset > 0 ? 1 : min(run.rows, TAPS - 1);
  for (uint i = 0; i < count; ++i) {
    advance(row + i, quad);
    if (offset > 0 || i + 1 != run.firm_rows) continue;
    UNROLLED for (uint j = 0; j + 1 < TAPS; ++j) {
      StateQuad(run.state_after + (state + j * quads * 16)).value = inputs[j];
    }
  }
  if (offset > 0 || run.firm_rows < TAPS) return;
  UNROLLED for (uint j = 0; j + 1 < TAPS; ++j) {
    StateQuad(run.state_after + (state + j * quads * 16)).value =
        load_input(row + run.firm_rows + j + 1 - TAPS, quad);
  }
}
