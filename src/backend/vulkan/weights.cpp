#include "backend/vulkan/weights.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numbers>
#include <set>

#include "backend/segment_rows.h"
#include "backend/vulkan/packing.h"
#include "backend/vulkan/schedules.h"
#include "base/integers.h"

namespace scoria::vulkan {
namespace {

constexpr int64_t kStagingBytes = int64_t{32} << 20;

struct SmallConstants {
  std::vector<std::byte> image;
  std::map<ConstantKey, int64_t> offsets;
  std::map<const Matrix*, int> expert_counts;  // of the stacks, whose tables are left blank

  void add(ConstantKey key, std::span<const std::byte> bytes) {
    if (!offsets.try_emplace(key, image.size()).second) return;
    image.insert(image.end(), bytes.begin(), bytes.end());
    image.resize(round_up(image.size(), kBlockColumns * sizeof(float)));
  }

  void add(const VectorPtr& vector) {
    if (vector) add({vector.get()}, std::as_bytes(std::span(*vector)));
  }

  void add(const std::optional<graph::Norm>& norm) {
    if (norm) add(norm->weight);
  }

  void add(const std::optional<graph::Rotation>& rotation) {
    if (!rotation) return;
    std::vector<uint64_t> fractions;
    for (const float frequency : *rotation->frequencies) {
      const double turns = frequency / (2 * std::numbers::pi);
      fractions.push_back(static_cast<uint64_t>(std::ldexp(turns - std::floor(turns), 63)) << 1);
      if (rotation->axes)
        fractions.back() = (fractions.back() & ~uint64_t{3}) | axis_of(*rotation, fractions.size() - 1);
    }
    add({rotation->frequencies.get(), rotation->axes.get()}, std::as_bytes(std::span(fractions)));
  }

  void operator()(const graph::Linear& op) {
    add(op.bias);
    add(op.input_norm);
  }

  void operator()(const graph::RmsNorm& op) { add(op.norm.weight); }

  void operator()(const graph::LayerNorm& op) {
    add(op.norm.weight);
    add(op.bias);
  }

  void operator()(const graph::Attention& op) {
    for (const auto* norm : {&op.query_norm, &op.key_norm, &op.value_norm}) add(*norm);
    add(op.rotation);
    add(op.sinks);
  }

  void operator()(const graph::Convolution& op) {
    const size_t width = op.weights->size() / op.taps;
    const size_t stride = round_up(width, kBlockColumns);
    std::vector<float> by_tap(op.taps * stride);
    for (size_t i = 0; i < op.weights->size(); ++i)
      by_tap[i % op.taps * stride + i / op.taps] = (*op.weights)[i];
    add({op.weights.get()}, std::as_bytes(std::span(by_tap)));
  }

  void operator()(const graph::GatedDelta& op) {
    add(op.decay_rates);
    add(op.decay_biases);
  }

  void operator()(const graph::Route& op) {
    add(op.routing.choice_biases);
    add(op.routing.expert_factors);
  }

  void operator()(const graph::Experts& op) {
    add(op.input_norm);
    for (const graph::ExpertStack* stack : {&op.gate, &op.up, &op.down}) {
      add(stack->bias);
      add({stack->weight.get()}, std::vector<std::byte>(op.count * sizeof(Address)));
      expert_counts[stack->weight.get()] = op.count;
    }
  }

  void operator()(const auto& /*op*/) {}
};

SmallConstants small_constants_of(const graph::Graph& graph) {
  SmallConstants constants;
  for (const graph::Operation& operation : graph.operations) std::visit(constants, operation);
  return constants;
}

std::set<const Matrix*> host_tables_of(const graph::Graph& graph) {
  std::set<const Matrix*> tables;
  for (const graph::Operation& operation : graph.operations) {
    const auto* embed = std::get_if<graph::Embed>(&operation);
    if (embed != nullptr && embed->keep_on_host) tables.insert(embed->table.get());
  }
  return tables;
}

// Collects tiles until a staging buffer is full, packs them in parallel and submits their copies.
class Uploader {
 public:
  Uploader(Device& device, ThreadPool& pool, int64_t staging_bytes)
      : pool_(pool), packers_(pool.size()), memory_(device), stream_(device) {
    for (Side& side : sides_) side.staging = memory_.allocate(Place::host, staging_bytes);
  }

  void add(const Matrix& matrix, const Piece& piece) {
    const int64_t bytes = tile_bytes(matrix);
    for (int64_t done = 0; done < piece.tiles;) {
      if (used_ + bytes > sides_[side_].staging.bytes) flush();
      const int64_t count = std::min(piece.tiles - done, (sides_[side_].staging.bytes - used_) / bytes);
      const Region staged = stage(piece.region.part(done * bytes, count * bytes));
      for (int64_t i = 0; i < count; ++i) {
        jobs_.push_back({&matrix, piece.first_tile + done + i, staged.mapped + i * bytes});
      }
      done += count;
    }
  }

  // Must come first.
  void add(std::span<const std::byte> bytes, const Region& destination) {
    if (!bytes.empty()) std::memcpy(stage(destination).mapped, bytes.data(), bytes.size());
  }

  void finish() {
    flush();
    stream_.wait(sides_[1 - side_].ticket);
  }

 private:
  struct Side {
    Region staging;
    Owned<VkCommandBuffer> commands;
    Stream::Ticket ticket = 0;
  };
  struct Job {
    const Matrix* matrix;
    int64_t tile;
    std::byte* out;
  };

