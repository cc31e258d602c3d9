// The one layout of weights that decoding, prefill and embedding all read. Repacking loses nothing.
//
// A matrix is a list of tiles of 32 rows. A tile holds its blocks of 32 columns, then its scales. Within a
// block the rows are interleaved, so that 32 threads with a row each load contiguous bytes:
//   8 bits and more   [16-byte part][row]; affine 8-bit codes are stored less 128, as signed bytes
//   fewer             the parts of backend/code_planes.h, each [row][its words]
// Scales are [group][row]{scale, bias} for affine, and [four groups][row]{four bytes} for the float codes.
// Missing rows and columns are zero.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "checkpoint/matrix.h"

namespace scoria::vulkan {

inline constexpr int kTileRows = 32;
inline constexpr int kBlockColumns = 32;

int64_t tile_bytes(const Matrix& matrix);
int64_t tile_count(const Matrix& matrix);

// Keeps its buffers from tile to tile. One for each thread.
class TilePacker {
 public:
  void pack(const Matrix& matrix, int64_t tile, std::byte* out);

 private:
  MatrixRows rows_;
  std::vector<uint32_t> planes_;
};

}  // namespace scoria::vulkan
