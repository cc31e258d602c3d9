// From a checkpoint to a graph.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/folder.h"
#include "checkpoint/quantization.h"
#include "graph/graph.h"

namespace scoria {

struct Inventory;

namespace vision {
class Vision;
}

struct LoadOptions {
  // Quantizes float matrices as they are read. A wrong mode, width or group size is an invalid_argument
  // error, and so is a checkpoint that is quantized already.
  std::optional<Quantization> quantization;
  // Seeded weights in the shapes of the config, in place of the checkpoint's.
  bool random_weights = false;
  uint64_t seed = 0;

  int kv_bits = 16;
  bool vision = false;  // load the tower, if there is one
  std::optional<int> max_image_tokens;
  // Where to find a draft head: in the checkpoint itself, or in a checkpoint that holds only one.
  bool mtp = false;
  std::filesystem::path draft_head;

  Inventory* inventory = nullptr;  // receives the tensors that the model took
};

// What the checkpoint recommends, within the ranges that the sampler takes. One that asks for greedy
// decoding has a temperature of 0.
struct SamplingDefaults {
  std::optional<float> temperature;
  std::optional<int> top_k;
  std::optional<float> top_p;
  std::optional<float> min_p;
  std::optional<float> repetition_penalty;
};

// A head that scores only the tokens of the likeliest clusters.
struct TokenClusters {
  MatrixPtr table;              // [vocabulary, the draft head's own width]
  std::vector<int32_t> tokens;  // [count, vocabulary / count]
  int count = 0;
  int chosen = 0;
};

// Guesses from the model's hidden state. Its graph is attached to the model's, and the first feature of each
// is such a state. A row takes a token and the state of the row that predicted it.
struct DraftHead {
  graph::Graph graph;
  // An MTP head has a KV state of its own, which the model's graph fills for every row that it reads. An
  // assistant only reads the model's.
  bool keeps_kv = false;
  // With these the graph has no logits. Its further features are the table's input and the clusters' scores.
  std::optional<TokenClusters> clusters;
};

// The canvas graph is attached to the model's, which is the encoder. It takes Sight::whole and, as inputs,
// the last step's soft embeddings, or zeros. Its features are those of graph::Draw, then the next soft
// embeddings.
struct Diffusion {
  graph::Graph canvas;
  int canvas_length = 0;
  int max_steps = 0;
  float first_temperature = 0;
  float last_temperature = 0;
  float entropy_bound = 0;
  float confident_entropy = 0;  // the mean below which a stable canvas is done
  int stable_steps = 0;
};

struct Model {
  std::string family;  // the config's model_type
  graph::Graph graph;
  int layers = 0;
  int vocabulary_size = 0;  // logits in a row, which may be more than the tokenizer's tokens
  int context_length = 0;
  int64_t parameter_count = 0;
  // Of config.json and generation_config.json: sorted, distinct and within the vocabulary. The tokenizer may
  // name one more.
  std::vector<int32_t> end_tokens;
  // The text of tokens that end a turn in this family, whether or not its configs list them.
  std::vector<std::string> end_markers;
  SamplingDefaults sampling;

  std::shared_ptr<const vision::Vision> vision;  // may be null
  std::optional<DraftHead> draft_head;
  std::optional<Diffusion> diffusion;
};

// With random weights, the folder's path may also name a bare config file. Reads headers and small
// vectors only: the graph's matrices keep the files open and are read when a back end compiles it.
Model load_model(const Folder& folder, const LoadOptions& options);

// Whether the checkpoint is one for LoadOptions::draft_head, and not a whole model.
bool is_draft_head(const Folder& folder, const LoadOptions& options);

}  // namespace scoria
