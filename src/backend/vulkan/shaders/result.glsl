// How decode kernels write their result. Besides the f32 rows they write the operand of the product that
// comes next, which saves that product a stage for its norm and quantization.
//
// An operand row holds blocks of 32 columns, already multiplied by the norm's weight, and then four floats that
// summarize each block:
//   OPERAND_INT8   signed bytes a; the scale d, d * sum(a), and the sum of squares before weighting
//   OPERAND_FLOAT  floats; that sum of squares in four parts, of eight columns each
// The product divides by the root mean square at its very end.

const uint OPERAND_NONE = 0, OPERAND_INT8 = 1, OPERAND_FLOAT = 2;
const uint SUMMARY_BYTES = 16;

layout(constant_id = 3) const uint NEXT_OPERAND = OPERAND_NONE;

struct Result {
  Address rows;  // or 0
  Address operand;
  Address norm_weight;  // or 0
  uint stride;          // bytes
  uint width;
};

vec4 next_norm_weight(Result result, uint quad) {
  return NEXT_OPERAND != OPERAND_NONE && result.norm_weight != 0 ? load_quad(result.norm_weight, quad) : vec4(1);
}

float squares_in(Address summary, uint form) {
  if (form == OPERAND_INT8) return load_float(summary, 2);
  const vec4 parts = load_quad(summary, 0);
  precise float sum = (parts.x + parts.y) + (parts.z + parts.w);
  return sum;
}

// Neighbouring threads write neighbouring quads. An operand of floats needs them in pairs, and one of bytes in octets.
void write_result(Result result, uint row, uint quad, vec4 value, vec4 norm_weight) {
  value = without_padding(value, quad, result.width);
  if (result.rows != 0) store_quad(row_address(result.rows, result.stride, row), quad, value);
  if (NEXT_OPERAND == OPERAND_NONE) return;

  const uint blocks = (result.width + 31) / 32;
  const uint block_bytes = NEXT_OPERAND == OPERAND_INT8 ? 32 : 128;
  const Address numbers = row_address(result.operand, blocks * (block_bytes + SUMMARY_BYTES), row);
  const Address summaries = numbers + blocks * block_bytes;
  precise vec4 weighted = value * norm_weight;
  const float squares = add_products(value, value, 0);
  if (NEXT_OPERAND == OPERAND_FLOAT) {
    store_quad(numbers, quad, weighted);
    precise float part = squares + subgroupShuffleXor(squares, 1);
    if (quad % 2 == 0) Out4(summaries + quad * 2).value = floatBitsToUint(part);
    return;
  }
  const float largest = max(octet_max(largest_of(abs(weighted))), 1e-30);
  precise vec4 codes = roundEven(weighted * (127 / largest));
  const uvec4 bytes = uvec4(ivec4(codes)) & 0xFFu;
  Out4(numbers + quad * 4).value = bytes.x | bytes.y << 8 | bytes.z << 16 | bytes.w << 24;
  // max() and the conversion to bytes would both swallow a NaN.
  const bool finite = is_finite(octet_sum(add_products(weighted, weighted, 0)));
  const float scale = finite ? largest * (1.0 / 127) : uintBitsToFloat(0x7FC00000u);
  precise vec4 summary = vec4(scale, scale * octet_sum(add_products(codes, vec4(1), 0)), octet_sum(squares), 0);
  if (quad % 8 == 0) store_quad(summaries, quad / 8, summary);
}

void write_result(Result result, uint row, uint quad, vec4 value) {
  write_result(result, row, quad, value, next_norm_weight(result, quad));
}
