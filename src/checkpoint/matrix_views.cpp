#include "checkpoint/matrix_views.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <mutex>
#include <utility>

#include "base/error.h"
#include "base/floats.h"
#include "base/integers.h"

namespace scoria {
namespace {

constexpr int64_t kRowsPerRead = 64;

class SelectedRows final : public Matrix {
 public:
  SelectedRows(MatrixPtr source, int64_t first, int64_t run, int64_t period)
      : Matrix(source->name, source->rows / period * run, source->columns, source->format),
        source_(std::move(source)),
        first_(first),
        run_(run),
        period_(period) {}

  void read(int64_t first, int64_t count, RowBuffers out) const override {
    if (period_ < kRowsPerRead) return read_and_pick(first, count, out);
    for (int64_t done = 0; done < count;) {
      const int64_t length = std::min(count - done, run_ - (first + done) % run_);
      source_->read(source_row(first + done), length, at_row(*this, out, done));
      done += length;
    }
  }

 private:
  int64_t source_row(int64_t row) const { return row / run_ * period_ + first_ + row % run_; }

  // A read for each short run would cost more than the unwanted rows between them do.
  void read_and_pick(int64_t first, int64_t count, const RowBuffers& out) const {
    MatrixRows window;
    for (int64_t begin = first; begin < first + count; begin += kRowsPerRead) {
      const int64_t end = std::min(begin + kRowsPerRead, first + count);
      window.read(*source_, source_row(begin), source_row(end - 1) - source_row(begin) + 1);
      for (int64_t row = begin; row < end; ++row) {
        const int64_t from = source_row(row) - source_row(begin);
        const RowBuffers to = at_row(*this, out, row - first);
        std::copy_n(window.values(from), format.value_bytes(columns), to.values);
        std::copy_n(window.scales(from), format.scale_bytes(columns), to.scales);
        std::copy_n(window.biases(from), format.bias_bytes(columns), to.biases);
      }
    }
  }

  MatrixPtr source_;
  int64_t first_;
  int64_t run_;
  int64_t period_;
};

class SelectedColumns final : public Matrix {
 public:
  SelectedColumns(MatrixPtr source, int64_t first, int64_t count)
      : Matrix(source->name, source->rows, count, source->format),
        source_(std::move(source)),
        first_(first) {}

  void read(int64_t first, int64_t count, RowBuffers out) const override {
    MatrixRows window;
    window.read(*source_, first, count);
    for (int64_t row = 0; row < count; ++row) {
      const RowBuffers to = at_row(*this, out, row);
      std::copy_n(window.values(row) + format.value_bytes(first_), format.value_bytes(columns), to.values);
      std::copy_n(window.scales(row) + format.scale_bytes(first_), format.scale_bytes(columns), to.scales);
      std::copy_n(window.biases(row) + format.bias_bytes(first_), format.bias_bytes(columns), to.biases);
    }
  }

 private:
  MatrixPtr source_;
  int64_t first_;
};

class TransposedAsBf16 final : public Matrix {
 public:
  explicit TransposedAsBf16(MatrixPtr source)
      : Matrix(source->name + " transposed", source->columns, source->rows,
               WeightFormat::plain(FloatType::bf16)),
        source_(std::move(source)) {}

  // Every row draws on the whole source. The threads that read first share out its blocks.
  void read(int64_t first, int64_t count, RowBuffers out) const override {
    const std::shared_ptr<Whole> whole = hold_for(count);
    const auto require = [&](int64_t block) {
      std::call_once(whole->is_filled[block], [&] { fill(block, whole->values.get()); });
    };
    for (int64_t block = whole->next_block++; block < blocks(); block = whole->next_block++) require(block);
    for (int64_t block = 0; block < blocks(); ++block) require(block);
    std::memcpy(out.values, whole->values.get() + first * columns, count * format.value_bytes(columns));
  }

 private:
  struct Whole {
    Whole(int64_t size, int64_t blocks)
        : values(std::make_unique_for_overwrite<uint16_t[]>(size)), is_filled(blocks) {}

    std::unique_ptr<uint16_t[]> values;
    std::vector<std::once_flag> is_filled;
    std::atomic<int64_t> next_block = 0;
    int64_t rows_read = 0;
  };

  int64_t blocks() const { return ceil_div(columns, kRowsPerRead); }

  std::shared_ptr<Whole> hold_for(int64_t count) const {
    const std::scoped_lock lock(mutex_);
    if (!whole_) whole_ = std::make_shared<Whole>(rows * columns, blocks());
    whole_->rows_read += count;
    return whole_->rows_read < rows ? whole_ : std::exchange(whole_, nullptr);
  }

  void fill(int64_t block, uint16_t* values) const {
    const int64_t first = block * kRowsPerRead;
    const int64_t count = std::min(kRowsPerRead, columns - first);
    MatrixRows stored;
    stored.read(*source_, first, count);
    std::vector<float> floats(count * rows);
    for (int64_t i = 0; i < count; ++i) stored.dequantize(i, std::span(floats).subspan(i * rows, rows));
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t i = 0; i < count; ++i)
        values[row * columns + first + i] = float_to_bf16(floats[i * rows + row]);
    }
  }

