// Qwen3-MoE: Qwen3 with a mixture of experts in place of the MLP.
#include <algorithm>

#include "models/registry.h"
#include "nn/experts.h"

namespace scoria::models {

Architecture qwen3_moe(const Config& config, Weights& weights) {
  nn::DecoderSpec spec = nn::read_decoder(config, {.context_length = 32768});
  spec.attention.input_biases = config.find_flag("attention_bias").value_or(false);
  spec.attention.output_bias = spec.attention.input_biases;
  spec.attention.head_norms = true;
  spec.end_markers = {"<|im_end|>", "<|endoftext|>"};
  // Unlike Qwen3's, a window applies to every layer.
  const bool slides = config.find_flag("use_sliding_window").value_or(false) && config.has("sliding_window");
  const std::vector<int> windows = nn::read_windows(config, spec.layers, [&](int) { return slides; });

  nn::ExpertsSpec experts = nn::read_experts(config, nn::read_silu_mlp(config, "moe_intermediate_size"));
  experts.routing.normalize = config.find_flag("norm_topk_prob").value_or(false);
  const std::vector<int64_t> dense_layers = config.integers("mlp_only_layers");
  const int sparse_step = config.find_integer("decoder_sparse_step", 1, nn::kMaxLayers).value_or(1);

  return nn::pre_norm_decoder(
      weights, spec, windows, [&](nn::Network& net, int index, const std::string& module, nn::Value input) {
        const bool is_sparse = (index + 1) % sparse_step == 0 && std::ranges::count(dense_layers, index) == 0;
        return is_sparse ? nn::sparse_mlp(net, module, input, experts)
                         : nn::gated_mlp(net, module, input, nn::read_silu_mlp(config));
      });
}

}  // namespace scoria::models
