#include "vision/encoder.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/integers.h"
#include "vision/heads.h"
#include "vision/matrices.h"

namespace scoria::vision {
namespace {

Capacity capacity_for(int rows) {
  return {.rows = rows, .context = rows, .pages = ceil_div(rows, kPageTokens)};
}

int max_patches(const TowerParts& parts) {
  return parts.conventions.max_tokens * parts.token_patches();
}

// A graph from rows to rows, each of which sees all.
class Pass {
 public:
  Pass(const graph::Graph& graph, int max_rows, Backend& backend)
      : program_(backend.compile(graph, capacity_for(max_rows))),
        input_width_(graph::input_width(graph)),
        feature_width_(graph::feature_width(graph)),
        tokens_(max_rows, kGivenRow),
        pages_(capacity_for(max_rows).pages) {
    std::iota(pages_.begin(), pages_.end(), 0);
    // A vector that moved would leave a copy where `wipe` cannot reach.
    inputs_.reserve(max_rows * input_width_);
    features_.reserve(max_rows * feature_width_);
  }

  std::span<float> input(int row) {
    inputs_.resize(std::max(inputs_.size(), (row + 1) * input_width_));
    return std::span(inputs_).subspan(row * input_width_, input_width_);
  }

  // The features last until the next call.
  std::span<const float> run(int rows, std::span<const Position> positions = {}) {
    const size_t pages = ceil_div(rows, kPageTokens);
    used_pages_ = std::max(used_pages_, pages);
    features_.resize(std::max(features_.size(), rows * feature_width_));
    const Segment segment{.slot = 0,
                          .role = Role::prompt,
                          .start = 0,
                          .tokens = std::span(tokens_).first(rows),
                          .pages = std::span(pages_).first(pages),
                          .sight = Sight::whole,
                          .positions = positions,
                          .inputs = std::span(inputs_).first(rows * input_width_),
                          .features = std::span(features_).first(rows * feature_width_)};
    program_->submit({&segment, 1});
    program_->wait();
    return segment.features;
  }

  void wipe() {
    if (used_pages_ == 0) return;
    program_->wipe({.pages = std::span(pages_).first(used_pages_)});
    program_->wipe_scratch();
    std::ranges::fill(inputs_, 0);
    std::ranges::fill(features_, 0);
    used_pages_ = 0;
  }

  void read_back(const Program::MemoryReader& reader) {
    program_->read_back(reader);
    reader(std::as_bytes(std::span(inputs_)));
    reader(std::as_bytes(std::span(features_)));
  }

 private:
  std::unique_ptr<Program> program_;
  size_t input_width_;
  size_t feature_width_;
  std::vector<int32_t> tokens_;
  std::vector<int32_t> pages_;
  size_t used_pages_ = 0;  // since the last wipe
  std::vector<float> inputs_;
  std::vector<float> features_;
};

class TowerEncoder final : public Encoder {
 public:
  TowerEncoder(std::shared_ptr<const Tower> tower, Backend& backend)
      : tower_(std::move(tower)),
        parts_(tower_->parts()),
        place_table_(values_of(*parts_.place_table)),
        layers_(parts_.layers, max_patches(parts_), backend),
        projector_(parts_.projector, parts_.conventions.max_tokens, backend) {}

  std::vector<float> encode(const image::Picture& picture) override {
    const int side = parts_.token_side();
    const Grid grid{.rows = picture.size.height / side, .columns = picture.size.width / side};
    invariant(picture.size == image::Size{grid.columns * side, grid.rows * side} && grid.tokens() > 0 &&
                  grid.tokens() <= parts_.conventions.max_tokens,
              "the picture was prepared");
    const std::vector<Position> positions = write_patches(picture, grid);
    const std::span<const float> patches = layers_.run(static_cast<int>(positions.size()), positions);
    const size_t each = patches.size() / grid.tokens();
    for (int token = 0; token < grid.tokens(); ++token)
      tower_->merge(patches.subspan(token * each, each), projector_.input(token));
    const std::span<const float> features = projector_.run(grid.tokens());
    return {features.begin(), features.end()};
  }

  void wipe() override {
    layers_.wipe();
    projector_.wipe();
  }

  void read_back(const Program::MemoryReader& reader) override {
    layers_.read_back(reader);
    projector_.read_back(reader);
  }

 private:
  std::vector<Position> write_patches(const image::Picture& picture, Grid grid) {
    const int merge = parts_.merge_size;
    std::vector<Position> positions;
    for (int token = 0; token < grid.tokens(); ++token) {
      for (int patch = 0; patch < parts_.token_patches(); ++patch) {
        const PatchPlace place{.row = token / grid.columns * merge + patch / merge,
                               .column = token % grid.columns * merge + patch % merge,
                               .patches = {.rows = grid.rows * merge, .columns = grid.columns * merge}};
        write_patch(picture, place, layers_.input(static_cast<int>(positions.size())));
        Position& position = positions.emplace_back();
        position[kRowAxis] = place.row;
        position[kColumnAxis] = place.column;
      }
    }
    return positions;
  }

  void write_patch(const image::Picture& picture, PatchPlace place, std::span<float> row) const {
    const int64_t size = parts_.patch_size;
    auto out = row.begin();
    for (int64_t y = place.row * size; y < (place.row + 1) * size; ++y) {
      const uint8_t* const line = &picture.rgb[3 * (y * picture.size.width + place.column * size)];
      out = std::transform(line, line + 3 * size, out,
                           [](uint8_t byte) { return static_cast<float>(2 * byte - 255) / 255; });
    }
    tower_->embed_place(place_table_, place, {out, row.end()});
  }

  std::shared_ptr<const Tower> tower_;
  const TowerParts& parts_;
  std::vector<float> place_table_;
  Pass layers_;
  Pass projector_;
};

}  // namespace

MemoryEstimate estimate_encoder(const TowerParts& parts, const Backend& backend) {
  constexpr int64_t kFloatBytes = sizeof(float);
  MemoryEstimate total{.weight_bytes = parts.place_table->rows * parts.place_table->columns * kFloatBytes};
  const auto add = [&](const graph::Graph& graph, int rows) {
    const Capacity capacity = capacity_for(rows);
    const MemoryEstimate own = backend.estimate(graph, capacity);
    total.weight_bytes += own.weight_bytes;
    total.scratch_bytes += own.scratch_bytes + capacity.pages * own.page_bytes +
                           kFloatBytes * rows * (graph::input_width(graph) + graph::feature_width(graph));
  };
  add(parts.layers, max_patches(parts));
  add(parts.projector, parts.conventions.max_tokens);
  return total;
}

std::unique_ptr<Encoder> compile_encoder(std::shared_ptr<const Tower> tower, Backend& backend) {
  return std::make_unique<TowerEncoder>(std::move(tower), backend);
}

}  // namespace scoria::vision