  Region stage(const Region& destination) {
    const Region staged = sides_[side_].staging.part(used_, destination.bytes);
    copies_.emplace_back(staged, destination);
    used_ += destination.bytes;
    return staged;
  }

  void flush() {
    pool_.for_each(std::ssize(jobs_), [&](int64_t index, int thread) {
      packers_[thread].pack(*jobs_[index].matrix, jobs_[index].tile, jobs_[index].out);
    });
    Side& side = sides_[side_];
    side.commands = stream_.record([&](const Recorder& recorder) {
      for (const auto& [source, destination] : copies_) recorder.copy(source, destination);
      recorder.full_barrier();
    });
    VkCommandBuffer commands = side.commands.get();
    side.ticket = stream_.submit({&commands, 1});
    side_ = 1 - side_;
    stream_.wait(sides_[side_].ticket);
    jobs_.clear();
    copies_.clear();
    used_ = 0;
  }

  ThreadPool& pool_;
  std::vector<TilePacker> packers_;
  Memory memory_;
  Stream stream_;
  std::array<Side, 2> sides_;
  int side_ = 0;
  int64_t used_ = 0;
  std::vector<Job> jobs_;
  std::vector<std::pair<Region, Region>> copies_;
};

}  // namespace

Weights::Weights(const graph::Graph& graph, const Weights* parent, const Abilities& abilities, Memory& memory,
                 Memory& host_memory)
    : matrices_(matrices_of(graph)) {
  if (parent != nullptr) pieces_ = parent->pieces_;
  std::erase_if(matrices_, [&](const MatrixPtr& matrix) { return pieces_.contains(matrix.get()); });
  SmallConstants small = small_constants_of(graph);
  small_image_ = std::move(small.image);
  small_offsets_ = std::move(small.offsets);
  const std::set<const Matrix*> host_tables = host_tables_of(graph);

  std::vector<int64_t> sizes = {std::ssize(small_image_)};
  for (const MatrixPtr& matrix : matrices_) {
    const auto stack = small.expert_counts.find(matrix.get());
    const int64_t unit = stack == small.expert_counts.end() ? 1 : tile_count(*matrix) / stack->second;
    const int64_t fitting =
        std::min<int64_t>(abilities.max_allocation_bytes / tile_bytes(*matrix), kMostGroups - 1);
    const int64_t most = std::max(fitting / unit * unit, unit);
    for (int64_t first = 0; first < tile_count(*matrix); first += most) {
      const int64_t tiles = std::min(most, tile_count(*matrix) - first);
      Piece& piece = pieces_[matrix.get()].emplace_back(first, tiles);
      if (host_tables.contains(matrix.get())) {
        piece.region = host_memory.allocate(Place::host, tiles * tile_bytes(*matrix));
      } else {
        sizes.push_back(tiles * tile_bytes(*matrix));
      }
    }
  }
  const std::vector<Region> regions = memory.allocate_packed(sizes);
  auto region = regions.begin();
  small_region_ = *region++;
  for (const MatrixPtr& matrix : matrices_) {
    if (host_tables.contains(matrix.get())) continue;
    for (Piece& piece : pieces_[matrix.get()]) piece.region = *region++;
  }
  for (const auto& [stack, experts] : small.expert_counts) fill_table(*stack, experts);
}

void Weights::fill_table(const Matrix& stack, int experts) {
  std::byte* entry = small_image_.data() + small_offsets_.at({&stack});
  for (const Piece& piece : pieces_.at(&stack)) {
    for (int64_t tile = 0; tile < piece.tiles;
         tile += tile_count(stack) / experts, entry += sizeof(Address)) {
      const Address address = piece.region.address + tile * tile_bytes(stack);
      std::memcpy(entry, &address, sizeof address);
    }
  }
}

void Weights::upload(Device& device, ThreadPool& pool) const {
  int64_t total = small_region_.bytes;
  int64_t largest = small_region_.bytes;
  for (const MatrixPtr& matrix : matrices_) {
    total += tile_count(*matrix) * tile_bytes(*matrix);
    largest = std::max(largest, tile_bytes(*matrix));
  }
  Uploader uploader(device, pool, std::max(std::min(total, kStagingBytes), largest));
  uploader.add(small_image_, small_region_);
  for (const MatrixPtr& matrix : matrices_) {
    for (const Piece& piece : pieces(matrix)) uploader.add(*matrix, piece);
  }
  uploader.finish();
}

Address Weights::address(const VectorPtr& vector) const {
  return vector ? small_region_.address + small_offsets_.at({vector.get()}) : 0;
}

Address Weights::address(const graph::Rotation& rotation) const {
  return small_region_.address + small_offsets_.at({rotation.frequencies.get(), rotation.axes.get()});
}

int64_t Weights::bytes(const graph::Graph& graph, bool with_host_tables) {
  const std::set<const Matrix*> left_out =
      with_host_tables ? std::set<const Matrix*>() : host_tables_of(graph);
  int64_t total = std::ssize(small_constants_of(graph).image);
  for (const MatrixPtr& matrix : matrices_of(graph)) {
    if (!left_out.contains(matrix.get())) total += tile_count(*matrix) * tile_bytes(*matrix);
  }
  return total;
}

}  // namespace scoria::vulkan
