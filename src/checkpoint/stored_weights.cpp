#include <cstring>
#include <map>

#include "base/error.h"
#include "base/log.h"
#include "checkpoint/matrix_views.h"
#include "checkpoint/quantization_recipe.h"
#include "checkpoint/quantizer.h"
#include "checkpoint/shards.h"
#include "checkpoint/stored_matrix.h"
#include "checkpoint/tensor_name.h"
#include "checkpoint/weights.h"

namespace scoria {
namespace {

std::string describe(const Tensor& tensor) {
  return formatted("{} in {}", printable(tensor.name), printable(tensor.file->path().filename().string()));
}

class StoredWeights final : public Weights {
 public:
  StoredWeights(const Folder& folder, QuantizationRecipe recipe, std::optional<Quantization> at_load)
      : folder_(folder.path()), recipe_(std::move(recipe)), at_load_(std::move(at_load)) {
    for (const std::filesystem::path& shard : find_shards(folder)) {
      for (const Tensor& tensor : read_safetensors(folder.open(shard.filename()))) {
        // Older transformers saved the RoPE frequencies, which follow from the config.
        if (tensor.name.ends_with(".rotary_emb.inv_freq")) continue;
        const auto [entry, is_new] = unused_.emplace(bare_name(tensor.name), tensor);
        if (!is_new) {
          fail(ErrorKind::invalid_model, "tensor {} repeats {}; the folder may hold two models",
               describe(tensor), describe(entry->second));
        }
      }
    }
  }

  std::vector<int32_t> permutation(const std::string& name, int size) override {
    const Tensor tensor = take(name);
    const int64_t width = tensor.type == "I64" ? 8 : tensor.type == "I32" || tensor.type == "U32" ? 4 : 0;
    if (width == 0 || tensor.shape != std::vector<int64_t>{size}) {
      fail(ErrorKind::invalid_model, "tensor {} is {} {}; expected {} integers", describe(tensor),
           printable(tensor.type), shape_to_string(tensor.shape), size);
    }
    std::vector<std::byte> stored(tensor.bytes);
    tensor.file->read(tensor.offset, stored);
    std::vector<int32_t> order;
    std::vector<bool> is_listed(size);
    for (int64_t offset = 0; offset < tensor.bytes; offset += width) {
      uint64_t index = 0;
      std::memcpy(&index, &stored[offset], width);
      if (index >= is_listed.size() || is_listed[index])
        fail(ErrorKind::invalid_model, "tensor {} does not list each of 0 to {} once", describe(tensor),
             size - 1);
      is_listed[index] = true;
      order.push_back(static_cast<int32_t>(index));
    }
    return order;
  }

  bool lacks(const std::string& name) const override { return !unused_.contains(bare_name(name)); }

  std::vector<int64_t> stored_shape(const std::string& name) const override {
    return lacks(name) ? std::vector<int64_t>() : unused_.at(bare_name(name)).shape;
  }

  void skip(const std::string& module) override {
    const std::string prefix = bare_name(module) + ".";
    auto entry = unused_.lower_bound(prefix);
    while (entry != unused_.end() && entry->first.starts_with(prefix)) entry = unused_.erase(entry);
  }

  void finish() const override {
    if (!unused_.empty()) {
      fail(ErrorKind::invalid_model,
           "tensor {} has no place in the model that the config describes ({} unused in all)",
           describe(unused_.begin()->second), unused_.size());
    }
    if (unlisted_difference_) {
      if (!usual_format_seen_) throw Error(ErrorKind::invalid_model, *unlisted_difference_);
      warn(*unlisted_difference_ + "; going by the tensors' shapes");
    }
    if (first_left_as_floats_) {
      warn(formatted("matrices whose rows are not whole groups, such as {}, are not quantized",
                     printable(*first_left_as_floats_)));
    }
  }

 private:
  std::optional<Tensor> take_if_present(const std::string& name) {
    auto node = unused_.extract(bare_name(name));
    return node ? std::optional(std::move(node.mapped())) : std::nullopt;
  }

