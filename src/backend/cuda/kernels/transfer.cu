// Brings passes and weights to the device, and measures how fast it reads.
#include "backend/cuda/kernels/stored_rows.cuh"

namespace scoria::cuda {
namespace {

template <typename Record>
DEVICE void fetch(Record* to, const Record* from, int count) {
  const int words = count * static_cast<int>(sizeof(Record) / 8);
  for (int i = global_index(); i < words; i += static_cast<int>(gridDim.x) * kThreads) {
    store(reinterpret_cast<std::byte*>(to) + 8 * i,
          load<uint64_t>(reinterpret_cast<const std::byte*>(from) + 8 * i));
  }
}

// A row of blocks takes each kind of record, so that the pass crosses the bus in one round trip.
DEVICE void fetch_records(const FetchArguments& a) {
  await_inputs();
  const Pass& to = a.destination;
  const Pass& from = a.source;
  switch (blockIdx.y) {
    case 0: fetch(to.runs, from.runs, a.counts.runs); break;
    case 1: fetch(to.rows, from.rows, a.counts.rows); break;
    case 2: fetch(to.outputs, from.outputs, a.counts.outputs); break;
    case 3: fetch(to.tiles, from.tiles, a.counts.tiles); break;
    case 4: fetch(to.pages, from.pages, a.counts.pages); break;
    case 5: fetch(to.edits, from.edits, a.counts.edits); break;
    case 6: fetch(to.splits[0], from.splits[0], a.counts.splits[0]); break;
    default:
      fetch(to.splits[1], from.splits[1], a.counts.splits[1]);
      if (global_index() == 0) *to.counts = a.counts;
  }
}

// One of a strip's rows, as the checkpoint has it. Beyond the matrix all is zero.
struct SourceRow {
  const StoredRows& stored;
  int index;
  int columns;

  DEVICE SourceRow(const PackArguments& a, int row)
      : stored(a.gate.values != nullptr && row < 8 ? a.gate : a.source),
        index(a.gate.values != nullptr ? blockIdx.x * 8 + row % 8 : blockIdx.x * kStripRows + row),
        columns(index < a.rows ? stored.columns : 0) {}

  DEVICE StoredGroup group(int column) const {
    return column < columns ? stored_group(stored, index, column) : StoredGroup{};
  }

