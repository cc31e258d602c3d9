#include "backend/cuda/matrices.h"

#include <algorithm>

#include "backend/cuda/memory.h"
#include "base/integers.h"

namespace scoria::cuda {
namespace {

Codes codes_of(const WeightFormat& format) {
  if (format.encoding == Encoding::plain) return Codes::halves;
  return format.encoding == Encoding::affine ? Codes::integers : Codes::floats;
}

StoredRows::Number number_of(const WeightFormat& format) {
  using enum StoredRows::Number;
  if (codes_of(format) == Codes::floats) return format.encoding == Encoding::nvfp4 ? e4m3 : e8m0;
  return format.float_type == FloatType::f32 ? f32 : format.float_type == FloatType::f16 ? f16 : bf16;
}

int64_t aligned(int64_t bytes) {
  return round_up(bytes, kAlignment);
}

}  // namespace

PackedMatrix ProductWeights::shape() const {
  const WeightFormat& format = weight->format;
  const bool is_plain = format.encoding == Encoding::plain;
  return {.strips = ceil_div(width(), strip_width()),
          .column_blocks = static_cast<int>(ceil_div(weight->columns, kBlockColumns)),
          .packing = {.codes = codes_of(format),
                      .bits = is_plain ? 16 : format.bits,
                      .groups = is_plain ? 0 : ceil_div(kBlockColumns, format.group_size)}};
}

int64_t ProductWeights::block_bytes() const {
  const PackedMatrix packed = shape();
  return aligned(int64_t{experts} * packed.strips * packed.column_blocks * packed.packing.block_bytes());
}

ProductWeights weights_of(const graph::Linear& op) {
  return {.weight = op.weight, .gate = op.gate ? op.gate->weight : nullptr};
}

ProductWeights up_weights_of(const graph::Experts& op) {
  return {.weight = op.up.weight, .gate = op.gate.weight, .experts = op.count};
}

ProductWeights down_weights_of(const graph::Experts& op) {
  return {.weight = op.down.weight, .experts = op.count};
}

Matrices matrices_for(const graph::Graph& graph) {
  Matrices matrices;
  const auto add = [&](const ProductWeights& weights) {
    if (std::ranges::count(matrices.products, weights) == 0) matrices.products.push_back(weights);
  };
  for (const graph::Operation& operation : graph.operations) {
    if (const auto* linear = std::get_if<graph::Linear>(&operation)) {
      add(weights_of(*linear));
    } else if (const auto* experts = std::get_if<graph::Experts>(&operation)) {
      add(up_weights_of(*experts));
      add(down_weights_of(*experts));
    }
  }
  for (const graph::Operation& operation : graph.operations) {
    const auto* embed = std::get_if<graph::Embed>(&operation);
    if (embed != nullptr && std::ranges::count(matrices.products, ProductWeights{embed->table}) == 0 &&
        std::ranges::count(matrices.tables, embed->table, &Table::matrix) == 0) {
      matrices.tables.push_back({embed->table, embed->keep_on_host});
    }
  }
  return matrices;
}

StoredRows stored_rows(const Matrix& matrix, int64_t rows, const std::byte* data) {
  const WeightFormat& format = matrix.format;
  const std::byte* scales = data + aligned(rows * format.value_bytes(matrix.columns));
  return {.values = data,
          .scales = scales,
          .biases = scales + aligned(rows * format.scale_bytes(matrix.columns)),
          .columns = static_cast<int>(matrix.columns),
          .bits = format.bits,
          .group_size = format.group_size,
          .codes = codes_of(format),
          .number = number_of(format)};
}

int64_t stored_bytes(const Matrix& matrix, int64_t rows) {
  const WeightFormat& format = matrix.format;
  return aligned(rows * format.value_bytes(matrix.columns)) +
         aligned(rows * format.scale_bytes(matrix.columns)) +
         aligned(rows * format.bias_bytes(matrix.columns));
}

int64_t device_bytes(const Matrices& matrices) {
  int64_t bytes = 0;
  for (const ProductWeights& product : matrices.products)
    bytes += product.block_bytes() + aligned(4 * product.packed_rows());
  for (const Table& table : matrices.tables)
    bytes += table.stays_on_host ? 0 : stored_bytes(*table.matrix, table.matrix->rows);
  return bytes;
}

}  // namespace scoria::cuda
