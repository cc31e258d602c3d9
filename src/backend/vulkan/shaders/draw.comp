#version 460
// Draw: a row's entropy, a drawn token, its probability, and the likeliest token.
#define BULKY
#include "base.glsl"
#include "candidates.glsl"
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

const float LEAST = 1e-37;  // the logarithm of less may be minus infinity

float entropy = 0;
Candidate likeliest = Candidate(NOTHING, 0);
Candidate drawn = Candidate(NOTHING, 0);
uvec2 noise_key;
float temperature;

void consider(uint quad, vec4 value) {
  const vec4 shares = without_padding(value, quad, WIDTH);
  const vec4 logarithms = log(max(shares, LEAST));
  entropy = add_products(-shares, logarithms, entropy);
  UNROLLED for (uint i = 0; i < 4; ++i) {
    const uint token = quad * 4 + i;
    likeliest = better(likeliest, Candidate(shares[i], token));
    if (temperature > 0 && shares[i] > 0) {
      precise float score = logarithms[i] / temperature + gumbel_noise(noise_key, token);
      drawn = better(drawn, Candidate(score, token));
    }
  }
}

void main() {
  if (gl_WorkGroupID.x >= In4(row_count).value) return;
  const Address row = row_address(source, source_stride, gl_WorkGroupID.x);
  Row record = row_record(rows, gl_WorkGroupID.x);
  noise_key = record.noise_key;
  temperature = record.draw_temperature;
  FOR_EACH_QUAD(row, consider)
  entropy = sum_of_all(entropy);
  likeliest = best_of_all(likeliest);
  drawn = temperature > 0 ? best_of_all(drawn) : likeliest;
  const uvec2 tokens = is_finite(entropy) ? uvec2(drawn.token, likeliest.token) : uvec2(0);
  if (thread_index() < 8) {
    write_result(result, gl_WorkGroupID.x, thread_index(), vec4(entropy, tokens.x, load_float(row, tokens.x), tokens.y));
  }
}
