#version 460
// The chunked delta rule, first kernel: all that does not depend on the state, for one value head of one chunk.
// An octet a row.
#define BULKY
#include "base.glsl"
#include "activations.glsl"
#include "delta.glsl"
#include "fragments.glsl"
#include "delta_chunk.glsl"

const uint HEAD_PITCH = KEY_SIZE / 4 + 2;  // quads
const uint PITCH = CHUNK + 4;

shared uvec2 unit_heads[2 * CHUNK * HEAD_PITCH];  // Q, then K
shared float products[2 * CHUNK * PITCH];         // Q K^T, then K K^T
shared float solved[CHUNK * CHUNK];               // X
shared float log_steps[CHUNK];
shared float log_shares[CHUNK];
shared float strengths[CHUNK];

void prepare_rows(uint head, uint chunk, uint i, uint lane) {
  const uvec2 record = In8(chunks + chunk * 8).value;  // first row, rows
  const bool exists = i < record.y;
  const uint row = record.x + min(i, record.y - 1);
  UNROLLED for (uint side = 0; side < 2; ++side) {
    vec4 quads[LANE_QUADS];
    load_head(side == 0 ? query_at(row, head) : key_at(row, head), lane, quads);
    const float scale = inverse_length(quads);
    UNROLLED for (uint n = 0; n < LANE_QUADS; ++n) {
      const uvec2 halves = exists ? pack_halves(quads[n] * scale) : uvec2(0);
      unit_heads[(side * CHUNK + i) * HEAD_PITCH + n * 8 + lane] = halves;
      if (head % (VALUE_HEADS / KEY_HEADS) == 0) {
        Out8(prepared_queries(chunk, head) + (side * KEYS_BYTES + i * KEY_SIZE * 2 + (n * 8 + lane) * 8)).value = halves;
      }
    }
  }
  UNROLLED for (uint first = 0; first < VALUE_SIZE / 4; first += 8) {
    Out8(prepared_values(chunk, head) + (i * VALUE_SIZE * 2 + (first + lane) * 8)).value =
        exists ? pack_halves(load_quad(value_at(row, head), first + lane)) : uvec2(0);
  }
  if (lane != 0) return;
  const vec2 gates = load_gates(row, head);
  log_steps[i] = exists ? log_kept(gates.x, head) : 0;
  strengths[i] = exists ? sigmoid(gates.y) : 0;
}

void multiply_heads() {
  for (uint item = gl_SubgroupID; item < 2 * CHUNK_FRAGMENTS * CHUNK_FRAGMENTS; item += THREADS / SUBGROUP) {
    const uint row = item / CHUNK_FRAGMENTS * FRAGMENT;
    const uint column = item % CHUNK_FRAGMENTS * FRAGMENT;
    Sums sums = Sums(0);
    UNROLLED for (uint quad = 0; quad < KEY_SIZE / 4; quad += FRAGMENT / 4) {
      Left left;
      Right right;
      coopMatLoad(left, unit_heads, row * HEAD_PITCH + quad, HEAD_PITCH, BY_ROW);
      coopMatLoad(right, unit_heads, (CHUNK + column) * HEAD_PITCH + quad, HEAD_PITCH, BY_COLUMN);
      sums = coopMatMulAdd(left, right, sums);
    }
    coopMatStore(sums, products, row * PITCH + column, PITCH, BY_ROW);
  }
}

float share_between(uint later, uint earlier) {
  precise float share = exp2(log_shares[later] - log_shares[earlier]);
  return share;
}

// One column of X, by forward substitution.
void solve(uint column) {
  for (uint i = 0; i < CHUNK; ++i) {
    precise float value = i == column ? 1 : 0;
    for (uint j = 0; j < i; ++j) value = fma(-products[(CHUNK + i) * PITCH + j], solved[j * CHUNK + column], value);
    value *= strengths[i];
    solved[i * CHUNK + column] = value;
  }
}

vec4 solved_quad(uint row, uint quad) {
  const uint at = row * CHUNK + quad * 4;
  return vec4(solved[at], solved[at + 1], solved[at + 2], solved[at + 3]);
}

void main() {
  const uint head = gl_WorkGroupID.x;
  const uint chunk = gl_WorkGroupID.y;
  if (chunk >= In4(chunks - 16).value) return;
  const uint thread = thread_index();
  const uint i = thread / 8;
  const uint lane = thread % 8;
  prepare_rows(head, chunk, i, lane);
  barrier();
  multiply_heads();
  if (thread < CHUNK) {
    precise float sum = 0;
    for (uint j = 0; j <= thread; ++j) sum += log_steps[j];
    log_shares[thread] = sum;
  }
  barrier();
  for (uint j = lane; j <= i; j += 8) {
    const float share = share_between(i, j);
    products[i * PITCH + j] *= share;
    products[(CHUNK + i) * PITCH + j] *= share;
  }
  barrier();
  if (thread < CHUNK) solve(thread);
  barrier();

  precise vec4 read = vec4(0);
  for (uint j = 0; j <= i; ++j) read = fma(vec4(products[i * PITCH + j]), solved_quad(j, lane), read);
  const Address mine = prepared_values(chunk, head);
  Out8(mine + (READ_OFFSET + thread * 8)).value = pack_halves(read);
  Out8(mine + (WRITE_OFFSET + thread * 8)).value = pack_halves(solved_quad(i, lane) * share_between(CHUNK - 1, i));
  if (lane == 0) Out4(mine + (SHARES_OFFSET + i * 4)).value = floatBitsToUint(exp2(log_shares[i]));
}
