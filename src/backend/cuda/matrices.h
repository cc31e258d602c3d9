// Which matrices a graph keeps on the device, and in what form. Nothing here needs a device.
#pragma once

#include <compare>
#include <vector>

#include "backend/cuda/kernels/packing.h"
#include "graph/graph.h"

namespace scoria::cuda {

// What one product multiplies by.
struct ProductWeights {
  MatrixPtr weight;
  MatrixPtr gate;  // may be null
  int experts = 1;

  int width() const { return static_cast<int>(weight->rows / experts); }
  int strip_width() const { return gate ? kStripRows / 2 : kStripRows; }  // the result's columns in a strip

  PackedMatrix shape() const;  // without addresses
  int64_t block_bytes() const;
  int64_t packed_rows() const { return int64_t{experts} * shape().strips * kStripRows; }

  // NOLINTNEXTLINE(modernize-use-nullptr): the linter misreads the generated comparison
  auto operator<=>(const ProductWeights&) const = default;
};

ProductWeights weights_of(const graph::Linear& op);
ProductWeights up_weights_of(const graph::Experts& op);
ProductWeights down_weights_of(const graph::Experts& op);

// An embedding's table that no product shares. It keeps the checkpoint's layout.
struct Table {
  MatrixPtr matrix;
  bool stays_on_host;
};

struct Matrices {
  std::vector<ProductWeights> products;
  std::vector<Table> tables;
};

// Each once, for a fused graph.
Matrices matrices_for(const graph::Graph& graph);

// `rows` rows of `matrix`, whose parts follow one another from `data` on, and their size.
StoredRows stored_rows(const Matrix& matrix, int64_t rows, const std::byte* data);
int64_t stored_bytes(const Matrix& matrix, int64_t rows);

// Of the device's memory.
int64_t device_bytes(const Matrices& matrices);

}  // namespace scoria::cuda
