#version 460
// Copies the used part of each section of a pass from host memory to the device. One workgroup row a section.
#include "base.glsl"

layout(push_constant) uniform Arguments {
  Address source;  // begins with each section's offset and length in bytes
  Address destination;
};

void main() {
  const uvec2 section = In8(source + gl_WorkGroupID.y * 8).value;
  for (uint at = gl_GlobalInvocationID.x * 16; at < section.y; at += gl_NumWorkGroups.x * THREADS * 16) {
    Out16(destination + (section.x + at)).value = In16(source + (section.x + at)).value;
  }
}
