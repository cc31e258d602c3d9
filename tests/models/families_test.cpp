// The published shapes in bench/configs, with random weights. test_seeded_models.py checks the mathematics.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <set>

#include "backend/reference/reference_backend.h"
#include "base/error.h"
#include "base/file.h"
#include "graph/fusion.h"
#include "models/model.h"
#include "support/errors.h"
#include "support/temporary_folder.h"

namespace scoria::testing {
namespace {

// `changes` are members of a JSON object, which replace the config's.
Model load_with(LoadOptions options, const std::string& name, const std::string& changes = "") {
  std::string text = read_file(std::filesystem::path(SCORIA_CONFIGS) / (name + ".json"), 1 << 20);
  if (!changes.empty()) text.insert(text.rfind('}'), "," + changes);
  const TemporaryFolder folder;
  write_file_atomically(folder.path() / "config.json", text);
  options.random_weights = true;
  return load_model(folder.path(), options);
}

Model load(const std::string& name, const std::string& changes = "",
           std::optional<Quantization> quantization = {}) {
  return load_with({.quantization = std::move(quantization)}, name, changes);
}

std::string fused_outline(const graph::Graph& graph) {
  std::string outline;
  for (const graph::Operation& operation : fuse(graph).operations)
    outline.append(name_of(operation)).append(" ");
  return outline;
}

TEST(PublishedShapes, HaveTheParametersThatTransformersCounts) {
  const std::map<std::string, int64_t> counts = {
      {"llama-3.2-1b", 1'235'814'400},     {"qwen2.5-0.5b-instruct", 494'032'768},
      {"qwen3-0.6b", 596'049'920},         {"qwen3-8b", 8'190'735'360},
      {"qwen3-30b-a3b", 30'532'122'624},   {"qwen3.5-2b", 1'881'825'088},
      {"qwen3.6-27b", 26'895'998'464},     {"qwen3.6-35b-a3b", 34'660'610'688},
      {"gemma-4-e2b", 4'628'569'379},      {"gemma-4-e4b", 7'463'013'418},
      {"gemma-4-26b-a4b", 25'233'141'790}, {"gemma-4-26b-a4b-mixed", 25'233'141'790},
      {"gemma-4-31b", 30'697'345'340},     {"gpt-oss-20b", 20'914'757'184},
      {"lfm2.5-1.2b", 1'170'340'608},      {"lfm2-8b-a1b", 8'339'930'560}};
  for (const auto& [name, count] : counts) EXPECT_EQ(load(name).parameter_count, count) << name;
}

TEST(PublishedShapes, DeclareTheirLayersAndStates) {
  const Model gemma = load("gemma-4-e2b");
  EXPECT_EQ(gemma.layers, 35);
  EXPECT_EQ(kv_values_per_token(gemma.graph), 3 * 2 * 512);
  EXPECT_EQ(kv_values_per_token(gemma.graph, graph::KvKind::windowed), 12 * 2 * 256);
  EXPECT_EQ(longest_window(gemma.graph), 512);
  std::set<VectorPtr> rotations;
  for (const graph::Operation& operation : gemma.graph.operations) {
    if (const auto* rope = std::get_if<graph::Rope>(&operation)) rotations.insert(rope->rotation.frequencies);
  }
  EXPECT_EQ(rotations.size(), 2);

  const Model qwen = load("qwen3.6-27b");
  EXPECT_EQ(qwen.layers, 64);
  EXPECT_EQ(qwen.graph.states.size(), 16);
  EXPECT_EQ(recurrent_values(qwen.graph), 48 * (48 * 128 * 128 + 3 * 10240));
}

TEST(PublishedShapes, FuseToFewOperations) {
  const std::pair<const char*, const char*> cases[] = {
      {"qwen3-30b-a3b", "embed linear attention linear linear route experts linear "},
      {"gpt-oss-20b", "embed linear attention linear linear route experts linear "},
      {"qwen3.5-2b", "embed linear linear convolution gated_delta rms_norm linear linear linear linear "},
      {"qwen3.5-2b", " linear attention gated_activation linear linear linear linear "},
      {"qwen3.6-35b-a3b", " rms_norm linear linear linear gated_activation linear route experts linear "},
      {"gemma-4-31b", "embed linear attention linear rms_norm linear linear rms_norm linear "},
      {"gemma-4-e4b",
       " attention linear rms_norm linear linear rms_norm linear gated_activation linear rms_norm "},
      {"gemma-4-26b-a4b", " rms_norm linear linear rms_norm linear route experts rms_norm rms_norm linear "},
      {"lfm2.5-1.2b",
       "embed linear gated_activation convolution gated_activation linear linear linear linear "}};
  for (const auto& [name, run] : cases) {
    const std::string outline = fused_outline(load(name, "", Quantization{}).graph);
    EXPECT_NE(outline.find(run), std::string::npos) << name << ": " << outline.substr(0, 400);
  }
}

std::string formats_of(const Model& model, std::string_view suffix) {
  std::set<std::string> formats;
  for (const MatrixPtr& matrix : matrices_of(model.graph)) {
    if (matrix->name.ends_with(suffix)) formats.insert(to_string(matrix->format));
  }
  return std::accumulate(formats.begin(), formats.end(), std::string());
}

TEST(PublishedShapes, TakeTheFormatsOfTheirUploads) {
  EXPECT_EQ(formats_of(load("gpt-oss-20b"), "q_proj"), "bf16");
  const Model gpt = load("gpt-oss-20b", "", Quantization{.bits = 8});
  EXPECT_EQ(formats_of(gpt, "experts.down_proj"), "mxfp4");
  EXPECT_EQ(formats_of(gpt, "q_proj"), "affine8-g64-bf16");

  const Model mixed = load("gemma-4-26b-a4b-mixed");
  EXPECT_EQ(formats_of(mixed, "switch_glu.up_proj"), "affine4-g64-bf16");
  EXPECT_EQ(formats_of(mixed, "mlp.up_proj"), "affine8-g64-bf16");

  const Model qwen = load("qwen3.6-35b-a3b", "", Quantization{});
  for (const char* steering : {"mlp.gate", "shared_expert_gate", "in_proj_a", "in_proj_b"}) {
    EXPECT_EQ(formats_of(qwen, steering), "f32");
  }
}

// Those that only `graph` has.
std::vector<std::string> own_matrices(const graph::Graph& graph, const graph::Graph& parent) {
  const std::vector<MatrixPtr> held = matrices_of(parent);
  std::vector<std::string> names;
  for (const MatrixPtr& matrix : matrices_of(graph)) {
    if (std::ranges::count(held, matrix) == 0)
      names.push_back(matrix->name.substr(matrix->name.rfind('.') + 1));
  }
  return names;
}

TEST(PublishedShapes, ACanvasSharesItsEncodersMatricesAndStates) {
  const Model model = load_with({.kv_bits = 8}, "diffusiongemma-26b-a4b");
  ASSERT_TRUE(model.diffusion);
  const graph::Graph& canvas = model.diffusion->canvas;
  EXPECT_EQ(model.parameter_count, load("gemma-4-26b-a4b").parameter_count + 2816 * (3 * 2112 + 1) + 30);
  EXPECT_EQ(own_matrices(canvas, model.graph),
            (std::vector<std::string>{"gate_proj", "up_proj", "down_proj", "embed_tokens transposed"}));
  EXPECT_EQ(canvas.states, model.graph.states);
  EXPECT_EQ(std::ranges::count(canvas.states, 8, &graph::KvState::bits), 30);
  EXPECT_EQ(fused_outline(model.graph), fused_outline(load("gemma-4-26b-a4b-mixed").graph));
  EXPECT_EQ(formats_of(model, "gate_up_proj"), "affine4-g64-bf16");
  EXPECT_EQ(formats_of(model, "embed_tokens"), "affine8-g64-bf16");

  const Model tuned = load("diffusiongemma-26b-a4b", R"("canvas_length":64,"generation_config":
      {"max_denoising_steps":9,"t_max":2,"t_min":1,"stability_threshold":3,"sampler_config":{"entropy_bound":4}})");
  const Diffusion& found = *tuned.diffusion;
  EXPECT_EQ(std::tuple(found.canvas_length, found.max_steps, found.first_temperature, found.last_temperature,
                       found.stable_steps, found.entropy_bound, found.confident_entropy),
            std::tuple(64, 9, 2.0F, 1.0F, 3, 4.0F, 0.005F));
}

TEST(PublishedShapes, AnMtpHeadAddsLittleToTheModelsOwnGraph) {
  const Model model = load_with({.kv_bits = 4, .mtp = true}, "qwen3.6-27b");
  ASSERT_TRUE(model.draft_head);
  EXPECT_EQ(own_matrices(model.draft_head->graph, model.graph),
            (std::vector<std::string>{"q_proj", "q_proj", "o_proj", "gate_proj", "up_proj", "down_proj"}));
  EXPECT_EQ(std::ranges::count(model.draft_head->graph.states, 4, &graph::KvState::bits), 17);
  const int64_t alone = weight_bytes_per_token(load("qwen3.6-27b").graph);
  EXPECT_LT(weight_bytes_per_token(model.graph) - alone, alone / 400);
  EXPECT_TRUE(fused_outline(model.graph)
                  .ends_with(" rms_norm convolution linear linear linear attention select_outputs linear "));
}

TEST(PublishedShapes, RefuseSettingsThatAreNotRun) {
  const char* cases[][3] = {
      {"qwen3.5-2b", R"("attn_output_gate":false)", "attn_output_gate"},
      {"qwen3.5-2b", R"("attention_bias":true)", "attention_bias"},
      {"qwen3.5-2b", R"("full_attention_interval":1)", "no linear_attention layer"},
      {"qwen3.5-2b", R"("num_hidden_layers":1,"layer_types":["conv"])", "layer_types has 'conv'"},
      {"gemma-4-31b", R"("use_bidirectional_attention":"all")", "causal attention"},
      {"gemma-4-31b", R"("hidden_activation":"silu")", "gelu_pytorch_tanh"},
      {"gemma-4-31b", R"("per_layer_config":{"05":{"intermediate_size":64}})", "to differ by layer"},
      {"gemma-4-31b", R"("rope_parameters":{"sliding_attention":{"rope_theta":9,"rope_type":"yarn"}})",
       "proportional"},
      {"diffusiongemma-26b-a4b", R"("tie_word_embeddings":false)", "tie_word_embeddings"},
      {"gpt-oss-20b", R"("swiglu_limit":10)", "swiglu_limit"},
      {"lfm2.5-1.2b", R"("conv_bias":true)", "conv_bias"}};
  for (const auto& row : cases) {
    EXPECT_TRUE(fails_with(ErrorKind::unsupported, row[2], [&] { load(row[0], row[1]); })) << row[1];
  }
}

TEST(PublishedShapes, RefuseSettingsThatMakeNoSense) {
  const char* cases[][3] = {
      {"qwen3-30b-a3b", R"("num_experts":4)", "'num_experts_per_tok' in 'config.json' is 8"},
      {"qwen3-30b-a3b", R"("num_experts":2048)", "from 1 to 1024"},
      {"qwen3-30b-a3b", R"("moe_intermediate_size":100)", "expected a multiple of"},
      {"qwen3.5-2b", R"("linear_num_value_heads":24)", "expected a multiple of 16"},
      {"qwen3.5-2b", R"("rope_parameters":{"partial_rotary_factor":0.001})", "rotates 0 dimensions"},
      {"gemma-4-e2b", R"("num_hidden_layers":34)", "35 entries"},
      {"gemma-4-e2b", R"("num_kv_shared_layers":33)", "no earlier layer"},
      {"gemma-4-e2b", R"("vocab_size_per_layer_input":5)", "vocab_size_per_layer_input"},
      {"gemma-4-31b", R"("num_global_key_value_heads":5)", "a divisor of num_attention_heads"},
      {"gemma-4-31b", R"("per_layer_config":{"60":{}})", "a layer's number"},
      {"gpt-oss-20b", R"("rope_scaling":null)", "'rope_scaling' in 'config.json' is missing"},
      {"gpt-oss-20b", R"("sliding_window":null)", "'sliding_window' in 'config.json' is missing"},
      {"lfm2.5-1.2b", R"("conv_L_cache":9)", "from 2 to 8"}};
  for (const auto& row : cases) {
    EXPECT_TRUE(fails_with(ErrorKind::invalid_model, row[2], [&] { load(row[0], row[1]); })) << row[1];
  }
}

constexpr int kTokens = 3 * kPageTokens;

// How many of kTokens different tokens the last router sends to each expert.
std::vector<int> last_router_loads(graph::Graph graph) {
  const auto is_route = [](const graph::Operation& operation) { return name_of(operation) == "route"; };
  graph.operations.erase(std::find_if(graph.operations.rbegin(), graph.operations.rend(), is_route).base(),
                         graph.operations.end());
  const auto route = std::get<graph::Route>(graph.operations.back());
  graph.logits = static_cast<graph::Value>(graph.values.size());
  graph.values.push_back({.width = graph[route.output].width, .rows = graph::Rows::outputs});
  graph.operations.emplace_back(graph::SelectOutputs{.input = route.output, .output = graph.logits});

  std::vector<int32_t> tokens(kTokens);
  std::iota(tokens.begin(), tokens.end(), 0);
  const int32_t pages[] = {0, 1, 2};
  const Segment segment{.role = Role::prompt,
                        .tokens = tokens,
                        .pages = pages,
                        .outputs = kTokens,
                        .keep_logits = true,
                        .window_pages = pages,
                        .state_after = 0};
  const auto backend = reference::open_backend();
  const auto program = backend->compile(
      graph,
      {.rows = kTokens, .outputs = kTokens, .context = kTokens, .pages = 3, .window_pages = 3, .states = 1});
  program->submit({&segment, 1});
  std::vector<int> loads(graph[route.scores].width);
  for (const Output& row : program->wait()) {
    for (const float expert : row.logits.first(route.routing.chosen)) ++loads[static_cast<int>(expert)];
  }
  return loads;
}

// Otherwise a benchmark would read fewer experts than a real model does.
TEST(PublishedShapes, UseRandomExpertsEvenlyAtFullDepth) {
  const std::string narrow = R"("hidden_size":128,"intermediate_size":32,"moe_intermediate_size":32,
      "shared_expert_intermediate_size":32,"num_attention_heads":2,"num_key_value_heads":1,
      "num_global_key_value_heads":1,"head_dim":64,"global_head_dim":64,"linear_num_key_heads":1,
      "linear_num_value_heads":1,"linear_key_head_dim":32,"num_local_experts":16,"num_experts_per_tok":2,
      "top_k_experts":2)";
  constexpr int kEvenLoad = kTokens * 2 / 16;
  for (const char* name :
       {"qwen3-30b-a3b", "qwen3.6-35b-a3b", "gemma-4-26b-a4b", "gpt-oss-20b", "lfm2-8b-a1b"}) {
    const auto [least, most] = std::ranges::minmax(last_router_loads(load(name, narrow).graph));
    EXPECT_GT(least, 0) << name;
    EXPECT_LT(most, 3 * kEvenLoad) << name;
  }
}

}  // namespace
}  // namespace scoria::testing
