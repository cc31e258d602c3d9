#include <gtest/gtest.h>

#include <cmath>

#include "backend/reference/reference_backend.h"
#include "checkpoint/tensor_files.h"
#include "models/model.h"
#include "support/errors.h"
#include "support/fuzz.h"
#include "support/temporary_folder.h"

namespace scoria::testing {
namespace {

constexpr ErrorKind kInvalid = ErrorKind::invalid_model;
constexpr ErrorKind kUnsupported = ErrorKind::unsupported;
const std::string kUp = "model.layers.0.mlp.up_proj";
const std::string kDown = "model.layers.0.mlp.down_proj";

// Keys, and their values as JSON text.
using Settings = std::map<std::string, std::string>;

std::string to_json(const Settings& settings) {
  std::string text;
  for (const auto& [key, value] : settings)
    text += formatted(R"({}"{}":{})", text.empty() ? "" : ",", key, value);
  return "{" + text + "}";
}

std::string format_of(const Model& model, const std::string& module) {
  for (const MatrixPtr& matrix : matrices_of(model.graph)) {
    if (matrix->name == module) return to_string(matrix->format);
  }
  return "absent";
}

// A one-layer Llama, which each test changes before it is written and loaded.
class Load : public ::testing::Test {
 protected:
  Load() {
    for (const char* norm : {"norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"}) {
      tensors_[formatted("model.{}.weight", norm)] = {"BF16", {64}};
    }
    for (const char* part : {"q", "k", "v", "o"}) {
      tensors_[formatted("model.layers.0.self_attn.{}_proj.weight", part)] = {"BF16", {64, 64}};
    }
    tensors_["model.layers.0.mlp.gate_proj.weight"] = tensors_[kUp + ".weight"] = {"BF16", {96, 64}};
    tensors_[kDown + ".weight"] = {"BF16", {64, 96}};
    tensors_["model.embed_tokens.weight"] = tensors_["lm_head.weight"] = {"BF16", {10, 64}};
  }

  void store_affine(const std::string& module, int bits, int group_size) {
    const std::vector<int64_t> shape = tensors_.at(module + ".weight").shape;
    tensors_[module + ".weight"] = {"U32", {shape[0], shape[1] * bits / 32}};
    tensors_[module + ".scales"] = tensors_[module + ".biases"] = {"BF16", {shape[0], shape[1] / group_size}};
  }

  void write(const char* name, const std::string& content) const {
    write_file_atomically(folder_.path() / name, content);
  }

  Model load(Settings changes = {}) const {
    changes.insert(config_.begin(), config_.end());
    write("config.json", to_json(changes));
    write_tensors(folder_.path() / "model.safetensors", tensors_);
    return load_model(folder_.path(), options_);
  }

  ::testing::AssertionResult refuses(ErrorKind kind, std::string_view cause,
                                     const Settings& changes = {}) const {
    return fails_with(kind, cause, [&] { load(changes); });
  }

  std::string warnings(const Settings& changes = {}) const {
    ::testing::internal::CaptureStderr();
    EXPECT_NO_THROW(load(changes));
    return ::testing::internal::GetCapturedStderr();
  }