  Tensor take(const std::string& name) {
    std::optional<Tensor> tensor = take_if_present(name);
    if (!tensor) {
      fail(ErrorKind::invalid_model, "tensor {}, which the config calls for, is missing from {}",
           printable(name), printable(folder_.string()));
    }
    return std::move(*tensor);
  }

  // A module's own entry binds it. One without an entry may be floats or, as mlx-lm allows, differ from the
  // usual format; but a usual format that describes none of them is a contradiction.
  void check_against_recipe(const Matrix& matrix) {
    const bool listed = recipe_.names(matrix.name);
    if (!listed && matrix.format.encoding == Encoding::plain) return;
    const std::optional<Quantization>& quantization = recipe_.of(matrix.name);
    const FloatType type = matrix.format.float_type;
    const WeightFormat declared = quantization ? quantized_format(*quantization, type, ErrorKind::unsupported)
                                               : WeightFormat::plain(type);
    if (declared == matrix.format) {
      usual_format_seen_ |= !listed;
      return;
    }
    std::string difference = formatted("{} is stored as {}, but the config's quantization says {}",
                                       printable(matrix.name), to_string(matrix.format), to_string(declared));
    if (listed) throw Error(ErrorKind::invalid_model, difference);
    if (!unlisted_difference_) unlisted_difference_ = std::move(difference);
  }

  MatrixPtr quantize_at_load(MatrixPtr matrix, const MatrixRequest& request) {
    if (matrix->format.encoding != Encoding::plain) {
      fail(ErrorKind::invalid_argument,
           "the checkpoint is quantized already ({} is {}); leave out the --q- options",
           printable(matrix->name), to_string(matrix->format));
    }
    const WeightFormat format = converted_format(request, *at_load_, matrix->format.float_type);
    if (format.encoding != Encoding::plain) return quantize(std::move(matrix), format);
    if (!first_left_as_floats_) first_left_as_floats_ = matrix->name;
    return matrix;
  }

  MatrixPtr take_matrix(const MatrixRequest& request) {
    const auto& [module, count, rows, columns, kind, axes] = request;
    MatrixTensors tensors{.values = take(count && !lacks(module) ? module : module + ".weight")};
    if (count && axes == Axes::in_out) {
      return transpose_each(stored_stack(module, *count, /*rows=*/request.columns, /*columns=*/request.rows,
                                         std::move(tensors)),
                            *count);
    }
    tensors.scales = take_if_present(module + ".scales");
    tensors.biases = take_if_present(module + ".biases");
    return count ? stored_stack(module, *count, rows, columns, std::move(tensors))
                 : stored_matrix(module, rows, columns, std::move(tensors));
  }

  MatrixPtr make_matrix(const MatrixRequest& request) override {
    const auto& [module, count, rows, columns, kind, axes] = request;
    // As in mlx-lm, these stay as they are while the rest of the model is quantized.
    if (count && !lacks(module + "_blocks")) {
      return stored_stack(module, *count, rows, columns,
                          {.values = blocks_as_words(take(module + "_blocks"), *count, rows, columns),
                           .scales = take(module + "_scales")});
    }
    MatrixPtr stored = take_matrix(request);
    check_against_recipe(*stored);
    return at_load_ && !stays_in_floats(module) ? quantize_at_load(std::move(stored), request) : stored;
  }

  std::vector<float> make_array(const std::string& name, const std::vector<int64_t>& shape,
                                VectorKind /*kind*/) override {
    return read_array(take(name), shape);
  }

  std::filesystem::path folder_;
  QuantizationRecipe recipe_;
  std::optional<Quantization> at_load_;
  std::map<std::string, Tensor> unused_;  // by bare name

  bool usual_format_seen_ = false;
  std::optional<std::string> unlisted_difference_;
  std::optional<std::string> first_left_as_floats_;
};

}  // namespace

std::unique_ptr<Weights> open_stored_weights(const Folder& folder, const Config& config,
                                             const std::optional<Quantization>& quantization) {
  return std::make_unique<StoredWeights>(folder, read_quantization_recipe(config), quantization);
}

}  // namespace scoria
