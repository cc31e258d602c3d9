#version 460
// Sampling, first kernel: edits and masks one chunk of one row of logits in place, and summarizes it. One thread a quad.
#define BULKY
#include "base.glsl"
#include "pass.glsl"
#include "sampling.glsl"

layout(buffer_reference, buffer_reference_align = 16, std430) restrict readonly buffer Edit {
  uint token;
  float bias;
  uint seen;
  uint generated;
};

layout(buffer_reference, buffer_reference_align = 16) buffer Quad { vec4 value; };

shared float chunk[CHUNK];
shared bool uncounted_is_listed;
shared uint not_finite;

float edited(float logit, Output request, float bias, bool seen, uint generated) {
  precise float value = logit;
  if (seen) value = value > 0 ? value / request.repetition_penalty : value * request.repetition_penalty;
  if (generated > 0) value -= request.presence_penalty + request.frequency_penalty * float(generated);
  return value + bias;
}

vec4 apply_edits(uint thread, Output request, vec4 quad) {
  const uint first = gl_WorkGroupID.x * CHUNK;
  const uint uncounted = load_word_if(request.uncounted_slot >= 0, last_sampled + request.uncounted_slot * 4, outputs, ~0u);
  UNROLLED for (uint i = 0; i < 4; ++i) chunk[thread * 4 + i] = quad[i];
  if (thread == 0) uncounted_is_listed = false;
  barrier();
  for (uint i = thread; i < request.edit_count; i += THREADS) {
    Edit edit = Edit(edits + (request.first_edit + i) * 16);
    const uint at = edit.token - first;
    if (at >= CHUNK) continue;
    const bool once_more = edit.token == uncounted;
    if (once_more) uncounted_is_listed = true;
    chunk[at] = edited(chunk[at], request, edit.bias, edit.seen != 0 || once_more, edit.generated + uint(once_more));
  }
  barrier();
  UNROLLED for (uint i = 0; i < 4; ++i) {
    quad[i] = chunk[thread * 4 + i];
    if (first + thread * 4 + i == uncounted && !uncounted_is_listed) quad[i] = edited(quad[i], request, 0, true, 1);
  }
  return quad;
}

void main() {
  const uint index = gl_WorkGroupID.y;
  if (index >= In4(output_count).value) return;
  Output request = output_record(outputs, index);
  const uint thread = thread_index();
  const uint first = gl_WorkGroupID.x * CHUNK + thread * 4;
  const bool exists = first < VOCABULARY;
  Quad stored = Quad(row_address(logits, logits_stride, index) + first * 4);
  vec4 quad = !exists ? vec4(0) : request.mask != 0 ? load_quad(request.held_logits, first / 4) : stored.value;
  if (thread == 0) not_finite = 0;
  if (exists && request.kept_logits != 0) store_quad(request.kept_logits, first / 4, quad);
  if (request.edit_count > 0 || request.uncounted_slot >= 0) {
    quad = apply_edits(thread, request, quad);
    if (exists) stored.value = quad;
  }

  bool finite = true;
  UNROLLED for (uint i = 0; i < 4; ++i) finite = finite && (first + i >= VOCABULARY || is_finite(quad[i]));
  if (exists && request.mask != 0) {
    const uint allowed = In4(request.mask + first / 32 * 4).value >> first % 32;
    quad = mix(quad, vec4(NOTHING), equal(allowed & uvec4(1, 2, 4, 8), uvec4(0)));
    stored.value = quad;
  } else if (exists && request.held_logits != 0) {
    store_quad(request.held_logits, first / 4, quad);
  }

  Candidate best = Candidate(NOTHING, ~0u);
  UNROLLED for (uint i = 0; i < 4; ++i) {
    if (first + i < VOCABULARY) best = better(best, Candidate(quad[i], first + i));
  }
  best = best_of_all(best);
  if (!finite) atomicOr(not_finite, 1);
  const float largest = best.score;
  best.score = 0;
  if (request.temperature > 0 && !has_filters(request)) {
    best = Candidate(NOTHING, ~0u);
    UNROLLED for (uint i = 0; i < 4; ++i) {
      if (first + i < VOCABULARY) best = better(best, draw(request, first + i, quad[i], largest));
    }
    best = best_of_all(best);
  }
  barrier();
  if (thread == 0) {
    Out16(summaries + (index * CHUNKS + gl_WorkGroupID.x) * 16).value =
        uvec4(floatBitsToUint(vec2(largest, best.score)), best.token, not_finite);
  }
}
