// What the kernels of the gated delta rule share. A layer's state is [value head][VALUE_SIZE][KEY_SIZE], in f32.

layout(constant_id = 4) const uint KEY_HEADS = 1;
layout(constant_id = 5) const uint VALUE_HEADS = 1;
layout(constant_id = 6) const uint KEY_SIZE = 32;  // both sizes are multiples of 32
layout(constant_id = 7) const uint VALUE_SIZE = 32;

layout(push_constant) uniform Arguments {
  Address runs;    // after 16 bytes that begin with their number
  Address chunks;  // likewise
  Address source;
  Address decay;
  Address strength;
  Address decay_rates;
  Address decay_biases;
  Address prepared;  // what delta_prepare.comp leaves for delta_chunks.comp
  Address result;
  uint source_stride;
  uint decay_stride;
  uint strength_stride;
  uint result_stride;
  uint state_offset;
};

const uint LANE_QUADS = KEY_SIZE / 32;  // of a key, for each thread of an octet

uint key_head_of(uint head) { return head / (VALUE_HEADS / KEY_HEADS); }

Address query_at(uint row, uint head) { return row_address(source, source_stride, row) + key_head_of(head) * KEY_SIZE * 4; }
Address key_at(uint row, uint head) { return query_at(row, head) + KEY_HEADS * KEY_SIZE * 4; }
Address value_at(uint row, uint head) {
  return row_address(source, source_stride, row) + (2 * KEY_HEADS * KEY_SIZE + head * VALUE_SIZE) * 4;
}

void load_head(Address head, uint lane, out vec4 quads[LANE_QUADS]) {
  UNROLLED for (uint i = 0; i < LANE_QUADS; ++i) quads[i] = load_quad(head, i * 8 + lane);
}

float octet_dot(vec4 left[LANE_QUADS], vec4 right[LANE_QUADS]) {
  float sum = 0;
  UNROLLED for (uint i = 0; i < LANE_QUADS; ++i) sum = add_products(left[i], right[i], sum);
  return octet_sum(sum);
}

float inverse_length(vec4 quads[LANE_QUADS]) { return inverse_rms(octet_dot(quads, quads), 1, 1e-6); }

// A row's raw decay and strength.
vec2 load_gates(uint row, uint head) {
  return vec2(load_float(row_address(decay, decay_stride, row), head), load_float(row_address(strength, strength_stride, row), head));
}

// The binary logarithm of the share of the state that a row keeps.
float log_kept(float raw_decay, uint head) {
  precise float time = raw_decay + load_float(decay_biases, head);
  precise float small = exp2(-abs(time) * LOG2_E);
  // The series of log(1 + small), where a GPU's logarithm has too few correct digits.
  precise float series = small * (1 - small * (1.0 / 2 - small * (1.0 / 3 - small / 4)));
  precise float softplus = max(time, 0) + (small < 1.0 / 32 ? series : log(1 + small));
  precise float result = max(load_float(decay_rates, head) * softplus * LOG2_E, -100);
  return unless_broken(time, result);
}
