// What the families' towers share. A picture is cut into square patches, and a square of patches becomes one
// token. One graph reads all the patches, the host merges each token's, and a second graph projects the
// tokens.
#pragma once

#include <memory>
#include <span>

#include "vision/vision.h"

namespace scoria::vision {

// A patch's row and column, and how many of each the picture has.
struct PatchPlace {
  int row;
  int column;
  Grid patches;
};

struct TowerParts {
  Conventions conventions;
  int patch_size;  // pixels on a side
  int merge_size;  // patches on a side of a token
  // A row is a patch, as (y, x, channel) from -1 to 1, and then the embedding of its place. A token's patches
  // are consecutive.
  graph::Graph layers;
  graph::Graph projector;
  MatrixPtr place_table;  // stays on the host

  int token_side() const { return patch_size * merge_size; }
  int token_patches() const { return merge_size * merge_size; }
};

class Tower : public Vision, public std::enable_shared_from_this<Tower> {
 public:
  explicit Tower(TowerParts parts) : parts_(std::move(parts)) {}

  const TowerParts& parts() const { return parts_; }

  // The tokens that an upright image of this size gets.
  virtual Grid fit(image::Size size) const = 0;
  // `table` holds the values of `place_table`.
  virtual void embed_place(std::span<const float> table, PatchPlace place, std::span<float> out) const = 0;
  // From the features of one token's patches to the projector's input.
  virtual void merge(std::span<const float> patches, std::span<float> token) const = 0;

  const Conventions& conventions() const final { return parts_.conventions; }
  Grid grid(std::string_view file) const final;
  image::Picture prepare(std::string_view file) const final;
  MemoryEstimate estimate(const Backend& backend) const final;
  std::unique_ptr<Encoder> compile(Backend& backend) const final;

 private:
  TowerParts parts_;
};

// Limits on a config, far above any published tower.
inline constexpr int kMaxTowerWidth = 1 << 14;
inline constexpr int kMaxTowerLayers = 256;
inline constexpr int kMaxTowerHeads = 256;
inline constexpr int kMaxPatchSize = 64;
inline constexpr int kMaxMergeSize = 8;

// `asked` if there is one, and otherwise the checkpoint's `max_pixels`, within reason.
int token_budget(std::optional<int> asked, int64_t max_pixels, int64_t token_pixels);

int32_t read_token(const Config& config, std::string_view key, int32_t usual);

// Refuses any but the tanh approximation.
void require_gelu(const Config& config, std::string_view key);

// As load_vision.
std::shared_ptr<const Tower> gemma4(const Config& config, const Folder& folder, Weights& weights,
                                    std::optional<int> max_tokens);
std::shared_ptr<const Tower> qwen3_5(const Config& config, const Folder& folder, Weights& weights,
                                     std::optional<int> max_tokens);

}  // namespace scoria::vision
