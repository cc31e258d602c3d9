// Qwen3.5's multi-token prediction head: one attention layer over each token and the hidden state that
// predicted it. Its keys and values need no attention of their own, so the model's graph writes them for
// every row that it reads, and the head's graph runs only to guess.
#include <numeric>

#include "base/error.h"
#include "models/qwen3_5.h"

namespace scoria::models::qwen {
namespace {

using nn::Network;
using nn::Value;

// Each row gets the one before it, and position 0 gets zeros. The last row is kept as a recurrent state, so
// it is part of snapshots and rolls back with them.
Value previous_row(graph::Builder& graph, Value input) {
  auto taps = std::make_shared<std::vector<float>>(2 * graph.width(input));
  for (size_t i = 0; i < taps->size(); i += 2) (*taps)[i] = 1;
  return graph.convolution(input, std::move(taps), /*silu=*/false);
}

void check_settings(const Config& config, const nn::DecoderSpec& spec) {
  if (config.find_integer("mtp_num_hidden_layers", 0, nn::kMaxLayers).value_or(1) != 1)
    config.refuse(ErrorKind::unsupported, "mtp_num_hidden_layers", "an MTP head of 1 layer");
  if (config.find_flag("mtp_use_dedicated_embeddings") == true)
    config.refuse(ErrorKind::unsupported, "mtp_use_dedicated_embeddings", "false");
  expect_drafted_size(config, "hidden_size", spec.hidden_size);
  expect_drafted_size(config, "vocab_size", spec.vocabulary_size);
}

// Some conversions add 1 to the model's norms and not to the head's. No norm's gains are negative on average.
graph::Norm read_first_norm(Network& net, const std::string& module, int size) {
  graph::Norm norm = nn::read_norm(net, module, size);
  if (net.norm_offset == 0 && std::reduce(norm.weight->begin(), norm.weight->end()) < 0) {
    net.norm_offset = 1;
    norm.weight = nn::rescaled(norm.weight, 1, 1);
    net.weights.inventory.arrays[module + ".weight"].values = norm.weight;
  }
  return norm;
}

// The weights that both graphs use.
struct Front {
  Front(Network& net, const std::string& prefix, const nn::DecoderSpec& spec)
      : token_norm(read_first_norm(net, prefix + "pre_fc_norm_embedding", spec.hidden_size)),
        hidden_norm(nn::read_norm(net, prefix + "pre_fc_norm_hidden", spec.hidden_size)),
        projection(net.weights.matrix(prefix + "fc", spec.hidden_size, int64_t{2} * spec.hidden_size)),
        input_norm(nn::read_norm(net, prefix + "layers.0.input_layernorm", spec.hidden_size)),
        kv(net, prefix + "layers.0.self_attn", spec.hidden_size, spec.attention) {}

  Value join(graph::Builder& graph, Value embedded, Value hidden) const {
    const Value token = graph.rms_norm(embedded, token_norm);
    return projection(graph, token, graph.rms_norm(hidden, hidden_norm));
  }

  graph::Norm token_norm;
  graph::Norm hidden_norm;
  nn::PairProjection projection;
  graph::Norm input_norm;
  KvWeights kv;
};

}  // namespace

Parts with_mtp_head(const Config& config, Weights& weights, const HeadCheckpoint* separate,
                    const nn::DecoderSpec& spec, const nn::Layer& layers) {
  if (separate == nullptr && weights.lacks("mtp.fc.weight")) {
    fail(ErrorKind::invalid_argument,
         "the checkpoint has no MTP head; for an MLX model, give the separate one as --draft-model");
  }
  check_settings(separate != nullptr ? separate->config.text_model() : config, spec);
  Network head{.weights = separate != nullptr ? *separate->weights : weights,
               .norm_epsilon = spec.norm_epsilon,
               .norm_offset = spec.norm_offset};
  const std::string prefix = separate == nullptr || head.weights.lacks("fc.weight") ? "mtp." : "";
  // MLX's splitter drops the prefix as it adds 1 to the norms.
  if (separate != nullptr) head.norm_offset = prefix.empty() ? 0 : 1;
  const Front front(head, prefix, spec);

  nn::Ends ends;
  int state = 0;
  Architecture model =
      nn::decoder(weights, spec, layers, [&](Network& net, const nn::Ends& own, Value embedded, Value x) {
        ends = own;
        state = declare_state(net.graph, spec.attention);
        const Value hidden = net.graph.rms_norm(x, ends.final_norm);
        net.graph.add_feature(hidden);
        const Value joined = front.join(net.graph, embedded, previous_row(net.graph, hidden));
        const auto [key, value] = front.kv(net.graph, net.graph.rms_norm(joined, front.input_norm));
        // Nothing reads the output, so any query will do. One that rotates lets the key's rotation fuse.
        const Value query = net.graph.rope(value, spec.attention.rotation, spec.attention.head_size);
        net.graph.attention_on(state, query, key, value, /*scale=*/1);
      });

  head.graph = graph::Builder(model.graph.states);
  const Value embedded = head.graph.embed(ends.embedding);
  Value x = front.join(head.graph, embedded, head.graph.input(spec.hidden_size));
  const Value input = head.graph.rms_norm(x, front.input_norm);
  x = head.graph.add(
      x, gated_attention(head, prefix + "layers.0.self_attn", input, spec.attention, front.kv, state));
  x = nn::rms_norm(head, prefix + "norm", FeedForward(config)(head, prefix + "layers.0", x));
  head.graph.add_feature(x);
  const Value logits = head.graph.linear(head.graph.select_outputs(x), ends.head);
  return {.architecture = std::move(model),
          .draft_head = DraftHead{.graph = std::move(head.graph).finish(logits), .keeps_kv = true}};
}

}  // namespace scoria::models::qwen
