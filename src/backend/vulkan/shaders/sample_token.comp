#version 460
// Sampling, second kernel: one workgroup picks a row's token from its chunks' summaries. The top-k and top-p
// thresholds come from radix selection over integer histograms, whose sums no order of arrival can change.
// Chunks whose largest logit is out of the running are never read.
#define BULKY
#include "base.glsl"
#include "pass.glsl"
#include "sampling.glsl"

const uint BINS = 1024;
const uint LIMB = 13;  // a weight is two limbs of this many bits, so that 2^19 of them fit 32-bit counters
const float FULL_WEIGHT = 67108864.0;  // of the likeliest token: 2^26
const float LAST_WEIGHED = -19;        // the logarithm of a weight that rounds to zero

shared float chunk_largest[CHUNKS];
shared uint listed[CHUNKS];
shared uint listed_count;
shared uint low_limbs[BINS];
shared uint high_limbs[BINS];
shared uint64_t bin_groups[32];
shared uint not_finite;

Output request;
uint thread;
float largest;

// Lists the chunks that reach `lowest`, and returns the number of quads in them.
uint list_chunks(uint lowest) {
  barrier();
  if (thread == 0) listed_count = 0;
  barrier();
  for (uint c = thread; c < CHUNKS; c += THREADS) {
    if (rank_of(chunk_largest[c]) >= lowest) listed[atomicAdd(listed_count, 1)] = c;
  }
  barrier();
  return listed_count * CHUNK / 4;
}

uint listed_token(uint quad) { return listed[quad / (CHUNK / 4)] * CHUNK + quad % (CHUNK / 4) * 4; }

vec4 logits_from(uint token) {
  return load_quad(row_address(logits, logits_stride, gl_WorkGroupID.x), min(token, VOCABULARY - 1) / 4);
}

// Bin 0 holds the highest ranks of `range`.
void tally(float logit, uvec2 range, uint shift, bool by_weight) {
  const uint rank = rank_of(logit);
  if (rank < range.x || rank > range.y) return;
  const uint weight = by_weight ? uint(exp((logit - largest) / request.temperature) * FULL_WEIGHT + 0.5) : 1;
  const uint bin = (range.y - rank) >> shift;
  atomicAdd(low_limbs[bin], weight & ((1u << LIMB) - 1));
  if (weight >> LIMB != 0) atomicAdd(high_limbs[bin], weight >> LIMB);
}

uint64_t bin_weight(uint bin) { return (uint64_t(high_limbs[bin]) << LIMB) + low_limbs[bin]; }

// Fills the histogram from the logits in `range`, or from the chunks' largest alone. Returns its shift.
uint fill_histogram(uvec2 range, bool by_weight, bool largest_only) {
  const uint shift = max(findMSB(range.y - range.x) - 9, 0);
  barrier();
  for (uint bin = thread; bin < BINS; bin += THREADS) low_limbs[bin] = high_limbs[bin] = 0;
  const uint quads = list_chunks(range.x);
  if (largest_only) {
    for (uint c = thread; c < CHUNKS; c += THREADS) tally(chunk_largest[c], range, shift, false);
  } else {
    for (uint start = thread; start < quads; start += 4 * THREADS) {
      vec4 loaded[4];
      UNROLLED for (uint i = 0; i < 4; ++i) loaded[i] = logits_from(listed_token(min(start + i * THREADS, quads - 1)));
      UNROLLED for (uint i = 0; i < 4; ++i) {
        if (start + i * THREADS >= quads) continue;
        const uint token = listed_token(start + i * THREADS);
        UNROLLED for (uint k = 0; k < 4; ++k) {
          if (token + k < VOCABULARY) tally(loaded[i][k], range, shift, by_weight);
        }
      }
    }
  }
  barrier();
  if (thread < 32) {
    uint64_t sum = 0;
    for (uint i = 0; i < BINS / 32; ++i) sum += bin_weight(thread * (BINS / 32) + (i + thread) % (BINS / 32));
    bin_groups[thread] = sum;
  }
  barrier();
  return shift;
}

