// How decode kernels write their result. Besides the f32 rows they write the operand of the product that
// comes next, which saves that product a stage for its norm and quantization.
//
// An operand row is a record for each block of 32 columns, already multiplied by the norm's weight:
//   OPERAND_INT8   32 signed bytes a, then the scale d, d * sum(a), and the sum of squares before weighting
//   OPERAND_FLOAT  32 floats, then two unused words and that sum of squares
// The product divides by the root mean square at its very end.

const uint OPERAND_NONE = 0, OPERAND_INT8 = 1, OPERAND_FLOAT = 2;
const uint INT8_RECORD = 48, FLOAT_RECORD = 144;  // bytes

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

// An octet writes one block, thread i of it the quad with quad % 8 == i.
void write_result(Result result, uint row, uint quad, vec4 value, vec4 norm_weight) {
  value = without_padding(value, quad, result.width);
  if (result.rows != 0) store_quad(row_address(result.rows, result.stride, row), quad, value);
  if (NEXT_OPERAND == OPERAND_NONE) return;

  const uint record_bytes = NEXT_OPERAND == OPERAND_INT8 ? INT8_RECORD : FLOAT_RECORD;
  const Address record = row_address(result.operand, (result.width + 31) / 32 * record_bytes, row) +
                         quad / 8 * record_bytes;
  precise vec4 weighted = value * norm_weight;
  precise vec4 summary = vec4(0, 0, octet_sum(add_products(value, value, 0)), 0);
  if (NEXT_OPERAND == OPERAND_INT8) {
    const float largest = max(octet_max(largest_of(abs(weighted))), 1e-30);
    precise vec4 codes = roundEven(weighted * (127 / largest));
    const uvec4 bytes = uvec4(ivec4(codes)) & 0xFFu;
    Out4(record + quad % 8 * 4).value = bytes.x | bytes.y << 8 | bytes.z << 16 | bytes.w << 24;
    // max() and the conversion to bytes would both swallow a NaN.
    const bool finite = is_finite(octet_sum(add_products(weighted, weighted, 0)));
    summary.x = finite ? largest * (1.0 / 127) : uintBitsToFloat(0x7FC00000u);
    summary.y = summary.x * octet_sum(add_products(codes, vec4(1), 0));
  } else {
    store_quad(record, quad % 8, weighted);
  }
  if (quad % 8 == 0) store_quad(record + record_bytes - 16, 0, summary);
}

void write_result(Result result, uint row, uint quad, vec4 value) {
  write_result(result, row, quad, value, next_norm_weight(result, quad));
}
