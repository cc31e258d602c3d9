// What the two kernels that attend by tiles share. A tile is some consecutive rows of one sequence.

layout(buffer_reference, buffer_reference_align = 16, std430) restrict readonly buffer Tile {
  uint first_row;
  uint rows;
  uint start;           // position of the first row
  uint first_pages[2];  // where the sequence's page 0 is, or would be, in the table of each kind
  uint horizons[2];     // every row sees the keys before this position too
  uint anchor;          // the window of a later row begins where that of this position does
};

layout(push_constant) uniform Arguments {
  Address tiles;  // after 16 bytes that begin with their number
  Address page_table;
  Address half_queries;
  Address result;
  Address sinks;  // or 0
  uint result_stride;
  uint layer_offset;
};

const float NO_REFERENCE = -1e20;  // far above LOWEST, so that a masked key has no weight even before any other

uint tile_count() { return In4(tiles - 16).value; }
Tile own_tile() { return Tile(tiles + (tile_count() - 1 - gl_WorkGroupID.y) * 32); }  // the longest first

uint horizon;
uint anchor;

void take_sight(Tile tile) {
  horizon = tile.horizons[KV_KIND];
  anchor = tile.anchor;
}

// The keys that any of so many rows from `position` sees: the first, and one past the last.
uvec2 keys_seen(uint position, uint rows) {
  return uvec2(oldest_key(min(position, anchor)), max(position + rows, horizon));
}

Address tile_keys(uint first_page, uint page, uint head) {
  return keys_in(InAddress(page_table + (first_page + page) * 8).value, layer_offset, head / (QUERY_HEADS / KV_HEADS));
}
