#version 460
// The decode family's attention, second kernel. A workgroup merges the splits of one head of one row. Part p
// takes splits p, p + PARTS and so on, and then the parts are combined in order.
#define BULKY
#include "base.glsl"
#include "heads.glsl"
#include "pass.glsl"
#include "result.glsl"
#include "splits.glsl"

layout(constant_id = 10) const uint PARTS = 1;

layout(push_constant) uniform Arguments {
  Result result;
  Address rows;  // after 16 bytes that begin with their number
  Address partials;
  Address sinks;  // or 0
};

const uint BATCH = 5;  // partials that a thread loads at once

// Attention over some keys, before the division by `total`.
struct Partial {
  vec4 sums;
  float largest;
  float total;
};

shared Partial parts[PARTS * HEAD_QUADS];

Partial combine(Partial a, Partial b) {
  const float largest = max(a.largest, b.largest);
  precise vec2 factors = exp2(vec2(a.largest, b.largest) - largest);
  precise vec4 sums = fma(a.sums, factors.xxxx, b.sums * factors.y);
  precise float total = fma(a.total, factors.x, b.total * factors.y);
  return Partial(sums, largest, total);
}

void main() {
  const uint head = gl_WorkGroupID.x;
  const uint row = gl_WorkGroupID.y;
  const uint thread = thread_index();
  const uint quad = thread % HEAD_QUADS;
  Row record = row_record(rows, row);
  const uint skipped = oldest_key(record.position) / SPLIT;
  const uint first = record.first_splits[KV_KIND] + skipped;
  const uint count = is_absent(row, rows - 16) ? 0 : record.position / SPLIT + 1 - skipped;
  const float sink = optional_float(sinks, head, rows);

  Partial merged = Partial(vec4(0), LOWEST, 0);
  if (thread < PARTS * HEAD_QUADS) {
    for (uint start = thread / HEAD_QUADS; start < count; start += BATCH * PARTS) {
      Partial loaded[BATCH];
      UNROLLED for (uint i = 0; i < BATCH; ++i) {
        const Address partial = partial_address(partials, first + min(start + i * PARTS, count - 1), head);
        const vec4 totals = load_quad(partial, HEAD_QUADS);
        loaded[i] = Partial(load_quad(partial, quad), start + i * PARTS < count ? totals.x : LOWEST, totals.y);
      }
      UNROLLED for (uint i = 0; i < BATCH; ++i) merged = combine(merged, loaded[i]);
    }
    parts[thread] = merged;
  }
  barrier();
  if (thread >= HEAD_QUADS || count == 0) return;
  UNROLLED for (uint part = 1; part < PARTS; ++part) merged = combine(merged, parts[part * HEAD_QUADS + quad]);
  precise float sink_score = sink * LOG2_E;
  if (sinks != 0) merged = combine(merged, Partial(vec4(0), sink_score, 1));
  precise vec4 value = merged.sums * (1 / merged.total);
  write_result(result, row, head * HEAD_QUADS + quad, QUANTIZED ? mixed(value, quad) : value);
}
