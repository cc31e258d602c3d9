#include "convert/plan.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <map>

#include "base/error.h"
#include "base/integers.h"
#include "checkpoint/config.h"
#include "checkpoint/inventory.h"
#include "checkpoint/matrix_views.h"
#include "checkpoint/quantization_recipe.h"
#include "checkpoint/shards.h"
#include "checkpoint/stored_matrix.h"
#include "checkpoint/tensor_name.h"
#include "convert/cast.h"
#include "models/model.h"

namespace scoria::convert {
namespace {

using Tensors = std::map<std::string, Tensor>;  // by bare name

// The modules beside the language model, and what mlx-vlm calls them.
constexpr std::pair<std::string_view, std::string_view> kTowers[] = {
    {"visual.", "vision_tower."},
    {"vision_tower.", "vision_tower."},
    {"embed_vision.", "embed_vision."},
    {"audio_tower.", "audio_tower."},
    {"embed_audio.", "embed_audio."},
    {"encoder.vision_tower.", "model.encoder.vision_tower."},
    {"encoder.embed_vision.", "model.encoder.embed_vision."}};

class ArrayMatrix final : public Matrix {
 public:
  ArrayMatrix(std::string array_name, VectorPtr values)
      : Matrix(std::move(array_name), 1, std::ssize(*values), WeightFormat::plain(FloatType::f32)),
        values_(std::move(values)) {}

  void read(int64_t /*first*/, int64_t count, RowBuffers out) const override {
    std::memcpy(out.values, values_->data(), count * format.value_bytes(columns));
  }

 private:
  VectorPtr values_;
};

Tensors list_tensors(const Folder& folder) {
  Tensors tensors;
  for (const std::filesystem::path& shard : find_shards(folder)) {
    for (const Tensor& tensor : read_safetensors(folder.open(shard.filename()))) {
      tensors[bare_name(tensor.name)] = tensor;
    }
  }
  return tensors;
}

FloatType commonest_float_type(const Tensors& tensors) {
  std::map<FloatType, int64_t> bytes = {{FloatType::bf16, 0}};
  for (const auto& [name, tensor] : tensors) {
    if (const std::optional<FloatType> type = find_float_type(tensor)) bytes[*type] += tensor.bytes;
  }
  return std::ranges::max_element(bytes, {}, [](const auto& entry) { return entry.second; })->first;
}

void add_language_model(const Inventory& inventory, const Tensors& stored, const std::string& prefix,
                        bool is_diffusion, std::vector<Entry>& entries) {
  for (const auto& [module, taken] : inventory.matrices) {
    std::vector<int64_t> shape = {taken.matrix->rows / taken.count.value_or(1), taken.matrix->columns};
    if (taken.count) shape.insert(shape.begin(), *taken.count);
    // mlx-vlm treats a diffusion model's embedding, attention and dense MLP as it does routers.
    const bool is_sensitive = taken.is_router || (is_diffusion && !taken.count &&
                                                  module.find(".self_conditioning.") == std::string::npos);
    entries.push_back({.name = prefix + module + ".weight",
                       .kind = is_sensitive ? Entry::Kind::sensitive : Entry::Kind::matrix,
                       .shape = std::move(shape),
                       .matrix = taken.matrix});
  }
  for (const auto& [name, taken] : inventory.arrays) {
    Entry entry{.name = prefix + name,
                .kind = Entry::Kind::floats,
                .shape = taken.shape,
                .matrix = std::make_shared<ArrayMatrix>(name, taken.values)};
    // mlx-lm spares these, which steer decays and routes.
    if (name.ends_with(".A_log") || name.ends_with(".expert_bias")) {
      entry.kind = Entry::Kind::precise;
      entry.matrix = cast(entry.matrix, *find_float_type(stored.at(bare_name(name))));
    }
    entries.push_back(std::move(entry));
  }
}

// The language model asks for none of a tower's tensors, so their shapes come from the files.
Entry tower_entry(std::string name, const Tensor& tensor, const Tensors& stored,
                  const QuantizationRecipe& recipe) {
  Entry entry{.name = std::move(name), .kind = Entry::Kind::floats, .shape = tensor.shape};
  const std::string module = bare_name(tensor.name.substr(0, tensor.name.rfind('.')));
  const auto sibling = [&](const char* suffix) {
    const auto found = stored.find(module + suffix);
    return found == stored.end() ? std::nullopt : std::optional(found->second);
  };
  std::vector<int64_t>& shape = entry.shape;
  if (tensor.type == "U32" && shape.size() == 2 && recipe.of(module)) {
    shape[1] = shape[1] * 32 / quantized_format(*recipe.of(module), {}, ErrorKind::unsupported).bits;
    entry.matrix = dequantize(
        stored_matrix(tensor.name, shape[0], shape[1], {tensor, sibling(".scales"), sibling(".biases")}),
        FloatType::f32);
    return entry;
  }

  // PyTorch's filters are [out, in, space...], and MLX's [out, space..., in].
  const bool is_pytorch_filter =
      tensor.name.starts_with("model.") && tensor.name.ends_with(".weight") && shape.size() > 2;
  const int64_t size = checked_product(shape).value_or(0);
  const int64_t rows = is_pytorch_filter ? shape[0] * shape[1] : shape.empty() ? 1 : size / shape.back();
  Tensor flat = tensor;
  flat.shape = {rows, size / rows};
  entry.matrix = stored_matrix(tensor.name, rows, size / rows, {.values = flat});
  if (is_pytorch_filter) {
    entry.matrix = transpose_each(entry.matrix, shape[0]);
    std::rotate(shape.begin() + 1, shape.begin() + 2, shape.end());
  }
  return entry;
}

void add_towers(const Tensors& stored, const QuantizationRecipe& recipe, std::vector<Entry>& entries) {
  for (const auto& [name, tensor] : stored) {
    if (name.ends_with(".scales") || name.ends_with(".biases")) continue;  // they go with their weights
    for (const auto& [prefix, mlx_prefix] : kTowers) {
      if (!name.starts_with(prefix)) continue;
      if (tensor.bytes == 0) fail(ErrorKind::invalid_model, "tensor {} is empty", printable(tensor.name));
      entries.push_back(
          tower_entry(std::string(mlx_prefix) + name.substr(prefix.size()), tensor, stored, recipe));
    }
  }
}

}  // namespace

Plan plan_tensors(const Folder& folder, bool text_only) {
  Inventory inventory;
  Model model = load_model(folder, {.inventory = &inventory});
  const Config config = Config::read(*folder.open("config.json"));
  const Tensors stored = list_tensors(folder);
  if (!text_only && stored.contains("mtp.fc.weight"))
    model = load_model(folder, {.mtp = true, .inventory = &inventory});

  Plan plan{.model_type = model.family, .layers = model.layers, .float_type = commonest_float_type(stored)};
  // mlx-lm has this family only inside its multimodal wrapper, even where it was published without one.
  const bool is_always_wrapped = model.family.starts_with("qwen3_5");
  if (is_always_wrapped && model.family.ends_with("_text")) plan.model_type.resize(model.family.rfind('_'));
  const bool is_wrapped = is_always_wrapped || (config.has("text_config") && !model.diffusion);
  add_language_model(inventory, stored, is_wrapped ? "language_model." : "", model.diffusion.has_value(),
                     plan.entries);
  if (!text_only) add_towers(stored, read_quantization_recipe(config.text_model()), plan.entries);
  std::ranges::sort(plan.entries, {}, &Entry::name);
  return plan;
}

}  // namespace scoria::convert
