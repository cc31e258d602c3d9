// mix_groups of backend/kv_format.h. An octet calls it together, thread i with the quad for which quad % 8 == i.
vec4 mixed(vec4 value, uint quad) {
  precise vec4 sums = value.xxzz + vec4(value.y, -value.y, value.w, -value.w);
  sums = sums.xyxy + vec4(sums.zw, -sums.zw);
  UNROLLED for (uint lane = 1; lane < 8; lane *= 2) {
    sums = subgroupShuffleXor(sums, lane) + ((quad & lane) == 0 ? sums : -sums);
  }
  sums *= 0.176776695;
  return sums;
}