  DEVICE uint32_t code(int column, float up) const {
    if (column >= columns) return 0;
    if (stored.codes == Codes::halves) return narrow_to_half(stored_weight(stored, index, column) * up);
    const bool flips_sign = stored.codes == Codes::floats && group(column).scale < 0;
    return stored_code(stored, index, column) ^ (flips_sign ? 1U << (stored.bits - 1) : 0);
  }
};

// Scales the largest f16 that the row will hold. A weight that is not finite stays so, or spoils the scale.
DEVICE HalfScale row_scale(const SourceRow& row) {
  const StoredRows& stored = row.stored;
  const bool has_nan_code = stored.codes == Codes::floats && stored.bits == 8;
  const int step = stored.codes == Codes::halves || has_nan_code ? 1 : stored.group_size;
  float largest = 0;
  float spoiler = 0;
  for (int column = lane_index() * step; column < row.columns; column += kWarp * step) {
    if (stored.codes == Codes::halves) {
      largest = fmaxf(largest, fabsf(stored_weight(stored, row.index, column)));
      continue;
    }
    const StoredGroup group = row.group(column);
    largest = fmaxf(largest, fmaxf(fabsf(group.scale), fabsf(group.bias) * 0x1p-24F));
    if (has_nan_code) spoiler += 0 * e4m3_value(stored_code(stored, row.index, column));
  }
  HalfScale scale = half_scale_for(reduce_lanes(largest, Largest()));
  scale.down += reduce_lanes(spoiler, Sum());
  if (stored.codes == Codes::integers) scale.down *= 0x1p24F;
  if (stored.codes == Codes::floats) scale.down *= stored.bits == 4 ? 0x1p14F : 0x1p8F;
  return scale;
}

struct RowScalesUp {
  float of[kStripRows];
};

DEVICE void pack_plane(const PackArguments& a, std::byte* plane, int bits, int lowest_bit, int first_column) {
  const int lane = lane_index();
  const int piece_words = min(bits, 4);
  for (int word = 0; word < bits; ++word) {
    uint32_t packed = 0;
    for (int place = 0; place < 32; place += bits) {
      const int pair = (16 * word + place % 16) / bits;
      const int row = lane / 4 + pair % 2 * 8;
      const int column = first_column + pair / 2 * 2 + place / 16;
      const uint32_t code = SourceRow(a, row).code(column, shared<RowScalesUp>().of[row]);
      packed |= (code >> lowest_bit & ((1U << bits) - 1)) << place;
    }
    store(plane + 4 * ((word / piece_words * kWarp + lane) * piece_words + word % piece_words), packed);
  }
}

DEVICE void pack_scales(const PackArguments& a, std::byte* scales, int first_column) {
  const Packing& packing = a.destination.packing;
  const int g = lane_index() / 4;
  const int group = lane_index() % 4;
  if (group >= packing.groups) return;
  const int column = first_column + group * kBlockColumns / packing.groups;
  const StoredGroup upper = SourceRow(a, g).group(column);
  const StoredGroup lower = SourceRow(a, g + 8).group(column);
  const float upper_up = shared<RowScalesUp>().of[g];
  const float lower_up = shared<RowScalesUp>().of[g + 8];
  const uint32_t pair = pack_halves(upper.scale * upper_up, lower.scale * lower_up);
  std::byte* to = scales + (group * 8 + g) * (packing.group_bytes() / 8);
  if (packing.codes == Codes::integers) {
    store(to,
          Words<2>{pair, pack_halves(upper.bias * 0x1p-24F * upper_up, lower.bias * 0x1p-24F * lower_up)});
  } else {
    store(to, static_cast<uint16_t>((pair >> 7 & 0xFF) | (pair >> 15 & 0xFF00)));
  }
}

DEVICE void pack_strip(const PackArguments& a) {
  await_inputs();
  const PackedMatrix& matrix = a.destination;
  const Packing& packing = matrix.packing;
  for (int row = warp_index(); row < kStripRows; row += kThreads / kWarp) {
    const HalfScale scale = row_scale(SourceRow(a, row));
    if (lane_index() != 0) continue;
    shared<RowScalesUp>().of[row] = scale.up;
    matrix.row_scales[blockIdx.x * kStripRows + row] = scale.down;
  }
  sync_block();
  for (int index = warp_index(); index < matrix.column_blocks; index += kThreads / kWarp) {
    std::byte* block =
        matrix.blocks + (int64_t{blockIdx.x} * matrix.column_blocks + index) * packing.block_bytes();
    const int own_column = index * kBlockColumns + lane_index() % 4 * kLaneColumns;
    const int low_bits = packing.low_bits();
    pack_plane(a, block, low_bits, 0, own_column);
    pack_plane(a, block + low_bits * 4 * kWarp, packing.bits - low_bits, low_bits, own_column);
    pack_scales(a, block + packing.code_bytes(), index * kBlockColumns);
  }
}

DEVICE void read_all(const ReadMemoryArguments& a) {
  await_inputs();
  uint32_t seen = 0;
  UNROLLED_4 for (int64_t at = 16 * int64_t{global_index()}; at < a.bytes;
                  at += 16 * int64_t{gridDim.x} * kThreads) {
    const auto words = load<Words<4>>(a.memory + at);
    seen |= words[0] | words[1] | words[2] | words[3];
  }
  if (seen != 0) *a.sink = seen;
}

}  // namespace

SCORIA_KERNEL(fetch_pass, FetchArguments, kThreads, 1, fetch_records)
SCORIA_KERNEL(pack, PackArguments, kThreads, 4, pack_strip)
SCORIA_KERNEL(read_memory, ReadMemoryArguments, kThreads, 8, read_all)

}  // namespace scoria::cuda
