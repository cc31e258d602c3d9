// What the two sampling kernels share. backend/sampling.h defines the noise and the order of the filters.

layout(constant_id = 10) const uint VOCABULARY = 1;

const uint CHUNK = 1024;  // tokens that one workgroup of the first kernel summarizes
const uint CHUNKS = (VOCABULARY + CHUNK - 1) / CHUNK;
const float NOTHING = -3.4e38;

layout(push_constant) uniform Arguments {
  Address output_count;
  Address outputs;
  Address edits;
  Address last_sampled;
  Address logits;
  Address summaries;  // [output][chunk]: largest logit, best score, its token, whether any logit is not finite
  uint logits_stride;
};

struct Candidate {
  float score;
  uint token;
};

Candidate better(Candidate a, Candidate b) {
  return a.score > b.score || (a.score == b.score && a.token < b.token) ? a : b;
}

shared Candidate subgroup_bests[THREADS / SUBGROUP];

// The best of all threads' candidates, for every thread.
Candidate best_of_all(Candidate mine) {
  UNROLLED for (uint lane = 1; lane < SUBGROUP; lane *= 2) {
    mine = better(mine, Candidate(subgroupShuffleXor(mine.score, lane), subgroupShuffleXor(mine.token, lane)));
  }
  barrier();
  if (gl_SubgroupInvocationID == 0) subgroup_bests[gl_SubgroupID] = mine;
  barrier();
  for (uint i = 0; i < THREADS / SUBGROUP; ++i) mine = better(mine, subgroup_bests[i]);
  return mine;
}

uint mix32(uint x) {
  x = (x ^ x >> 16) * 0x85EBCA6Bu;
  x = (x ^ x >> 13) * 0xC2B2AE35u;
  return x ^ x >> 16;
}

float gumbel_noise(uvec2 key, uint token) {
  const float u = min((float(mix32(mix32(token ^ key.x) + key.y)) + 0.5) / 4294967296.0, 0.99999994);
  // The series of -log(1 - u), where a GPU's logarithm has too few correct digits.
  const float series = u * (1 + u * (1.0 / 2 + u * (1.0 / 3 + u * (1.0 / 4 + u * (1.0 / 5 + u / 6)))));
  return -log(u < 1.0 / 16 ? series : -log(1 - u));
}

// Relative to a token whose logit is `largest`.
Candidate draw(Output request, uint token, float logit, float largest) {
  return Candidate((logit - largest) / request.temperature + gumbel_noise(request.noise_key, token), token);
}

bool has_filters(Output request) { return request.top_k != 0 || request.top_p < 1 || request.min_p > 0; }
