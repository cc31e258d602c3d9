// The chunked form of the gated delta rule. A chunk is the rows of one page, so where a prompt is cut changes no bit.
//
// With K, Q and V a chunk's unit keys, unit queries and values, H the transposed state before it, b the strengths and
// e[i] the share of H that is left at row i, let G[i][j] = e[i] / e[j] for j <= i, and 0 above. Then
//   X = (I + diag(b) (G * K K^T, below the diagonal))^-1 diag(b)
//   R = V - diag(e) K H
//   outputs = diag(e) Q H + READ R,       READ = (G * Q K^T) X
//   H = e[last] H + K^T WRITE R,          WRITE = diag(G[last]) X
// Only R and H depend on earlier chunks. A short chunk is filled with rows that change nothing.

const uint CHUNK = PAGE_TOKENS;
const uint CHUNK_FRAGMENTS = CHUNK / FRAGMENT;

// What is prepared for a chunk: for each key head Q and K, then for each value head V, READ and WRITE, all in f16
// with a row for each token, and e in f32.
const uint KEYS_BYTES = CHUNK * KEY_SIZE * 2;
const uint READ_OFFSET = CHUNK * VALUE_SIZE * 2;
const uint WRITE_OFFSET = READ_OFFSET + CHUNK * CHUNK * 2;
const uint SHARES_OFFSET = WRITE_OFFSET + CHUNK * CHUNK * 2;
const uint HEAD_BYTES = SHARES_OFFSET + CHUNK * 4;
const uint CHUNK_BYTES = KEY_HEADS * 2 * KEYS_BYTES + VALUE_HEADS * HEAD_BYTES;

Address prepared_queries(uint chunk, uint head) {
  return row_address(prepared, CHUNK_BYTES, chunk) + key_head_of(head) * 2 * KEYS_BYTES;
}

Address prepared_values(uint chunk, uint head) {
  return row_address(prepared, CHUNK_BYTES, chunk) + (KEY_HEADS * 2 * KEYS_BYTES + head * HEAD_BYTES);
}
