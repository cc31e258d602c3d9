// The end of a decode product on the matrix units. Its totals are, for each of TOKENS rows of the step, those of two
// tiles and then the norm's sum of squares.

const uint BUNDLES = SEGMENTS / BUNDLE;
const uint SQUARES_QUAD = 16;
const uint TOTALS_QUADS = SQUARES_QUAD + 1;  // of a token
const uint FINISHED_QUADS = TOKENS * OUTPUT_TILES * 8;

// Where the totals of one bundle wait for add_bundles.comp.
Address totals_of(uint bundle) {
  const uint group = gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x;
  return row_address(bundle_totals, TOKENS * TOTALS_QUADS * 16, group * BUNDLES + bundle);
}

vec4 total(uint quad);  // the kernel says where they are

void finish(uint item, uint rows) {
  const uint token = item / 8 / OUTPUT_TILES;
  const uint m = item / 8 % OUTPUT_TILES;
  const uint row = gl_WorkGroupID.x * TOKENS + token;
  const uint tile = gl_WorkGroupID.y * OUTPUT_TILES + m;
  if (row >= rows || tile >= tiles) return;
  const uint quad = (first_tile + tile) * 8 + item % 8;
  const vec4 residual_quad = quad_or(residual != 0 ? row_address(residual, residual_stride, row) : 0, quad, vec4(0), operand);
  const vec4 norm_weight = next_norm_weight(result, quad);
  const uint at = token * TOTALS_QUADS + item % 8;
  const float scale = NORMED ? inverse_rms(total(token * TOTALS_QUADS + SQUARES_QUAD).x, COLUMNS, epsilon) : 1;
  precise vec4 value = total(at + m * 8) * scale + quad_or(bias, quad, vec4(0), operand);
  if (PAIRING == GATED) {
    precise vec4 gate = total(at + 8) * scale;
    value = gated(gate, value);
  }
  value += residual_quad;
  write_result(result, row, quad, value, norm_weight);
}
