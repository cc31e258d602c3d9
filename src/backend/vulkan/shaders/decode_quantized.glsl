// attention_decode.comp's steps for quantized pages. Codes come 16 bytes at a time, and stay packed in registers
// until they are used. Key threads take whole groups, and hand the values' scales on through shared memory.

const uint PART_GROUPS = (GROUPS + KEY_PARTS - 1) / KEY_PARTS;
const uint SCALES_PITCH = SPLIT + 4;  // staggers the banks

struct KeyGroup {
  uvec4 words[2];  // 5-bit codes need one
  uint fifth_bits;
  uint scales;
};

shared float value_scales[QUANTIZED ? GROUPS * SCALES_PITCH : 1];  // 0 for keys that the row does not see

KeyGroup key_groups[PART_GROUPS];
uvec4 value_words[PART_KEYS / 4];

uint group_of(uint thread, uint i) { return thread / SPLIT * PART_GROUPS + i; }

void load_key_groups(uint thread, Address page, uint kv_head) {
  const Address keys = keys_in(page, heads.layer_offset, kv_head);
  const uint token = thread % PAGE_TOKENS;
  UNROLLED for (uint i = 0; i < PART_GROUPS; ++i) {
    const uint group = min(group_of(thread, i), GROUPS - 1);
    const Address first = keys + key_word_at(token, word_of(8 * group, KEY_BITS));
    key_groups[i].words[0] = Fenced16(first).value;
    if (KEY_BITS == 8) key_groups[i].words[1] = Fenced16(first + PAGE_TOKENS * 16).value;
    if (KEY_BITS == 5) key_groups[i].fifth_bits = Fenced4(keys + fifth_bits_at(token, group)).value;
    key_groups[i].scales = Fenced4(keys + scales_at(token, group)).value;
  }
}

void load_value_words(uint thread, Address pages[PART_PAGES], uint kv_head, uint part) {
  const uint first = value_word_at(part * PART_KEYS % PAGE_TOKENS, word_of(thread % HEAD_QUADS, VALUE_BITS));
  UNROLLED for (uint i = 0; i < PART_KEYS; i += 4) {
    const Address mine = keys_in(pages[i / PAGE_TOKENS], heads.layer_offset, kv_head) + first;
    value_words[i / 4] = Fenced16(mine + i % PAGE_TOKENS * VALUE_WORDS * 4).value;
  }
}

void score_group(KeyGroup stored, uint group, inout float sums[HEADS]) {
  float products[HEADS];
  UNROLLED for (uint h = 0; h < HEADS; ++h) products[h] = 0;
  UNROLLED for (uint quad = 0; quad < 8; ++quad) {
    const uint word = word_of(quad, KEY_BITS);
    const vec4 codes = code_numbers(key_codes(stored.words[word / 4][word % 4], stored.fifth_bits, quad), KEY_BITS);
    UNROLLED for (uint h = 0; h < HEADS; ++h) {
      products[h] = add_products(queries[h * HEAD_QUADS + group * 8 + quad], codes, products[h]);
    }
  }
  UNROLLED for (uint h = 0; h < HEADS; ++h) {
    precise float sum = fma(products[h], unpackHalf2x16(stored.scales).x, sums[h]);
    sums[h] = sum;
  }
}

void score_key_groups(uint thread, uvec2 view) {
  const uint key = thread % SPLIT;
  float sums[HEADS];
  UNROLLED for (uint h = 0; h < HEADS; ++h) sums[h] = 0;
  UNROLLED for (uint i = 0; i < PART_GROUPS; ++i) {
    const uint group = group_of(thread, i);
    if (GROUPS % KEY_PARTS == 0 || group < GROUPS) {
      score_group(key_groups[i], group, sums);
      value_scales[group * SCALES_PITCH + key] = key - view.x < view.y ? unpackHalf2x16(key_groups[i].scales).y : 0;
    }
  }
  UNROLLED for (uint h = 0; h < HEADS; ++h) part_sums[(thread / SPLIT * HEADS + h) * SPLIT + key] = sums[h];
}

// Of key `i` of the part.
vec4 quantized_value(uint part, uint quad, uint i) {
  precise vec4 value = code_numbers(value_codes(value_words[i / 4][i % 4], quad), VALUE_BITS) *
                       value_scales[quad / 8 * SCALES_PITCH + part * PART_KEYS + i];
  return value;
}
