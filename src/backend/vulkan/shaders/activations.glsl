// The activations of graph.h.

const uint SILU = 0, GELU = 1, SIGMOID = 2, IDENTITY = 3, CLAMPED_SWIGLU = 4;
layout(constant_id = 20) const uint ACTIVATION = SILU;

// factor * sigmoid(x)
float times_sigmoid(float factor, float x) {
  precise float result = factor / (1 + exp2(min(x * -LOG2_E, 120)));
  return result;
}

// min() and clamp() may swallow a NaN, which has to reach the logits to be reported.
float unless_broken(float source, float result) { return is_finite(source) ? result : source; }

float sigmoid(float x) { return unless_broken(x, times_sigmoid(1, x)); }

float gated(float gate, float value) {
  precise float factor = gate;
  precise float other = value;
  if (ACTIVATION == SILU) factor = times_sigmoid(gate, gate);
  if (ACTIVATION == GELU) factor = times_sigmoid(gate, gate * fma(gate * gate, 0.0713548163, 1.59576912));
  if (ACTIVATION == SIGMOID) factor = sigmoid(gate);
  if (ACTIVATION == CLAMPED_SWIGLU) {
    factor = unless_broken(gate, min(gate, 7));
    factor = times_sigmoid(factor, 1.702 * factor);
    other = unless_broken(value, clamp(value, -7, 7)) + 1;
  }
  precise float result = other * factor;
  return result;
}

vec4 gated(vec4 gate, vec4 value) {
  return vec4(gated(gate.x, value.x), gated(gate.y, value.y), gated(gate.z, value.z), gated(gate.w, value.w));
}
