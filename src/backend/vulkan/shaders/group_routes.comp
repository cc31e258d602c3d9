#version 460
// Sorts a prefill pass's pairs of a row and one of its experts into slots, expert by expert, with each expert
// starting on a whole fragment. One workgroup. The order of an expert's slots varies from run to run, and changes no
// bit: a row's sums do not depend on its place in a tile.
#include "base.glsl"

layout(constant_id = 10) const uint FRAGMENT = 16;
layout(constant_id = 11) const uint EXPERTS = 1;
layout(constant_id = 12) const uint CHOSEN = 1;

layout(push_constant) uniform Arguments {
  Address row_count;
  Address routes;
  Address row_scales;
  // The number of groups and the number of slots, then from byte 16 the groups: expert, first slot, slots, unused.
  Address groups;
  Address slot_rows;
  Address slot_scales;
  Address pair_slots;
  uint routes_stride;
  uint group_slots;  // at most
};

shared uint counts[EXPERTS];
shared uint next_slots[EXPERTS];

uint expert_of(uint pair) { return uint(load_float(row_address(routes, routes_stride, pair / CHOSEN), pair % CHOSEN)); }

// The groups and the slots that `count` pairs take.
uvec2 room_for(uint count) { return uvec2((count + group_slots - 1) / group_slots, (count + FRAGMENT - 1) / FRAGMENT * FRAGMENT); }

void main() {
  const uint thread = thread_index();
  const uint pairs = In4(row_count).value * CHOSEN;
  for (uint expert = thread; expert < EXPERTS; expert += THREADS) counts[expert] = 0;
  barrier();
  for (uint pair = thread; pair < pairs; pair += THREADS) atomicAdd(counts[expert_of(pair)], 1);
  barrier();
  for (uint expert = thread; expert < EXPERTS; expert += THREADS) {
    uvec2 first = uvec2(0);
    for (uint earlier = 0; earlier < expert; ++earlier) first += room_for(counts[earlier]);
    const uint count = counts[expert];
    for (uint done = 0; done < count; done += group_slots) {
      Out16(groups + (1 + first.x + done / group_slots) * 16).value = uvec4(expert, first.y + done, min(count - done, group_slots), 0);
    }
    next_slots[expert] = first.y;
    if (expert == EXPERTS - 1) Out8(groups).value = first + room_for(count);
  }
  barrier();
  for (uint pair = thread; pair < pairs; pair += THREADS) {
    const uint slot = atomicAdd(next_slots[expert_of(pair)], 1);
    Out4(pair_slots + pair * 4).value = slot;
    Out4(slot_rows + slot * 4).value = pair / CHOSEN;
    Out4(slot_scales + slot * 4).value = In4(row_scales + pair / CHOSEN * 4).value;
  }
}
