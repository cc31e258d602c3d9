// DiffusionGemma: Gemma 4's layers, run in two ways. As the encoder they read finished text. On a canvas they
// take noisy tokens and their own last guess, and predict every position at once.
#include <algorithm>

#include "base/error.h"
#include "checkpoint/matrix_views.h"
#include "models/gemma4.h"

namespace scoria::models {
namespace {

using nn::Network;
using nn::Value;

constexpr int kMaxCanvasLength = 4096;

Value self_conditioning(Network& net, const std::string& module, Value embedded, const nn::MlpSpec& mlp) {
  const int width = net.graph.width(embedded);
  const Value guess = nn::rms_norm(net, module + ".pre_norm", net.graph.input(width));
  const Value sum = net.graph.add(embedded, nn::gated_mlp(net, module, guess, mlp));
  return net.graph.rms_norm(sum, nn::bare_norm(width, net.norm_epsilon));
}

// Every row needs its logits, so all of this runs on token rows, as a prompt's products do.
graph::Graph finish_canvas(graph::Builder graph, const nn::Ends& ends, const nn::DecoderSpec& spec, Value x) {
  const Value logits =
      graph.soft_cap(graph.linear(graph.rms_norm(x, ends.final_norm), ends.head), *spec.logit_cap);
  const Value probabilities = graph.softmax(logits);
  graph.add_feature(graph.draw(probabilities));
  const Value mean = graph.linear(probabilities, transposed_as_bf16(ends.embedding));
  graph.add_feature(graph.add(mean, mean, spec.embedding_scale / 2));
  const Value outputs = graph.select_outputs(logits);
  return std::move(graph).finish(outputs);
}

// Where the recorded layers differ between the two graphs.
struct Differences {
  Value conditioned{};                                   // the first layer's input
  std::vector<std::pair<Value, float>> encoder_scalars;  // by each layer's output
};

// The layers are recorded once, as the canvas runs them, so that both graphs have the very same matrices.
void turn_into_encoder(graph::Graph& graph, const Differences& differences, bool takes_images) {
  std::vector<graph::Operation>& operations = graph.operations;
  const auto writer = [&](Value value) { return std::ranges::find(operations, value, graph::output_of); };
  operations.erase(operations.begin() + 1, writer(differences.conditioned) + 1);
  auto& embed = std::get<graph::Embed>(operations.front());
  embed.output = differences.conditioned;
  embed.takes_inputs = takes_images;
  for (const auto& [output, scalar] : differences.encoder_scalars)
    std::get<graph::Add>(*writer(output)).scale = scalar;
}

}  // namespace

Parts diffusion_gemma(const Config& config, Weights& weights, const Wanted& wanted) {
  nn::DecoderSpec spec = gemma::read_decoder(config);
  if (spec.tied_head == false) config.refuse(ErrorKind::unsupported, "tie_word_embeddings", "true");
  spec.root = "model.decoder";
  spec.final_norm = "model.decoder.norm";
  spec.logit_cap = spec.logit_cap.value_or(30);
  Diffusion diffusion{.canvas_length =
                          config.find_integer("canvas_length", 1, kMaxCanvasLength).value_or(256)};

  gemma::Stack stack(config, spec, gemma::Variant::diffusion);
  Differences differences;
  const nn::Layer layers = [&](Network& net, int index, const std::string& layer, Value x) {
    if (index == 0) {
      x = differences.conditioned =
          self_conditioning(net, "model.decoder.self_conditioning", x, gemma::read_gelu_mlp(config));
    }
    x = stack(net, index, layer, x);
    const std::string scalar = formatted("model.encoder.language_model.layers.{}.layer_scalar", index);
    differences.encoder_scalars.emplace_back(x,
                                             weights.vector(scalar, 1, Weights::VectorKind::gain)->front());
    return x;
  };
  Architecture encoder =
      nn::decoder(weights, spec, layers, [&](Network& net, const nn::Ends& ends, Value, Value x) {
        diffusion.canvas = finish_canvas(net.graph, ends, spec, x);
      });
  turn_into_encoder(encoder.graph, differences, wanted.images);
  // The first holds copies of the decoder's tensors, if a writer has kept them.
  for (const char* module : {"encoder.language_model", "encoder.vision_tower", "encoder.embed_vision"})
    weights.skip(module);
  return {.architecture = std::move(encoder), .diffusion = std::move(diffusion)};
}

}  // namespace scoria::models