  TemporaryFolder folder_;
  Settings config_ = {{"model_type", R"("llama")"}, {"hidden_size", "64"},      {"intermediate_size", "96"},
                      {"num_attention_heads", "2"}, {"num_hidden_layers", "1"}, {"vocab_size", "10"}};
  TestTensors tensors_;
  LoadOptions options_;
};

TEST_F(Load, DescribesTheModel) {
  const Model model = load({{"max_position_embeddings", "4096.0"}, {"rope_scaling", "null"}});
  EXPECT_EQ(model.family, "llama");
  EXPECT_EQ(model.vocabulary_size, 10);
  EXPECT_EQ(model.context_length, 4096);
  EXPECT_EQ(model.parameter_count, data_of(tensors_).size() / 2);
  EXPECT_TRUE(model.end_tokens.empty());
  EXPECT_FALSE(model.sampling.temperature);
  const char* yarn = R"({"type":"yarn","factor":4,"original_max_position_embeddings":2048})";
  EXPECT_EQ(load({{"rope_scaling", yarn}}).context_length, 8192);
}

TEST_F(Load, ReadsANestedConfigAndPrefixedTensors) {
  TestTensors prefixed;
  for (const auto& [name, tensor] : tensors_) prefixed["language_model." + name] = tensor;
  tensors_ = prefixed;
  config_["eos_token_id"] = "4";
  config_ = {{"model_type", R"("llama")"},
             {"text_config", to_json(config_)},
             {"hidden_size", "1"},
             {"tie_word_embeddings", "true"},
             {"eos_token_id", "3"}};
  const Model model = load();
  EXPECT_EQ(format_of(model, "lm_head"), "absent");
  EXPECT_EQ(model.end_tokens, (std::vector{3, 4}));
  EXPECT_TRUE(refuses(kInvalid, "'text_config.hidden_size'", {{"text_config", R"({"hidden_size":0})"}}));
}

TEST_F(Load, RefusesWrongAndAbsurdSettings) {
  const char* cases[][3] = {
      {"hidden_size", "null", "'hidden_size' in 'config.json' is missing; expected an integer from 1 to"},
      {"hidden_size", R"("64")", "is '64'; expected an integer"},
      {"hidden_size", "64.5", "is 64.5"},
      {"hidden_size", "4294967360", "is 4294967360"},
      {"vocab_size", "1e300", "'vocab_size'"},
      {"intermediate_size", "-96", "is -96"},
      {"num_hidden_layers", "1000000000", "'num_hidden_layers'"},
      {"num_attention_heads", "0", "'num_attention_heads'"},
      {"num_attention_heads", "128", "heads of an even size"},
      {"num_key_value_heads", "3", "a divisor of num_attention_heads"},
      {"head_dim", "33", "heads of an even size"},
      {"max_position_embeddings", "0", "'max_position_embeddings'"},
      {"rms_norm_eps", "-1e-5", "'rms_norm_eps'"},
      {"rope_theta", "0", "'rope_theta'"},
      {"rope_scaling", "[1]", "expected an object"},
      {"rope_scaling", R"({"rope_type":"llama3"})", "'rope_scaling.factor' in 'config.json' is missing"},
      {"tie_word_embeddings", "1", "true or false"},
      {"eos_token_id", R"([1,"2"])", "a list of integers"},
      {"model_type", "null", "'model_type'"},
  };
  for (const auto& [key, value, cause] : cases) EXPECT_TRUE(refuses(kInvalid, cause, {{key, value}})) << key;

  options_.random_weights = true;
  config_["num_hidden_layers"] = "1024";
  config_["intermediate_size"] = "524288";
  EXPECT_TRUE(refuses(kInvalid, "parameters", {{"hidden_size", "65536"}, {"head_dim", "64"}}));
}

TEST_F(Load, RefusesWhatItDoesNotRun) {
  const char* cases[][3] = {
      {"model_type", R"("mamba")", "is 'mamba'; expected a supported family: llama, qwen2, qwen3"},
      {"model_file", R"("model.py")", "never run"},
      {"hidden_act", R"("gelu")", "is 'gelu'; expected silu"},
      {"sliding_window", "512", "only full attention"},
      {"layer_types", R"(["sliding_attention"])", "only full_attention"},
      {"rope_scaling", R"({"type":"dynamic","factor":2})", "is 'dynamic'"},
      {"rope_scaling", R"({"factor":2})", "'rope_scaling.type' in 'config.json' is missing"},
      {"rope_parameters", R"({"partial_rotary_factor":0.5})", "partial_rotary_factor"},
      {"rope_traditional", "true", "rope_traditional"},
      {"quantization_config", R"({"quant_method":"awq","bits":4,"group_size":128})", "is 'awq'"},
      {"quantization_config", R"({"quant_method":"gptq"})", "is 'gptq'"},
      {"quantization_config", R"({"quant_method":"fp8"})", "is 'fp8'"},
      {"quantization", R"({"bits":7})", "7 bits"},
      {"quantization", R"({"group_size":48})", "groups of 48"},
      {"quantization", R"({"mode":"int4"})", "unknown quantization mode 'int4'"},
      {"quantization", R"({"lm_head":{"mode":"mxfp4","group_size":64}})", "4 bits in groups of 32"},
  };
  for (const auto& [key, value, cause] : cases)
    EXPECT_TRUE(refuses(kUnsupported, cause, {{key, value}})) << key;
}

TEST_F(Load, GivesQwenLayersWindowsOnlyWhereTheConfigAsks) {
  options_.random_weights = true;
  config_["sliding_window"] = "512";
  const auto window = [&](const char* in_use, const char* first_layer) {
    return longest_window(load({{"use_sliding_window", in_use}, {"max_window_layers", first_layer}}).graph);
  };
  for (const char* family : {R"("qwen2")", R"("qwen3")"}) {
    config_["model_type"] = family;
    EXPECT_EQ(window("false", "0"), 0);
    EXPECT_EQ(window("true", "1"), 0);
    EXPECT_EQ(window("true", "0"), 512);
  }
}

TEST_F(Load, NamesTheExpertTensorThatIsWrong) {
  config_["model_type"] = R"("qwen3_moe")";
  config_.insert({{"num_experts", "2"}, {"num_experts_per_tok", "1"}, {"moe_intermediate_size", "96"}});
  const std::string layer = "model.layers.0.";
  std::erase_if(tensors_, [](const auto& entry) { return entry.first.find(".mlp.") != std::string::npos; });
  tensors_[layer + "self_attn.q_norm.weight"] = tensors_[layer + "self_attn.k_norm.weight"] = {"BF16", {32}};
  tensors_[layer + "mlp.gate.weight"] = {"BF16", {2, 64}};
  EXPECT_TRUE(refuses(kInvalid, "experts.0.gate_proj.weight', which the config calls for, is missing"));
  tensors_[layer + "mlp.experts.0.gate_proj.weight"] = {"BF16", {96, 64}};
  tensors_[layer + "mlp.experts.1.gate_proj.weight"] = {"F16", {96, 64}};
  EXPECT_TRUE(refuses(kUnsupported, "experts.1.gate_proj' is f16; expected one format"));
  tensors_[layer + "mlp.experts.gate_up_proj"] = {"BF16", {2, 64, 192}};
  EXPECT_TRUE(refuses(kInvalid, "is BF16 [2, 64, 192]; expected the config's shape, [2, 192, 64]"));
}

TEST_F(Load, NamesTheTensorThatIsWrong) {
  EXPECT_TRUE(refuses(kInvalid,
                      "'model.layers.1.input_layernorm.weight', which the config calls for, is missing",
                      {{"num_hidden_layers", "2"}}));
  EXPECT_TRUE(refuses(kInvalid, "is BF16 [96, 64]; expected the config's shape, [128, 64]",
                      {{"intermediate_size", "128"}}));
  tensors_["model.layers.0.self_attn.q_proj.bias"] = {"BF16", {64}};
  EXPECT_TRUE(refuses(kInvalid, "q_proj.bias' in 'model.safetensors' has no place"));
  tensors_["model.norm.weight"] = {"BF16", {1, 64}};
  EXPECT_TRUE(refuses(kInvalid, "'model.norm.weight' in 'model.safetensors' is BF16 [1, 64]"));
  tensors_[kUp + ".weight"].type = "I8";
  EXPECT_TRUE(refuses(kUnsupported, "is I8 [96, 64]; expected BF16, F16 or F32"));
  write_tensors(folder_.path() / "model-old.safetensors", {{"lm_head.weight", {"BF16", {10, 64}}}});
  EXPECT_TRUE(refuses(kInvalid, "repeats 'lm_head.weight' in 'model-old.safetensors'"));
}

TEST_F(Load, ATiedHeadIsTheEmbedding) {
  const auto is_tied = [](const Model& model) {
    return std::get<graph::Embed>(model.graph.operations.front()).table ==
           std::get<graph::Linear>(model.graph.operations.back()).weight;
  };
  tensors_["model.layers.0.self_attn.rotary_emb.inv_freq"] = {"F32", {16}};
  EXPECT_FALSE(is_tied(load()));
  EXPECT_TRUE(is_tied(load({{"tie_word_embeddings", "true"}})));
  const TestTensors both = tensors_;
  tensors_.erase("model.embed_tokens.weight");
  EXPECT_TRUE(is_tied(load({{"tie_word_embeddings", "true"}})));
  tensors_ = both;
  tensors_.erase("lm_head.weight");
  EXPECT_TRUE(is_tied(load()));
  EXPECT_TRUE(refuses(kInvalid, "'lm_head.weight'", {{"tie_word_embeddings", "false"}}));
}

TEST_F(Load, ResolvesQuantizationForEachTensor) {
  store_affine(kUp, 8, 64);
  store_affine(kDown, 3, 32);
  tensors_["lm_head.weight"] = {"U32", {10, 8}};
  tensors_["lm_head.scales"] = {"U8", {10, 2}};
  // An entry without a mode is affine, with affine's defaults, whatever the top of the object says.
  config_["quantization"] = R"({"mode":"mxfp4","bits":4,"group_size":32,"model.embed_tokens":false,
      "language_model.model.layers.0.mlp.up_proj":{"bits":8},
      "model.layers.0.mlp.down_proj":{"bits":3,"group_size":32}})";
  EXPECT_EQ(warnings(), "");
  const Model model = load();
  EXPECT_EQ(format_of(model, kUp), "affine8-g64-bf16");
  EXPECT_EQ(format_of(model, kDown), "affine3-g32-bf16");
  EXPECT_EQ(format_of(model, "lm_head"), "mxfp4");
  EXPECT_EQ(format_of(model, "model.embed_tokens"), "bf16");
}

