#include "checkpoint/matrix_views.h"

#include <algorithm>
#include <cstring>
#include <mutex>

#include "base/error.h"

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
