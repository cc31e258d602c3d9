#version 460
// Reads memory as fast as the device can, to measure its bandwidth.
#include "base.glsl"

layout(constant_id = 10) const uint LOADS = 8;

layout(push_constant) uniform Arguments { Address memory; };

void main() {
  const Address mine = row_address(memory, THREADS * LOADS * 16, gl_WorkGroupID.x) + thread_index() * 16;
  uvec4 sum = uvec4(0);
  UNROLLED for (uint i = 0; i < LOADS; ++i) sum += In16(mine + i * THREADS * 16).value;
  if (sum == uvec4(1, 2, 3, 4)) Out4(mine).value = 0;  // keeps the loads alive
}
