// Reads packed matrices. packing.h describes the layout: tiles of 32 rows, blocks of 32 columns, and the
// rows of a tile interleaved, so that thread r of 32 takes row r and their loads are contiguous.

const uint PLAIN = 0, AFFINE = 1, MXFP4 = 2, MXFP8 = 3, NVFP4 = 4;
const uint F32 = 0, F16 = 1, BF16 = 2;

layout(constant_id = 4) const uint ENCODING = PLAIN;
layout(constant_id = 5) const uint FLOAT_TYPE = F32;
layout(constant_id = 6) const uint BITS = 32;
layout(constant_id = 7) const uint GROUP = 32;
layout(constant_id = 8) const uint COLUMNS = 32;
layout(constant_id = 9) const uint TILE_BYTES = 4096;

const uint BLOCKS = (COLUMNS + 31) / 32;
const uint BLOCK_BYTES = 128 * BITS;  // of all 32 rows
// Whether a weight is scale * code + bias with one scale a block and codes that fit signed bytes.
const bool INTEGER_CODES = ENCODING == AFFINE || ENCODING == MXFP4;

// One row's 32 weights as stored. The compiler drops the words that the format does not use.
struct Block {
  uvec4 words[8];
  uvec2 scales;
};

#ifdef FENCES_WEIGHTS
#define Stored(bytes) Fenced##bytes
#else
#define Stored(bytes) In##bytes
#endif

Block load_block(Address tile, uint row, uint block) {
  Block result;
  const Address codes = tile + block * BLOCK_BYTES;
  const Address mine = codes + row * 16;
  UNROLLED for (uint i = 0; i < BITS / 4; ++i) result.words[i] = Stored(16)(mine + i * 512).value;
  if ((BITS & 2) != 0) result.words[1].xy = Stored(8)(codes + ((BITS & 4) * 128 + row * 8)).value;
  if ((BITS & 1) != 0) result.words[1].z = Stored(4)(codes + ((BITS & 6) * 128 + row * 4)).value;

  const Address scales = tile + BLOCKS * BLOCK_BYTES;
  const uint group = block * 32 / GROUP;
  if (ENCODING == AFFINE && FLOAT_TYPE == F32) {
    result.scales = Stored(8)(scales + (group * 256 + row * 8)).value;
  } else if (ENCODING == AFFINE) {
    result.scales.x = Stored(4)(scales + (group * 128 + row * 4)).value;
  } else if (ENCODING != PLAIN) {
    result.scales.x = Stored(4)(scales + (group / 4 * 128 + row * 4)).value >> (group % 4 * 8);
  }
  return result;
}

vec2 unpack_pair(uint bits) {
  return FLOAT_TYPE == F16 ? unpackHalf2x16(bits) : uintBitsToFloat(uvec2(bits << 16, bits & 0xFFFF0000u));
}

float e4m3_to_float(uint code) {
  const uint rest = code & 0x7Fu;
  const float magnitude = rest < 8 ? float(rest) / 512 : uintBitsToFloat((rest + (120u << 3)) << 20);
  return uintBitsToFloat(rest == 0x7Fu ? 0x7FC00000u : floatBitsToUint(magnitude) | (code & 0x80u) << 24);
}

// Twice the sizes of E2M1 codes: 0, 1, 2, 3, 4, 6, 8 or 12. `ones` has the lowest bit of each code.
uint doubled_magnitudes(uint codes, uint ones) {
  const uint upper = codes >> 2 & ones;
  return (codes & 7 * ones) + (codes & upper * 3) + 2 * (upper & codes >> 1 & codes);
}

// Four E2M1 codes, one to a byte, as twice their values.
uint doubled_e2m1(uint codes) {
  const uint magnitudes = doubled_magnitudes(codes, 0x01010101u);
  const uint negative = codes >> 3 & 0x01010101u;
  return ((magnitudes ^ negative * 0x7Fu) + negative) ^ negative << 7;
}

// The codes of quad 0 .. 7, as four signed bytes.
uint code_quad(Block block, uint quad) {
  if (BITS == 8) return block.words[quad / 4][quad % 4];
  uint codes = 0;
  if ((BITS & 4) != 0) codes = block.words[0][quad / 2] >> (quad % 2 * 4) & 0x0F0F0F0Fu;
  if ((BITS & 2) != 0) codes |= (block.words[1][quad / 4] >> (quad % 4 * 2) & 0x03030303u) << (BITS & 4);
  if ((BITS & 1) != 0) codes |= (block.words[1].z >> quad & 0x01010101u) << (BITS & 6);
  return ENCODING == AFFINE ? codes : doubled_e2m1(codes);
}

// The scale and bias that go with code_quad.
vec2 scale_and_bias(Block block, uint quad) {
  if (ENCODING == NVFP4) return vec2(0.5 * e4m3_to_float(block.scales.x >> (quad / 4 * 8)), 0);
  if (ENCODING != AFFINE) {
    return vec2((ENCODING == MXFP4 ? 0.5 : 1) * uintBitsToFloat((block.scales.x & 0xFFu) << 23), 0);
  }
  precise vec2 pair = FLOAT_TYPE == F32 ? uintBitsToFloat(block.scales) : unpack_pair(block.scales.x);
  if (BITS == 8) pair.y = fma(128, pair.x, pair.y);  // those codes are stored less 128
  return pair;
}

vec4 weight_quad(Block block, uint quad) {
  if (ENCODING == PLAIN && FLOAT_TYPE == F32) return uintBitsToFloat(block.words[quad]);
  if (ENCODING == PLAIN) {
    const uvec2 bits = quad % 2 == 0 ? block.words[quad / 2].xy : block.words[quad / 2].zw;
    return vec4(unpack_pair(bits.x), unpack_pair(bits.y));
  }
  const uint codes = code_quad(block, quad);
  const vec4 values = ENCODING == MXFP8 ? vec4(e4m3_to_float(codes), e4m3_to_float(codes >> 8),
                                               e4m3_to_float(codes >> 16), e4m3_to_float(codes >> 24))
                                        : vec4(ivec4(codes << 24, codes << 16, codes << 8, codes) >> 24);
  const vec2 pair = scale_and_bias(block, quad);
  precise vec4 weights = fma(values, vec4(pair.x), vec4(pair.y));
  return weights;
}
