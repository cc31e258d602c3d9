// Gemma 4's assistant: a few narrow layers that have only queries, and read the model's last sliding and last
// full KV.
#include <algorithm>

#include "base/error.h"
#include "models/gemma4.h"

namespace scoria::models::gemma {
namespace {

using nn::Value;

TokenClusters read_clusters(const Config& config, Weights& weights, MatrixPtr table) {
  const auto vocabulary = static_cast<int>(table->rows);
  const int count = config.find_integer("num_centroids", 1, vocabulary).value_or(2048);
  if (vocabulary % count != 0)
    config.refuse(ErrorKind::invalid_model, "num_centroids", "a divisor of vocab_size");
  return {
      .table = std::move(table),
      .tokens = weights.permutation("masked_embedding.token_ordering", vocabulary),
      .count = count,
      .chosen = config.find_integer("centroid_intermediate_top_k", 1, count).value_or(std::min(32, count))};
}

}  // namespace

DraftHead assistant(const HeadCheckpoint& checkpoint, const graph::Graph& model, const nn::DecoderSpec& spec,
                    const MatrixPtr& embedding) {
  const Config config = checkpoint.config.text_model();
  expect_drafted_size(config, "backbone_hidden_size", spec.hidden_size);
  expect_drafted_size(config, "vocab_size", spec.vocabulary_size);
  const nn::DecoderSpec own = read_decoder(config);
  Weights& weights = *checkpoint.weights;
  nn::Network net{
      .weights = weights, .norm_epsilon = own.norm_epsilon, .graph = graph::Builder(model.states)};
  Stack stack(config, own, Variant::assistant);
  stack.follow(model.states);

  const nn::PairProjection join(
      weights.matrix("pre_projection", own.hidden_size, int64_t{2} * spec.hidden_size));
  const Value embedded = net.graph.embed(embedding, spec.embedding_scale);
  Value x = join(net.graph, embedded, net.graph.input(spec.hidden_size));
  for (int index = 0; index < own.layers; ++index)
    x = stack(net, index, formatted("model.layers.{}", index), x);
  x = nn::rms_norm(net, "model.norm", x);
  net.graph.add_feature(nn::linear(net, "post_projection", x, spec.hidden_size));

  const bool tied = checkpoint.config.find_flag("tie_word_embeddings").value_or(true);
  MatrixPtr head =
      weights.matrix(tied ? "model.embed_tokens" : "lm_head", own.vocabulary_size, own.hidden_size);
  for (const char* unused : {"model.embed_tokens", "lm_head"}) weights.skip(unused);
  if (!config.find_flag("use_ordered_embeddings").value_or(false)) {
    const Value logits = net.graph.linear(net.graph.select_outputs(x), std::move(head));
    return {.graph = std::move(net.graph).finish(logits)};
  }
  TokenClusters clusters = read_clusters(config, weights, std::move(head));
  net.graph.add_feature(x);
  net.graph.add_feature(nn::precise_linear(net, "masked_embedding.centroids", x, clusters.count, false,
                                           Weights::MatrixKind::router));
  return {.graph = std::move(net.graph).finish(), .clusters = std::move(clusters)};
}

}  // namespace scoria::models::gemma