TEST_F(Load, ChecksQuantizationAgainstShapes) {
  store_affine(kUp, 8, 32);
  // 4 bits in groups of 64 have the same ratio of words to scales.
  const char* contradiction = "is stored as affine8-g32-bf16, but the config's quantization says";
  EXPECT_TRUE(refuses(kInvalid, contradiction));
  EXPECT_TRUE(refuses(kInvalid, contradiction, {{"quantization", R"({"bits":4,"group_size":64})"}}));
  store_affine("lm_head", 4, 64);
  EXPECT_NE(warnings({{"quantization", R"({"bits":4})"}}).find(contradiction), std::string::npos);
  for (const char* entry : {"false", "true", R"({"bits":8})"}) {
    EXPECT_TRUE(refuses(kInvalid, contradiction, {{"quantization", to_json({{kUp, entry}})}}));
  }
  EXPECT_TRUE(refuses(kInvalid, "is stored as bf16", {{"quantization", to_json({{kDown, "true"}})}}));
}

TEST_F(Load, RefusesQuantizedTensorsThatFitNoFormat) {
  config_["quantization"] = R"({"bits":4,"group_size":32})";
  store_affine(kUp, 4, 32);
  const TestTensors sound = tensors_;
  const std::tuple<const char*, std::optional<TestTensor>, const char*> cases[] = {
      {".weight", TestTensor{"U32", {96, 14}}, "packed into U32"},
      {".weight", TestTensor{"BF16", {96, 8}}, "packed into U32"},
      {".scales", TestTensor{"BF16", {96, 4}}, "a scale for every 32, 64 or 128 columns"},
      {".scales", TestTensor{"BF16", {95, 2}}, "a scale for every 32, 64 or 128 columns"},
      {".scales", TestTensor{"U8", {96, 2}}, "none beside U8 scales"},
      {".biases", TestTensor{"F16", {96, 2}}, "the type and shape of its scales"},
      {".scales", std::nullopt, "it has no scales"},
      {".biases", std::nullopt, "biases beside it"},
  };
  for (const auto& [part, replacement, cause] : cases) {
    tensors_ = sound;
    tensors_.erase(kUp + part);
    if (replacement) tensors_[kUp + part] = *replacement;
    EXPECT_TRUE(refuses(kInvalid, cause)) << cause;
  }
}

