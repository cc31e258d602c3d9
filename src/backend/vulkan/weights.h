// A graph's constants on the device.
#pragma once

#include <map>
#include <vector>

#include "backend/vulkan/commands.h"
#include "base/thread_pool.h"
#include "graph/graph.h"

namespace scoria::vulkan {

// Consecutive tiles of a matrix. A matrix beyond the limits of one allocation or one dispatch has several.
// A piece of a stack of experts holds whole experts.
struct Piece {
  uint32_t first_tile;
  uint32_t tiles;
  Region region;
};

// What a small constant is made from.
struct ConstantKey {
  const void* source;
  const void* axes = nullptr;  // of a rotation

  auto operator<=>(const ConstantKey&) const = default;
};

class Weights {
 public:
  // Allocates only, so that addresses are known before any weight is read. Tables that are kept on the host
  // come from `host_memory`. Matrices that `parent` holds are borrowed; it may be null.
  Weights(const graph::Graph& graph, const Weights* parent, const Abilities& abilities, Memory& memory,
          Memory& host_memory);

  // Reads, repacks and uploads, with the threads filling one staging buffer while the other is copied.
  void upload(Device& device, ThreadPool& pool) const;

  const std::vector<Piece>& pieces(const MatrixPtr& matrix) const { return pieces_.at(matrix.get()); }
  // Zero-padded to whole blocks; 0 for null.
  Address address(const VectorPtr& vector) const;
  // Turns a position for each pair, as 64-bit fractions. The lowest two bits are the pair's axis, if there
  // are axes.
  Address address(const graph::Rotation& rotation) const;

  // The taps, as [tap][padded width].
  Address address(const graph::Convolution& convolution) const { return address(convolution.weights); }
  // A table of each expert's address.
  Address address(const graph::ExpertStack& stack) const {
    return small_region_.address + small_offsets_.at({stack.weight.get()});
  }

  static int64_t bytes(const graph::Graph& graph, bool with_host_tables);

 private:
  void fill_table(const Matrix& stack, int experts);

  std::vector<MatrixPtr> matrices_;  // those not borrowed
  std::map<const Matrix*, std::vector<Piece>> pieces_;
  // The small constants, as one image that is copied to `small_region_`.
  std::vector<std::byte> small_image_;
  std::map<ConstantKey, int64_t> small_offsets_;
  Region small_region_;
};

}  // namespace scoria::vulkan
