// The activations of graph.h.

const uint SILU = 0, GELU = 1, SIGMOID = 2, IDENTITY = 3, CLAMPED_SWIGLU = 4, EXACT_GELU = 5;
layout(constant_id = 20) const uint ACTIVATION = SILU;

// factor * sigmoid(x)
float times_sigmoid(float factor, float x) {
  precise float result = factor / (1 + exp2(min(x * -LOG2_E, 120)));
  return result;
}

// min() and clamp() may swallow a NaN, which has to reach the logits to be reported.
float unless_broken(float source, float result) { return is_finite(source) ? result : source; }

float sigmoid(float x) { return unless_broken(x, times_sigmoid(1, x)); }

// The normal distribution function, within 1e-7: formula 7.1.26 of Abramowitz and Stegun.
float normal_share(float x) {
  precise float t = 1 / fma(abs(x), 0.231641888, 1);
  precise float series = fma(fma(fma(fma(1.061405429, t, -1.453152027), t, 1.421413741), t, -0.284496736), t, 0.254829592);
  precise float tail = 0.5 * t * series * exp2(x * x * (-0.5 * LOG2_E));
  precise float share = x > 0 ? 1 - tail : tail;
  return share;
}

float gated(float gate, float value) {
  precise float factor = gate;
  precise float other = value;
  if (ACTIVATION == SILU) factor = times_sigmoid(gate, gate);
  if (ACTIVATION == GELU) factor = times_sigmoid(gate, gate * fma(gate * gate, 0.0713548163, 1.59576912));
  if (ACTIVATION == EXACT_GELU) factor = gate * normal_share(gate);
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
