// The KV pages' layout. Within a page, each layer and KV head has its keys and then its values. In f16 they are
//   keys    [HEAD_SIZE / 8][token][8]   so that thread t of 32 reads key t, contiguously with its neighbours
//   values  [token][HEAD_SIZE]
// and with the numbers of backend/kv_format.h,
//   keys of 8 bits     [HEAD_SIZE / 16][token][4 words]
//   keys of 5 bits     [group][token][4 words] of the low four bits, then [group][token] of the fifth
//   values             [token / 4][word][4 tokens]   so that one load gives a thread its quad of four tokens
//   scales             [group][token]{key's, value's}
// Codes are stored unsigned. Shifting and masking a word gives a quad, one to a byte, in the order 0, 2, 1, 3.

layout(constant_id = 22) const uint KEY_BITS = 16;
layout(constant_id = 23) const uint VALUE_BITS = 16;

const bool QUANTIZED = VALUE_BITS < 16;
const uint GROUPS = HEAD_SIZE / 32;
const uint VALUE_WORDS = HEAD_SIZE * VALUE_BITS / 32;  // of one token
// Of one head in one page.
const uint KEY_BYTES = PAGE_TOKENS * HEAD_SIZE * KEY_BITS / 8;
const uint CODE_BYTES = KEY_BYTES + PAGE_TOKENS * VALUE_WORDS * 4;
const uint HEAD_BYTES = CODE_BYTES + (QUANTIZED ? GROUPS * PAGE_TOKENS * 4 : 0);

Address keys_in(Address page, uint layer_offset, uint kv_head) { return page + (layer_offset + kv_head * HEAD_BYTES); }

// Offsets from there.
uint key_word_at(uint token, uint word) { return (word / 4 * PAGE_TOKENS + token) * 16 + word % 4 * 4; }
uint fifth_bits_at(uint token, uint group) { return (GROUPS * 4 + group) * PAGE_TOKENS * 4 + token * 4; }
uint value_word_at(uint token, uint word) { return KEY_BYTES + (token / 4 * VALUE_WORDS + word) * 16 + token % 4 * 4; }
uint scales_at(uint token, uint group) { return CODE_BYTES + (group * PAGE_TOKENS + token) * 4; }

uint word_of(uint quad, uint bits) { return bits == 8 ? quad : quad / 2; }

uint key_codes(uint word, uint fifth_bits, uint quad) {
  return KEY_BITS == 8 ? word : (word >> (quad % 2 * 4) & 0x0F0F0F0Fu) | (fifth_bits >> (quad % 8) & 0x01010101u) << 4;
}

uint value_codes(uint word, uint quad) { return VALUE_BITS == 8 ? word : word >> (quad % 2 * 4) & 0x0F0F0F0Fu; }

// Signed again. A byte in the mantissa of 2^23, or one byte higher in that of 2^15, needs no conversion, which GPUs
// do at a fraction of their speed.
vec4 code_numbers(uint codes, uint bits) {
  const uvec4 placed = uvec2(codes, codes >> 16).xyxy & uvec2(0xFF, 0xFF00).xxyy;
  const vec4 powers = vec2(8388608, 32768).xxyy;
  precise vec4 numbers = uintBitsToFloat(placed | floatBitsToUint(powers)) - (powers + float(1 << (bits - 1)));
  return numbers;
}

// Eight numbers of one token, as they are stored. Quantized, they are two words, the fifth bits and the scales.
uvec4 load_key_chunk(Address keys, uint token, uint chunk) {
  if (!QUANTIZED) return In16(keys + (chunk * PAGE_TOKENS + token) * 16).value;
  const Address first = keys + key_word_at(token, word_of(2 * chunk, KEY_BITS));
  uvec4 stored = uvec4(0, 0, 0, In4(keys + scales_at(token, chunk / 4)).value);
  if (KEY_BITS == 8) {
    stored.xy = In8(first).value;
  } else {
    stored.xyz = uvec2(In4(first).value, In4(keys + fifth_bits_at(token, chunk / 4)).value).xxy;
  }
  return stored;
}

