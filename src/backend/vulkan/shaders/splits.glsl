// What passes between the two kernels of decode attention. For each split and query head there is a partial
// result: the weighted sum of its values, then its largest score and its total weight.

const uint SPLIT = 128;  // keys
const uint PARTIAL_BYTES = HEAD_SIZE * 4 + 16;

Address partial_address(Address partials, uint split, uint head) {
  return row_address(partials, QUERY_HEADS * PARTIAL_BYTES, split) + head * PARTIAL_BYTES;
}