TEST_F(Load, QuantizesFloatMatricesThatHaveWholeGroups) {
  options_.quantization = {.bits = 5};
  EXPECT_NE(warnings().find(kDown), std::string::npos);
  const Model model = load();
  EXPECT_EQ(format_of(model, kUp), "affine5-g64-bf16");
  EXPECT_EQ(format_of(model, kDown), "bf16");

  store_affine(kUp, 4, 64);
  EXPECT_TRUE(refuses(ErrorKind::invalid_argument, "quantized already", {{"quantization", "{}"}}));
  options_.quantization = {.mode = "nvfp4", .bits = 8};
  EXPECT_TRUE(refuses(ErrorKind::invalid_argument, "not 8 bits"));
}

TEST_F(Load, JoinsEndTokensAndReadsSamplingDefaults) {
  write("generation_config.json", R"({"eos_token_id":[7,[2,[5]],10,-1],"do_sample":true,"temperature":0.6,
                                      "top_k":20,"top_p":0.95,"min_p":0.05,"repetition_penalty":1.1})");
  const Model model = load({{"eos_token_id", "[9,2]"}});
  EXPECT_EQ(model.end_tokens, (std::vector{2, 5, 7, 9}));
  EXPECT_EQ(model.sampling.temperature, 0.6F);
  EXPECT_EQ(model.sampling.top_k, 20);
  EXPECT_EQ(model.sampling.top_p, 0.95F);
  EXPECT_EQ(model.sampling.min_p, 0.05F);
  EXPECT_EQ(model.sampling.repetition_penalty, 1.1F);

  write("generation_config.json", R"({"do_sample":false,"temperature":0.6,"top_k":-1,"top_p":7})");
  EXPECT_NE(warnings().find("'top_p' in 'generation_config.json' is 7"), std::string::npos);
  const SamplingDefaults greedy = load().sampling;
  EXPECT_EQ(greedy.temperature, 0);
  EXPECT_EQ(greedy.top_k, 0);
  EXPECT_FALSE(greedy.top_p);

  write("generation_config.json", "{");
  EXPECT_TRUE(refuses(kInvalid, "generation_config.json' is not valid JSON"));
}

