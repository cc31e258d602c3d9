// What the two sampling kernels share. backend/sampling.h defines the order of the filters.
#include "candidates.glsl"

layout(constant_id = 10) const uint VOCABULARY = 1;

const uint CHUNK = 1024;  // tokens that one workgroup of the first kernel summarizes
const uint CHUNKS = (VOCABULARY + CHUNK - 1) / CHUNK;

layout(push_constant) uniform Arguments {
  Address output_count;
  Address outputs;
  Address edits;
  Address last_sampled;
  Address logits;
  Address summaries;  // [output][chunk]: largest logit, best score, its token, whether any logit is not finite
  uint logits_stride;
};

// Relative to a token whose logit is `largest`.
Candidate draw(Output request, uint token, float logit, float largest) {
  return Candidate((logit - largest) / request.temperature + gumbel_noise(request.noise_key, token), token);
}

bool has_filters(Output request) { return request.top_k != 0 || request.top_p < 1 || request.min_p > 0; }
