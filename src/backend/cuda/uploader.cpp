#include "backend/cuda/uploader.h"

#include <algorithm>
#include <utility>

#include "base/integers.h"
#include "checkpoint/matrix_views.h"

namespace scoria::cuda {
namespace {

constexpr int64_t kSideBytes = int64_t{64} << 20;
constexpr int64_t kReadBytes = int64_t{512} << 10;  // a thread's share at a time
constexpr int64_t kMostPadding = 3 * kAlignment;    // of some rows' three parts

// No more than the matrices need, and enough for a strip of each.
int64_t side_bytes(const Matrices& matrices) {
  int64_t total = 0;
  int64_t least = 0;
  const auto add = [&](const MatrixPtr& matrix) {
    if (!matrix) return;
    total += matrix->stored_bytes() + kMostPadding;
    least = std::max(least, stored_bytes(*matrix, kStripRows) + 2 * kMostPadding);
  };
  for (const ProductWeights& product : matrices.products) {
    add(product.weight);
    add(product.gate);
  }
  for (const Table& table : matrices.tables) add(table.matrix);
  return std::max(std::min(total, kSideBytes), least);
}

RowBuffers buffers_at(const Matrix& matrix, int64_t rows, std::byte* data) {
  const StoredRows parts = stored_rows(matrix, rows, data);
  return {data, data + (parts.scales - data), data + (parts.biases - data)};
}

}  // namespace

Uploader::Uploader(const Device& device, const Matrices& matrices, int threads)
    : device_(device),
      pool_(threads),
      memory_(device),
      sides_{{{.sent = Event(device)}, {.sent = Event(device)}}},
      stream_(device) {
  const int64_t bytes = side_bytes(matrices);
  staged_ = memory_.allocate(Place::device, bytes);
  for (Side& side : sides_) side.pinned = memory_.allocate(Place::host, bytes);
}

int64_t Uploader::make_room(const Matrix& matrix, int matrices, int64_t unit) {
  const auto fitting = [&] {
    const int64_t room = (sides_[side_].pinned.bytes - used_) / matrices - kMostPadding;
    return room / matrix.format.row_bytes(matrix.columns) / unit * unit;
  };
  if (fitting() <= 0) flush();
  return fitting();
}

void Uploader::add_reads(const Matrix& matrix, int64_t first, int64_t count, std::byte* to) {
  const RowBuffers buffers = buffers_at(matrix, count, to);
  const int64_t step = std::max<int64_t>(kReadBytes / matrix.format.row_bytes(matrix.columns), 1);
  for (int64_t row = 0; row < count; row += step) {
    reads_.push_back({&matrix, first + row, std::min(step, count - row), at_row(matrix, buffers, row)});
  }
}

int64_t Uploader::stage(const Matrix& matrix, int64_t first, int64_t count) {
  add_reads(matrix, first, count, sides_[side_].pinned.data + used_);
  return std::exchange(used_, used_ + stored_bytes(matrix, count));
}

void Uploader::add(const ProductWeights& weights, const PackedMatrix& destination) {
  const int unit = weights.strip_width();
  // Experts that fill their strips need no padding between them.
  const int64_t range = weights.width() % unit == 0 ? weights.weight->rows : weights.width();
  PackedMatrix rest = destination;
  for (int64_t first = 0; first < weights.weight->rows;) {
    const int64_t count =
        std::min(make_room(*weights.weight, weights.gate ? 2 : 1, unit), range - first % range);
    const auto staged = [&](const MatrixPtr& matrix) {
      return matrix ? stored_rows(*matrix, count, staged_.data + stage(*matrix, first, count)) : StoredRows{};
    };
    const auto strips = static_cast<int>(ceil_div(count, unit));
    packs_.push_back(make_stage(
        device_, {.module = Module::transfer, .name = "pack", .blocks = strips},
        PackArguments{staged(weights.weight), staged(weights.gate), static_cast<int>(count), rest}));
    rest.blocks += int64_t{strips} * rest.column_blocks * rest.packing.block_bytes();
    rest.row_scales += strips * kStripRows;
    first += count;
  }
}

void Uploader::add(const Matrix& table, const Region& destination) {
  if (destination.place == Place::host) {
    add_reads(table, 0, table.rows, destination.data);
    return;
  }
  const WeightFormat& format = table.format;
  for (int64_t first = 0; first < table.rows;) {
    const int64_t count = std::min(make_room(table, 1, 1), table.rows - first);
    const RowBuffers from = buffers_at(table, count, sides_[side_].pinned.data + stage(table, first, count));
    const RowBuffers to = at_row(table, buffers_at(table, table.rows, destination.data), first);
    copies_.push_back({from.values, {to.values, count * format.value_bytes(table.columns)}});
    copies_.push_back({from.scales, {to.scales, count * format.scale_bytes(table.columns)}});
    copies_.push_back({from.biases, {to.biases, count * format.bias_bytes(table.columns)}});
    first += count;
  }
}

void Uploader::flush() {
  const Side& side = sides_[side_];
  side.sent.wait();
  pool_.for_each(std::ssize(reads_), [&](int64_t index, int /*thread*/) {
    const Read& read = reads_[index];
    read.matrix->read(read.first, read.count, read.to);
  });
  if (!packs_.empty()) stream_.upload(side.pinned.data, staged_.part(0, used_));
  for (const Copy& copy : copies_) stream_.upload(copy.from, copy.to);
  stream_.mark(side.sent);
  for (const Stage& pack : packs_) stream_.launch(pack);
  reads_.clear();
  packs_.clear();
  copies_.clear();
  side_ = 1 - side_;
  used_ = 0;
}

void Uploader::finish() {
  flush();
  stream_.finish();
}

}  // namespace scoria::cuda
