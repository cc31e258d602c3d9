// Brings matrices to the device. Threads read the checkpoint into pinned memory, and the device packs what
// they read while they go on to the next part.
#pragma once

#include <array>
#include <vector>

#include "backend/cuda/matrices.h"
#include "backend/cuda/stream.h"
#include "base/thread_pool.h"

namespace scoria::cuda {

class Uploader {
 public:
  Uploader(const Device& device, const Matrices& matrices, int threads);

  void add(const ProductWeights& weights, const PackedMatrix& destination);
  void add(const Matrix& table, const Region& destination);
  void finish();

 private:
  struct Side {
    Region pinned;
    Event sent;
  };
  struct Read {
    const Matrix* matrix;
    int64_t first;
    int64_t count;
    RowBuffers to;
  };
  struct Copy {
    const std::byte* from;
    Region to;
  };

  // How many rows of these matrices still fit, in multiples of `unit`; it flushes if none do.
  int64_t make_room(const Matrix& matrix, int matrices, int64_t unit);
  // Returns where the rows will be, from the start of a side.
  int64_t stage(const Matrix& matrix, int64_t first, int64_t count);
  void add_reads(const Matrix& matrix, int64_t first, int64_t count, std::byte* to);
  void flush();

  const Device& device_;
  ThreadPool pool_;
  Memory memory_;
  std::array<Side, 2> sides_;
  Region staged_;  // a side's copy on the device
  Stream stream_;
  int side_ = 0;
  int64_t used_ = 0;
  std::vector<Read> reads_;
  std::vector<Stage> packs_;
  std::vector<Copy> copies_;
};

}  // namespace scoria::cuda
