#include "backend/vulkan/weights.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numbers>

#include "backend/vulkan/packing.h"
#include "base/integers.h"

namespace scoria::vulkan {
namespace {

constexpr int64_t kStagingBytes = int64_t{32} << 20;
constexpr int64_t kMaxPieceTiles = 65534;  // workgroups along one axis

struct SmallConstants {
  std::vector<std::byte> image;
  std::map<const void*, int64_t> offsets;

  void add(const void* key, std::span<const std::byte> bytes) {
    if (!offsets.try_emplace(key, image.size()).second) return;
    image.insert(image.end(), bytes.begin(), bytes.end());
    image.resize(round_up(image.size(), kBlockColumns * sizeof(float)));
  }

  void add(const VectorPtr& vector) {
    if (vector) add(vector.get(), std::as_bytes(std::span(*vector)));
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
    }
    add(rotation->frequencies.get(), std::as_bytes(std::span(fractions)));
  }
};

SmallConstants small_constants_of(const graph::Graph& graph) {
  SmallConstants constants;
  for (const graph::Operation& operation : graph.operations) {
    if (const auto* linear = std::get_if<graph::Linear>(&operation)) {
      constants.add(linear->bias);
      constants.add(linear->input_norm);
    } else if (const auto* norm = std::get_if<graph::RmsNorm>(&operation)) {
      constants.add(norm->norm.weight);
    } else if (const auto* attention = std::get_if<graph::Attention>(&operation)) {
      constants.add(attention->query_norm);
      constants.add(attention->key_norm);
      constants.add(attention->rotation);
    }
  }
  return constants;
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

Weights::Weights(const graph::Graph& graph, const Abilities& abilities, Memory& memory)
    : matrices_(matrices_of(graph)) {
  SmallConstants small = small_constants_of(graph);
  small_image_ = std::move(small.image);
  small_offsets_ = std::move(small.offsets);

  std::vector<int64_t> sizes = {std::ssize(small_image_)};
  for (const MatrixPtr& matrix : matrices_) {
    const int64_t most =
        std::clamp<int64_t>(abilities.max_allocation_bytes / tile_bytes(*matrix), 1, kMaxPieceTiles);
    for (int64_t first = 0; first < tile_count(*matrix); first += most) {
      const int64_t tiles = std::min(most, tile_count(*matrix) - first);
      pieces_[matrix.get()].push_back({static_cast<uint32_t>(first), static_cast<uint32_t>(tiles)});
      sizes.push_back(tiles * tile_bytes(*matrix));
    }
  }
  const std::vector<Region> regions = memory.allocate_packed(sizes);
  auto region = regions.begin();
  small_region_ = *region++;
  for (const MatrixPtr& matrix : matrices_) {
    for (Piece& piece : pieces_[matrix.get()]) piece.region = *region++;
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
  return vector ? small_region_.address + small_offsets_.at(vector.get()) : 0;
}

Address Weights::address(const graph::Rotation& rotation) const {
  return address(rotation.frequencies);
}

int64_t Weights::bytes(const graph::Graph& graph) {
  int64_t total = std::ssize(small_constants_of(graph).image);
  for (const MatrixPtr& matrix : matrices_of(graph)) total += tile_count(*matrix) * tile_bytes(*matrix);
  return total;
}

}  // namespace scoria::vulkan
