#include "backend/cuda/weights.h"

#include <algorithm>

#include "backend/cuda/uploader.h"
#include "base/integers.h"

namespace scoria::cuda {
namespace {

constexpr int64_t kConstantBlockBytes = int64_t{2} << 20;

// Takes `bytes` off the front of `region`.
Region take(Region& region, int64_t bytes) {
  bytes = round_up(bytes, kAlignment);
  const Region taken = region.part(0, bytes);
  region = region.part(bytes, region.bytes - bytes);
  return taken;
}

}  // namespace

Weights::Weights(const Device& device, Stream& stream, const graph::Graph& graph, const Weights* parent,
                 int threads)
    : stream_(stream), parent_(parent), memory_(device) {
  Matrices own = matrices_for(graph);
  std::erase_if(own.products,
                [&](const ProductWeights& product) { return packed(product).blocks != nullptr; });
  std::erase_if(own.tables, [&](const Table& table) {
    return stored(table.matrix).values != nullptr || packed({table.matrix}).blocks != nullptr;
  });
  Region unused = memory_.allocate(Place::device, cuda::device_bytes(own));
  Uploader uploader(device, own, threads);
  for (const ProductWeights& product : own.products) {
    PackedMatrix& matrix = packed_[product] = product.shape();
    matrix.blocks = take(unused, product.block_bytes()).data;
    matrix.row_scales = take(unused, 4 * product.packed_rows()).as<float>();
    uploader.add(product, matrix);
  }
  for (const auto& [table, stays_on_host] : own.tables) {
    const int64_t bytes = stored_bytes(*table, table->rows);
    const Region region = stays_on_host ? memory_.allocate(Place::host, bytes) : take(unused, bytes);
    stored_[table] = stored_rows(*table, table->rows, region.data);
    uploader.add(*table, region);
  }
  uploader.finish();
}

PackedMatrix Weights::packed(const ProductWeights& weights) const {
  if (const auto found = packed_.find(weights); found != packed_.end()) return found->second;
  return parent_ != nullptr ? parent_->packed(weights) : PackedMatrix{};
}

StoredRows Weights::stored(const MatrixPtr& table) const {
  if (const auto found = stored_.find(table); found != stored_.end()) return found->second;
  return parent_ != nullptr ? parent_->stored(table) : StoredRows{};
}

const float* Weights::biases(const ProductWeights& weights, const VectorPtr& bias,
                             const VectorPtr& gate_bias) {
  if (!bias && !gate_bias) return nullptr;
  const std::byte*& place = biases_[{weights, bias, gate_bias}];
  if (place == nullptr) {
    const int width = weights.width();
    const int unit = weights.strip_width();
    const int strips = weights.shape().strips;
    std::vector<float> packed_biases(weights.packed_rows());
    for (int64_t row = 0; row < weights.weight->rows; ++row) {
      const int64_t first = (row / width * strips + row % width / unit) * kStripRows + row % width % unit;
      if (gate_bias) packed_biases[first] = (*gate_bias)[row];
      if (bias) packed_biases[first + kStripRows - unit] = (*bias)[row];
    }
    place = upload(std::as_bytes(std::span(packed_biases)));
  }
  return reinterpret_cast<const float*>(place);
}

// Kernels read whole quads, so a constant is followed by zeros.
const std::byte* Weights::upload(std::span<const std::byte> bytes) {
  const int64_t size = round_up<int64_t>(std::ssize(bytes), kAlignment);
  if (spare_.bytes < size) {
    spare_ = memory_.allocate(Place::device, std::max(size, kConstantBlockBytes));
    stream_.fill(spare_, 0);
  }
  const Region place = take(spare_, size);
  stream_.upload(bytes.data(), place.part(0, std::ssize(bytes)));
  return place.data;
}

int64_t Weights::estimate(const graph::Graph& graph) {
  // Norms and plain biases come to less than two floats for each column that an operation reads.
  int64_t constants = kConstantBlockBytes;
  for (const graph::Operation& operation : graph.operations) {
    if (const auto* experts = std::get_if<graph::Experts>(&operation);
        experts != nullptr && experts->down.bias) {
      constants += 4 * (up_weights_of(*experts).packed_rows() + down_weights_of(*experts).packed_rows());
    }
    if (const auto* convolution = std::get_if<graph::Convolution>(&operation))
      constants += 4 * std::ssize(*convolution->weights);
    if (const std::vector<graph::Value> inputs = inputs_of(operation); !inputs.empty())
      constants += 8 * graph[inputs[0]].width;
  }
  return cuda::device_bytes(matrices_for(graph)) + constants;
}

}  // namespace scoria::cuda
