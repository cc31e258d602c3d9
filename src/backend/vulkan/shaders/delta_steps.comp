#version 460
// The gated delta rule, token by token. An octet keeps four rows of one head's state in registers for a whole run,
// so the state is read once and written once.
#include "base.glsl"
#include "activations.glsl"
#include "delta.glsl"
#include "pass.glsl"

// Each token is fetched during the one before.
vec4 next_query[LANE_QUADS];
vec4 next_key[LANE_QUADS];
vec4 next_value;
vec2 next_gates;

void fetch(uint row, uint head, uint quad, uint lane) {
  load_head(query_at(row, head), lane, next_query);
  load_head(key_at(row, head), lane, next_key);
  next_value = load_quad(value_at(row, head), quad);
  next_gates = load_gates(row, head);
}

void main() {
  if (gl_WorkGroupID.y >= In4(runs - 16).value) return;
  Run run = run_record(runs, gl_WorkGroupID.y);
  const uint lane = thread_index() % 8;
  const uint column = (gl_WorkGroupID.x * THREADS + thread_index()) / 8 * 4;
  const uint head = column / VALUE_SIZE;
  const uint quad = column % VALUE_SIZE / 4;
  const uint own_state = state_offset + (column * KEY_SIZE + lane * 4) * 4;

  vec4 state[4][LANE_QUADS];
  UNROLLED for (uint v = 0; v < 4; ++v) {
    UNROLLED for (uint i = 0; i < LANE_QUADS; ++i) {
      state[v][i] = run.state_before != 0 ? StateQuad(run.state_before + (own_state + v * KEY_SIZE * 4 + i * 128)).value : vec4(0);
    }
  }

  const uint end = run.first_row + run.rows;
  const uint firm_end = run.first_row + run.firm_rows;
  fetch(run.first_row, head, quad, lane);
  [[dont_unroll]] for (uint row = run.first_row; row < end; ++row) {
    vec4 query[LANE_QUADS];
    vec4 key[LANE_QUADS];
    UNROLLED for (uint i = 0; i < LANE_QUADS; ++i) {
      query[i] = next_query[i];
      key[i] = next_key[i];
    }
    const vec4 given = next_value;
    const vec2 gates = next_gates;
    if (row + 1 < end) fetch(row + 1, head, quad, lane);
    const float kept = exp2(log_kept(gates.x, head));
    const float key_scale = inverse_length(key);
    precise float query_scale = inverse_length(query) * inversesqrt(float(KEY_SIZE));
    precise vec4 change;
    UNROLLED for (uint v = 0; v < 4; ++v) change[v] = octet_dot(state[v], key);
    change = (given - change * (kept * key_scale)) * (sigmoid(gates.y) * key_scale);
    precise vec4 value;
    UNROLLED for (uint v = 0; v < 4; ++v) {
      UNROLLED for (uint i = 0; i < LANE_QUADS; ++i) {
        precise vec4 updated = fma(key[i], vec4(change[v]), state[v][i] * kept);
        state[v][i] = updated;
      }
      value[v] = octet_dot(state[v], query) * query_scale;
    }
    if (lane == 0) store_quad(row_address(result, result_stride, row), column / 4, value);

    if (row + 1 == firm_end) {
      UNROLLED for (uint v = 0; v < 4; ++v) {
        UNROLLED for (uint i = 0; i < LANE_QUADS; ++i) {
          StateQuad(run.state_after + (own_state + v * KEY_SIZE * 4 + i * 128)).value = state[v][i];
        }
      }
    }
  }
}
