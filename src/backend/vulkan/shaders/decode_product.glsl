// What the two kernels of the decode family's product share. They give the same bits.
//
// The sum: columns are cut into SEGMENTS runs of blocks, by the matrix's shape alone. A run is added up block by
// block from zero. Each BUNDLE of runs is added in order, and then the bundles. So is the norm's sum of squares.
// The other constants change the schedule and not a bit of the result.

const uint SINGLE = 0, NEXT_TILE = 1, GATED = 2;  // what second tile a thread takes

layout(constant_id = 10) const uint OPERAND = OPERAND_FLOAT;
layout(constant_id = 11) const uint TOKENS = 1;
layout(constant_id = 12) const uint BATCH = 1;  // blocks loaded before the first is used; divides RUN
layout(constant_id = 13) const uint PAIRING = SINGLE;
layout(constant_id = 14) const bool NORMED = false;
layout(constant_id = 15) const uint SEGMENTS = 2;
layout(constant_id = 16) const uint BUNDLE = 1;
layout(constant_id = 17) const bool LONE_ROW = false;  // then the weights need not wait for the row count

// For a stack of experts, a row is a pair of a token and one of its CHOSEN experts, and TOKENS is 1.
layout(constant_id = 21) const uint CHOSEN = 0;
layout(constant_id = 22) const bool OPERAND_BY_PAIR = false;  // or by token

layout(push_constant) uniform Arguments {
  Result result;
  Address row_count;
  Address operand;
  Address weights;  // for experts, this and the next are tables of addresses
  Address gate_weights;
  Address bias;      // or 0
  Address residual;  // or 0
  uint residual_stride;
  uint first_tile;  // of this piece of the matrix
  uint tiles;
  float epsilon;
  Address gate_bias;  // or 0; this and the next two are for experts
  Address routes;
  uint routes_stride;
  Address bundle_totals;  // of decode_totals.glsl
};

// `number`, hidden from the compiler. A loop that ends at it stays a loop.
uint opaque(uint number) { return number + (first_tile >> 31); }

const uint RUN = (BLOCKS + SEGMENTS - 1) / SEGMENTS;
const uint TILES = PAIRING == SINGLE ? 1 : 2;
const uint OUTPUT_TILES = PAIRING == NEXT_TILE ? 2 : 1;
const uint NUMBER_BYTES = OPERAND == OPERAND_INT8 ? 32 : 128;  // of a block of the operand
const uint SUMMARIES = BLOCKS * NUMBER_BYTES;                  // where they begin in its row
const uint OPERAND_STRIDE = SUMMARIES + BLOCKS * SUMMARY_BYTES;
