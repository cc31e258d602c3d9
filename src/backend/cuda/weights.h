// A program's matrices and small constants, on the device.
#pragma once

#include <map>

#include "backend/cuda/matrices.h"
#include "backend/cuda/stream.h"

namespace scoria::cuda {

class Weights {
 public:
  // Uploads the fused graph's matrices, but for those that `parent` has. That may be null.
  Weights(const Device& device, Stream& stream, const graph::Graph& graph, const Weights* parent,
          int threads);

  // Their addresses are null if the matrix is held in the other form.
  PackedMatrix packed(const ProductWeights& weights) const;
  StoredRows stored(const MatrixPtr& table) const;

  // These upload a constant when they are first asked for it. Null gives null.
  template <typename T>
  const T* constant(const std::shared_ptr<const std::vector<T>>& vector) {
    if (!vector) return nullptr;
    const std::byte*& place = constants_[vector.get()];
    if (place == nullptr) place = upload(std::as_bytes(std::span(*vector)));
    return reinterpret_cast<const T*>(place);
  }
  // In the order of the packed rows.
  const float* biases(const ProductWeights& weights, const VectorPtr& bias, const VectorPtr& gate_bias);

  int64_t device_bytes() const { return memory_.device_bytes(); }

  // At most, for a fused graph without a parent.
  static int64_t estimate(const graph::Graph& graph);

 private:
  const std::byte* upload(std::span<const std::byte> bytes);

  Stream& stream_;
  const Weights* parent_;
  Memory memory_;
  std::map<ProductWeights, PackedMatrix> packed_;
  std::map<MatrixPtr, StoredRows> stored_;
  std::map<const void*, const std::byte*> constants_;
  std::map<std::tuple<ProductWeights, VectorPtr, VectorPtr>, const std::byte*> biases_;
  Region spare_;  // for further constants
};

}  // namespace scoria::cuda