uvec4 load_value_chunk(Address keys, uint token, uint chunk) {
  if (!QUANTIZED) return In16(keys + (KEY_BYTES + (token * HEAD_CHUNKS + chunk) * 16)).value;
  const Address first = keys + value_word_at(token, word_of(2 * chunk, VALUE_BITS));
  const uint word = In4(first).value;
  return uvec4(word, VALUE_BITS == 8 ? In4(first + 16).value : word, 0, In4(keys + scales_at(token, chunk / 4)).value);
}

// `chunk` holds the quad.
vec4 key_quad(uvec4 chunk, uint quad) {
  if (!QUANTIZED) return unpack_halves(quad % 2 == 0 ? chunk.xy : chunk.zw);
  return code_numbers(key_codes(quad % 2 == 0 ? chunk.x : chunk.y, chunk.z, quad), KEY_BITS) * unpackHalf2x16(chunk.w).x;
}

vec4 load_value_quad(Address keys, uint token, uint quad) {
  if (!QUANTIZED) return unpack_halves(In8(keys + (KEY_BYTES + (token * HEAD_QUADS + quad) * 8)).value);
  const uint word = In4(keys + value_word_at(token, word_of(quad, VALUE_BITS))).value;
  return code_numbers(value_codes(word, quad), VALUE_BITS) * unpackHalf2x16(In4(keys + scales_at(token, quad / 8)).value).y;
}

// A quad's codes, and its group's scale as an f16. An octet calls this and the next two together.
uvec2 quantized(vec4 value, uint bits) {
  const float reach = float(1 << (bits - 1));
  const float highest = octet_max(largest_of(value));
  const float lowest = -octet_max(largest_of(-value));
  // Mixing has spread a NaN over the whole group, but max() may have swallowed it.
  const uint scale_bits = is_finite(value.x) ? packHalf2x16(vec2((-lowest >= highest ? lowest : highest) / -reach, 0)) : 0x7E00;
  const float scale = unpackHalf2x16(scale_bits).x;
  const vec4 codes = scale != 0 && is_finite(scale) ? clamp(roundEven(value / scale), -reach, reach - 1) : vec4(0);
  const uvec4 bytes = uvec4(codes + reach);
  return uvec2(bytes.x | bytes.z << 8 | bytes.y << 16 | bytes.w << 24, scale_bits);
}

void store_codes(Address word, uint codes, uint bits, uint quad) {
  if (bits != 8) codes = (codes & 0x0F0F0F0Fu) | (subgroupShuffleXor(codes, 1) & 0x0F0F0F0Fu) << 4;
  if (bits == 8 || quad % 2 == 0) Fenced4(word).value = codes;
}

// The decode kernel reads these in the workgroup that wrote them.
void store_in_page(Address keys, uint token, uint quad, vec4 key, vec4 value) {
  if (!QUANTIZED) {
    Fenced8(keys + ((quad / 2 * PAGE_TOKENS + token) * 16 + quad % 2 * 8)).value = pack_halves(key);
    Fenced8(keys + (KEY_BYTES + (token * HEAD_QUADS + quad) * 8)).value = pack_halves(value);
    return;
  }
  const uvec2 key_group = quantized(mixed(key, quad), KEY_BITS);
  const uvec2 value_group = quantized(mixed(value, quad), VALUE_BITS);
  store_codes(keys + key_word_at(token, word_of(quad, KEY_BITS)), key_group.x, KEY_BITS, quad);
  store_codes(keys + value_word_at(token, word_of(quad, VALUE_BITS)), value_group.x, VALUE_BITS, quad);
  if (quad % 8 == 0) Fenced4(keys + scales_at(token, quad / 8)).value = key_group.y | value_group.y << 16;
  if (KEY_BITS != 5) return;
  uint fifth_bits = (key_group.x >> 4 & 0x01010101u) << (quad % 8);
  UNROLLED for (uint lane = 1; lane < 8; lane *= 2) fifth_bits |= subgroupShuffleXor(fifth_bits, lane);
  if (quad % 8 == 0) Fenced4(keys + fifth_bits_at(token, quad / 8)).value = fifth_bits;
}
