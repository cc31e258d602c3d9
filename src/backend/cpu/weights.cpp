#include "backend/cpu/weights.h"

#include <algorithm>

#include "base/error.h"

namespace scoria::cpu {
namespace {

// A huge page of each strip, so that threads seldom wait for the same one to be cleared.
constexpr int64_t kTaskStripBytes = 2 << 20;

void check_format(const Matrix& matrix) {
  const WeightFormat& format = matrix.format;
  if (format.encoding != Encoding::affine) return;
  const bool known_group = format.group_size == 32 || format.group_size == 64 || format.group_size == 128;
  if (!known_group || format.bits < 2 || format.bits == 7 || format.bits > 8) {
    fail(ErrorKind::unsupported, "{} is stored as {}; expected 2 to 6 or 8 bits in groups of 32, 64 or 128",
         printable(matrix.name), to_string(format));
  }
}

PackedMatrix layout_of(const Matrix& matrix, const Kernels& kernels) {
  PackedMatrix packed = PackedMatrix::shaped_like(matrix);
  packed.has_exponents = kernels.uses_fixed_point(matrix.format);
  return packed;
}

}  // namespace

std::vector<MatrixPtr> Weights::matrices_to_pack(graph::Graph graph, const Weights* parent) {
  std::erase_if(graph.operations, [](const graph::Operation& operation) {
    const auto* embed = std::get_if<graph::Embed>(&operation);
    return embed != nullptr && embed->keep_on_host;
  });
  std::vector<MatrixPtr> matrices = matrices_of(graph);
  std::erase_if(matrices, [&](const MatrixPtr& matrix) {
    return parent != nullptr && parent->packed_.contains(matrix.get());
  });
  return matrices;
}

int64_t Weights::bytes(const graph::Graph& graph, const Kernels& kernels, const Weights* parent) {
  int64_t total = 0;
  for (const MatrixPtr& matrix : matrices_to_pack(graph, parent)) {
    check_format(*matrix);
    total += layout_of(*matrix, kernels).bytes();
  }
  return total;
}

Weights::Weights(const graph::Graph& graph, const Weights* parent, const Kernels& kernels, ThreadPool& pool)
    : memory_(bytes(graph, kernels, parent), "weights") {
  if (parent != nullptr) packed_ = parent->packed_;
  struct Task {
    const Matrix* matrix;
    int64_t begin;  // panels
    int64_t end;
  };
  std::vector<Task> tasks;
  std::byte* next = memory_.data();
  for (const MatrixPtr& matrix : matrices_to_pack(graph, parent)) {
    PackedMatrix& packed = packed_[matrix.get()] = layout_of(*matrix, kernels);
    packed.data = next;
    next += packed.bytes();
    const int64_t step = ceil_div(kTaskStripBytes, packed.strip_bytes());
    for (int64_t panel = 0; panel < packed.panels(); panel += step) {
      tasks.push_back({matrix.get(), panel, std::min(panel + step, packed.panels())});
    }
  }
  std::vector<MatrixRows> windows(pool.size());
  pool.for_each(std::ssize(tasks), [&](int64_t index, int thread) {
    const Task& task = tasks[index];
    for (int64_t panel = task.begin; panel < task.end; ++panel) {
      pack_panel(*task.matrix, panel, packed_.at(task.matrix), windows[thread]);
    }
  });
}

}  // namespace scoria::cpu