TEST_F(Load, ABareConfigNeedsRandomWeights) {
  write("shapes.json", to_json(config_));
  const auto file = folder_.path() / "shapes.json";
  EXPECT_TRUE(fails_with(ErrorKind::invalid_argument, "--random-weights", [&] { load_model(file, {}); }));
  EXPECT_TRUE(fails_with(ErrorKind::not_found, "config.json", [&] { load_model(folder_.path(), {}); }));
  EXPECT_EQ(load_model(file, {.random_weights = true}).parameter_count, load().parameter_count);
}

TEST_F(Load, RandomWeightsTakeTheFormatAskedFor) {
  options_.random_weights = true;
  EXPECT_EQ(format_of(load(), kUp), "bf16");
  EXPECT_EQ(format_of(load({{"torch_dtype", R"("float16")"}}), kUp), "f16");
  EXPECT_EQ(format_of(load({{"dtype", R"("float32")"}}), kUp), "f32");
  EXPECT_TRUE(refuses(kUnsupported, "'dtype'", {{"dtype", R"("int8")"}}));
  config_["quantization"] = R"({"bits":3,"group_size":64,"lm_head":{"bits":6}})";
  EXPECT_EQ(format_of(load(), kUp), "affine3-g64-bf16");
  EXPECT_EQ(format_of(load(), kDown), "bf16");
  EXPECT_EQ(format_of(load(), "lm_head"), "affine6-g64-bf16");
  options_.quantization = {.mode = "mxfp8"};
  EXPECT_EQ(format_of(load(), "lm_head"), "mxfp8");
}

std::vector<float> last_logits(const Model& model) {
  const int32_t tokens[] = {1, 7, 3};
  const int32_t pages[] = {0};
  const Segment segment{
      .role = Role::prompt, .tokens = tokens, .pages = pages, .outputs = 1, .keep_logits = true};
  const auto backend = reference::open_backend();
  const auto program = backend->compile(model.graph, {.rows = 3, .context = 3});
  program->submit({&segment, 1});
  const std::span<const float> logits = program->wait()[0].logits;
  return {logits.begin(), logits.end()};
}

TEST_F(Load, RandomWeightsGiveModestLogitsThatFollowTheSeed) {
  config_["num_hidden_layers"] = "64";
  options_.random_weights = true;
  const std::vector<float> logits = last_logits(load());
  for (const float logit : logits) EXPECT_LT(std::abs(logit), 6);
  EXPECT_EQ(last_logits(load()), logits);
  options_.seed = 1;
  EXPECT_NE(last_logits(load()), logits);
}

TEST_F(Load, SurvivesFuzzedConfigs) {
  store_affine(kUp, 4, 32);
  config_["quantization"] = R"({"bits":4,"group_size":32,"mode":"affine","lm_head":false})";
  config_["eos_token_id"] = "[1,[2]]";
  config_["rope_scaling"] = R"({"type":"yarn","factor":4.0,"beta_fast":32,"mscale":1})";
  load();
  const std::string flat = to_json(config_);
  config_["rope_scaling"] = R"({"rope_type":"llama3","factor":8,"low_freq_factor":1,"high_freq_factor":4})";
  const std::string samples[] = {flat,
                                 to_json({{"model_type", R"("llama")"}, {"text_config", to_json(config_)}})};
  std::mt19937 random(1);
  int accepted = 0;
  for (int round = 0; round < fuzz_rounds(2000); ++round) {
    write("config.json", mutate(samples, random));
    try {
      load_model(folder_.path(), {.random_weights = round % 2 == 0});
      ++accepted;
    } catch (const Error& error) {
      ASSERT_EQ(std::string_view(error.what()).find('\n'), std::string_view::npos);
    }
  }
  EXPECT_GT(accepted, 0);
}

}  // namespace
}  // namespace scoria::testing
