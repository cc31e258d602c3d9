#version 460
// Finishes a decode product whose bundles went to different workgroups of linear_decode_matrix.comp: adds their totals
// in order. One thread a quad.
#include "base.glsl"
#include "activations.glsl"
#include "result.glsl"
#include "weights.glsl"
#include "decode_product.glsl"
#include "decode_totals.glsl"

vec4 total(uint quad) {
  precise vec4 sum = vec4(0);
  UNROLLED for (uint bundle = 0; bundle < BUNDLES; ++bundle) sum += load_quad(totals_of(bundle), quad);
  return sum;
}

void main() { finish(gl_WorkGroupID.z * THREADS + thread_index(), In4(row_count).value); }
