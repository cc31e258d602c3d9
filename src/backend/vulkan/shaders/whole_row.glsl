// For kernels that give a row to a workgroup, and read it several times over. Each thread takes every THREADS-th
// quad.

layout(constant_id = 10) const uint WIDTH = 32;

const uint ROW_QUADS = (WIDTH + 31) / 32 * 8;

// Several loads are in flight for each thread, or a row of logits would take one round trip for each.
const uint ROW_BATCH = ROW_QUADS > 4 * THREADS ? 4 : 1;
#define FOR_EACH_QUAD(source, action)                                                                       \
  [[dont_unroll]] for (uint first = thread_index(); first < ROW_QUADS; first += ROW_BATCH * THREADS) {      \
    vec4 loaded[ROW_BATCH];                                                                                 \
    UNROLLED for (uint i = 0; i < ROW_BATCH; ++i) {                                                         \
      loaded[i] = load_quad(source, min(first + i * THREADS, ROW_QUADS - 1));                               \
    }                                                                                                       \
    UNROLLED for (uint i = 0; i < ROW_BATCH; ++i) {                                                         \
      if (first + i * THREADS < ROW_QUADS) action(first + i * THREADS, loaded[i]);                          \
    }                                                                                                       \
  }

shared float octet_results[THREADS / 8];

void share_octet_result(float value) {
  barrier();
  if (thread_index() % 8 == 0) octet_results[thread_index() / 8] = value;
  barrier();
}

// All threads call these together, and all get the result.
float sum_of_all(float value) {
  share_octet_result(octet_sum(value));
  precise float sum = 0;
  UNROLLED for (uint i = 0; i < THREADS / 8; i += 8) sum += octet_results[i + thread_index() % 8];
  return octet_sum(sum);
}

float largest_of_all(float value) {
  share_octet_result(octet_max(value));
  UNROLLED for (uint i = 0; i < THREADS / 8; i += 8) value = max(value, octet_results[i + thread_index() % 8]);
  return octet_max(value);
}