  MatrixPtr source_;
  mutable std::mutex mutex_;
  mutable std::shared_ptr<Whole> whole_;
};

class TransposedStack final : public Matrix {
 public:
  TransposedStack(MatrixPtr source, int64_t count)
      : Matrix(source->name, count * source->columns, source->rows / count, source->format),
        source_(std::move(source)),
        slots_(count) {}

  void read(int64_t first, int64_t count, RowBuffers out) const override {
    const int64_t member_rows = source_->columns;
    for (int64_t done = 0; done < count;) {
      const int64_t row = (first + done) % member_rows;
      const int64_t length = std::min({count - done, member_rows - row, kRowsPerRead});
      const MatrixRows& stored = member((first + done) / member_rows);
      std::byte* const values = at_row(*this, out, done).values;
      format.float_type == FloatType::f32 ? gather<4>(stored, row, length, values)
                                          : gather<2>(stored, row, length, values);
      done += length;
    }
  }

 private:
  struct Slot {
    std::mutex mutex;
    std::weak_ptr<const MatrixRows> rows;
  };

  // Every row draws on the whole of one stored member. So each thread keeps the last member that it used,
  // and threads share it.
  const MatrixRows& member(int64_t index) const {
    thread_local std::shared_ptr<const MatrixRows> kept;
    Slot& slot = slots_[index];
    const std::scoped_lock lock(slot.mutex);
    kept = slot.rows.lock();
    if (!kept) {
      auto fresh = std::make_shared<MatrixRows>();
      fresh->read(*source_, index * columns, columns);
      slot.rows = kept = std::move(fresh);
    }
    return *kept;
  }

  template <int Bytes>
  void gather(const MatrixRows& stored, int64_t first, int64_t count, std::byte* out) const {
    for (int64_t column = 0; column < columns; ++column) {
      const std::byte* const from = stored.values(column) + first * Bytes;
      for (int64_t row = 0; row < count; ++row) {
        std::memcpy(out + (row * columns + column) * Bytes, from + row * Bytes, Bytes);
      }
    }
  }

  MatrixPtr source_;
  mutable std::vector<Slot> slots_;
};

class DequantizedMatrix final : public Matrix {
 public:
  explicit DequantizedMatrix(MatrixPtr source)
      : Matrix(source->name, source->rows, source->columns, WeightFormat::plain(FloatType::f32)),
        source_(std::move(source)) {}

  void read(int64_t first, int64_t count, RowBuffers out) const override {
    MatrixRows stored;
    stored.read(*source_, first, count);
    std::vector<float> values(columns);
    for (int64_t row = 0; row < count; ++row) {
      stored.dequantize(row, values);
      std::memcpy(at_row(*this, out, row).values, values.data(), format.value_bytes(columns));
    }
  }

 private:
  MatrixPtr source_;
};

class ZeroMatrix final : public Matrix {
 public:
  using Matrix::Matrix;

  // In every format, bytes of zero mean weights of zero.
  void read(int64_t /*first*/, int64_t count, RowBuffers out) const override {
    const RowBuffers end = at_row(*this, out, count);
    std::fill(out.values, end.values, std::byte{0});
    std::fill(out.scales, end.scales, std::byte{0});
    std::fill(out.biases, end.biases, std::byte{0});
  }
};

}  // namespace

MatrixPtr select_rows(MatrixPtr source, int64_t first, int64_t run, int64_t period) {
  invariant(first >= 0 && run > 0 && first + run <= period && source->rows % period == 0,
            "the run lies inside whole periods");
  return std::make_shared<SelectedRows>(std::move(source), first, run, period);
}

MatrixPtr select_columns(MatrixPtr source, int64_t first, int64_t count) {
  invariant(first >= 0 && count > 0 && first + count <= source->columns, "the columns exist");
  const int group = std::max(source->format.group_size, 1);
  if (first % group != 0 || count % group != 0) source = as_floats(std::move(source));
  return std::make_shared<SelectedColumns>(std::move(source), first, count);
}

MatrixPtr transposed_as_bf16(MatrixPtr source) {
  return std::make_shared<TransposedAsBf16>(std::move(source));
}

MatrixPtr transpose_each(MatrixPtr source, int64_t count) {
  invariant(source->format.encoding == Encoding::plain && source->rows % count == 0,
            "whole float matrices are transposed");
  return std::make_shared<TransposedStack>(std::move(source), count);
}

MatrixPtr as_floats(MatrixPtr source) {
  if (source->format.encoding == Encoding::plain) return source;
  return std::make_shared<DequantizedMatrix>(std::move(source));
}

MatrixPtr zero_rows(const Matrix& sibling, int64_t rows) {
  return std::make_shared<ZeroMatrix>("padding", rows, sibling.columns, sibling.format);
}

}  // namespace scoria