// Narrows `range` to the bin in which the running weight reaches `wanted`, and takes the earlier bins off
// `wanted`. Returns whether that bin is needed whole, so that there is no need to look inside it.
bool narrow(inout uvec2 range, uint shift, inout uint64_t wanted) {
  uint group = 0;
  while (group < 31 && bin_groups[group] < wanted) wanted -= bin_groups[group++];
  uint bin = group * (BINS / 32);
  while (bin < BINS - 1 && bin_weight(bin) < wanted) wanted -= bin_weight(bin++);
  range.y -= min(bin << shift, range.y - range.x);
  range.x = range.y - min((1u << shift) - 1, range.y - range.x);
  return shift == 0 || bin_weight(bin) == wanted;
}

// The lowest rank, from `lowest` up, that top-k keeps or, `by_weight`, that top-p keeps.
uint threshold(uint lowest, bool by_weight) {
  uvec2 range = uvec2(lowest, rank_of(largest));
  uint64_t wanted = by_weight ? 0 : request.top_k;
  for (bool found = false; !found;) {
    const uint shift = fill_histogram(range, by_weight, false);
    if (wanted == 0) {
      uint64_t total = 0;
      for (uint group = 0; group < 32; ++group) total += bin_groups[group];
      wanted = clamp(uint64_t(ceil(float(total) * request.top_p)), uint64_t(1), total);
    }
    found = narrow(range, shift, wanted);
  }
  return range.x;
}

uint rank_below_largest(float log_weight) { return rank_of(max(largest + log_weight * request.temperature, NOTHING)); }

uint filtered_draw() {
  // Tokens too unlikely to have a weight are also too unlikely for any noise to lift.
  uint lowest = rank_below_largest(2 * LAST_WEIGHED);
  if (request.top_k != 0) {
    if (request.top_k <= CHUNKS) {  // k chunks reach this bound, so k tokens do
      uvec2 range = uvec2(lowest, rank_of(largest));
      uint64_t wanted = request.top_k;
      narrow(range, fill_histogram(range, false, true), wanted);
      lowest = range.x;
    }
    lowest = threshold(lowest, false);
  }
  if (request.top_p < 1) lowest = threshold(max(lowest, rank_below_largest(LAST_WEIGHED)), true);
  if (request.min_p > 0) lowest = max(lowest, rank_below_largest(min(log(request.min_p), 0)));

  Candidate best = Candidate(NOTHING, ~0u);
  const uint quads = list_chunks(lowest);
  for (uint quad = thread; quad < quads; quad += THREADS) {
    const uint token = listed_token(quad);
    const vec4 loaded = logits_from(token);
    UNROLLED for (uint k = 0; k < 4; ++k) {
      if (token + k >= VOCABULARY || rank_of(loaded[k]) < lowest) continue;
      best = better(best, draw(request, token + k, loaded[k], largest));
    }
  }
  return best_of_all(best).token;
}

void main() {
  if (gl_WorkGroupID.x >= In4(output_count).value) return;
  request = output_record(outputs, gl_WorkGroupID.x);
  thread = thread_index();
  const Address own_summaries = summaries + gl_WorkGroupID.x * CHUNKS * 16;
  if (thread == 0) not_finite = 0;
  barrier();
  Candidate best = Candidate(NOTHING, ~0u);
  for (uint c = thread; c < CHUNKS; c += THREADS) {
    const uvec4 summary = In16(own_summaries + c * 16).value;
    chunk_largest[c] = uintBitsToFloat(summary.x);
    best = better(best, Candidate(chunk_largest[c], summary.z));
    if (summary.w != 0) atomicOr(not_finite, 1);
  }
  best = best_of_all(best);
  largest = best.score;

  uint token = best.token;
  if (not_finite == 0 && request.temperature > 0 && has_filters(request)) {
    token = filtered_draw();
  } else if (not_finite == 0 && request.temperature > 0) {
    best = Candidate(NOTHING, ~0u);
    for (uint c = thread; c < CHUNKS; c += THREADS) {
      const uvec4 summary = In16(own_summaries + c * 16).value;
      const float score = uintBitsToFloat(summary.y) + (chunk_largest[c] - largest) / request.temperature;
      best = better(best, Candidate(score, summary.z));
    }
    token = best_of_all(best).token;
  }
  if (thread != 0) return;
  const bool valid = not_finite == 0 && token < VOCABULARY;
  Out4(request.token).value = valid ? token : ~0u;
  if (request.feeds_slot >= 0) Out4(last_sampled + request.feeds_slot * 4).value = valid ? token : 0;
}
