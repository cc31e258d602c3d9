// Picking the best of many tokens, with the noise that backend/sampling.h defines.

const float NOTHING = -3.4e38;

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
