#include "engine/core.h"

#include <algorithm>
#include <future>
#include <map>

#include "backend/devices.h"
#include "engine/diffusion/setup.h"
#include "engine/identity.h"
#include "engine/placement.h"
#include "engine/speculation/setup.h"
#include "engine/validation.h"
#include "models/model.h"

namespace scoria {
namespace {

engine::TextCodec load_codec(const Folder& folder, const EngineOptions& options) {
  if (options.random_weights && !folder.has("tokenizer.json")) return {};
  return engine::TextCodec(folder);
}

std::string commonest_format(const graph::Graph& graph) {
  std::map<std::string, int64_t> weights;
  for (const MatrixPtr& matrix : graph::matrices_of(graph)) {
    weights[to_string(matrix->format)] += matrix->rows * matrix->columns;
  }
  return std::ranges::max_element(weights, {}, [](const auto& entry) { return entry.second; })->first;
}

DeviceInfo describe(const DeviceDescription& device) {
  return {.id = device.id,
          .name = device.name,
          .kernels = device.kernels,
          .memory_bytes = device.memory_bytes,
          .automatic = device.rank >= 0};
}

// Those that only the tokenizer can tell. `end_tokens` stays sorted.
void add_end_tokens(const engine::TextCodec& codec, const Model& model, std::vector<Token>& end_tokens) {
  if (!codec.has_tokenizer()) return;
  const auto add = [&](std::optional<Token> token) {
    if (token && !std::ranges::binary_search(end_tokens, *token)) {
      end_tokens.insert(std::ranges::lower_bound(end_tokens, *token), *token);
    }
  };
  add(codec.end_token());
  for (const std::string& marker : model.end_markers) add(codec.tokenizer().token_id(marker));
}

EngineInfo describe(const Model& model, const engine::Placement& placement, const EngineOptions& options) {
  return {
      .model = {.family = model.family,
                .weight_format = commonest_format(model.graph),
                .parameters = model.parameter_count,
                .layers = model.layers,
                .vocabulary = model.vocabulary_size,
                .context_length = model.context_length,
                .weight_bytes_per_token = graph::weight_bytes_per_token(model.graph),
                .end_tokens = model.end_tokens,
                .sampling_defaults = {.temperature = model.sampling.temperature,
                                      .top_k = model.sampling.top_k,
                                      .top_p = model.sampling.top_p,
                                      .min_p = model.sampling.min_p,
                                      .repetition_penalty = model.sampling.repetition_penalty},
                .max_image_tokens = model.vision ? model.vision->conventions().max_tokens : 0,
                .canvas_length = model.diffusion ? model.diffusion->canvas_length : 0},
      .device = describe(placement.device),
      .memory = placement.memory,
      .numerics = engine::describe_numerics(placement.device, options),
  };
}

// An image and the markers around it belong to their message.
std::vector<int> boundaries_of(const engine::Task& task, const engine::TextCodec& codec,
                               const ModelInfo& model) {
  constexpr Token kInMessage = -1;
  std::vector<Token> tokens = task.tokens;
  for (const engine::PromptImage& image : task.images) {
    std::fill(tokens.begin() + std::max(image.start - 1, 0),
              tokens.begin() + std::min<size_t>(image.end() + 1, tokens.size()), kInMessage);
  }
  return engine::find_boundaries(tokens, model.end_tokens, [&](Token token) {
    return token != kInMessage && codec.has_tokenizer() && codec.tokenizer().is_marker(token);
  });
}

// Takes the tokens as if they had just been sampled. If they are the whole reply, only the prompt is left.
void resume(std::span<const Token> tokens, engine::Task& task, engine::ReplyWriter& writer) {
  if (tokens.empty()) return;
  writer.resume(tokens);
  if (writer.has_stopped() || tokens.size() == task.max_tokens) {
    task.max_tokens = 0;
    task.denoiser = nullptr;
    return;
  }
  if (task.denoiser)
    tokens = tokens.first(task.denoiser->resume(static_cast<int>(task.tokens.size()), tokens));
  task.resumed = static_cast<int>(tokens.size());
  for (const Token token : tokens) {
    task.tokens.push_back(token);
    task.edits.count_generated(token);
    if (task.constraint) task.constraint->append(token);
  }
}

}  // namespace

std::vector<DeviceInfo> list_devices() {
  std::vector<DeviceInfo> devices;
  for (const DeviceDescription& device : available_devices()) devices.push_back(describe(device));
  return devices;
}

EngineInfo inspect(const EngineOptions& options) {
  engine::validate(options);
  const Model model =
      load_model(options.model, engine::with_draft_head(options.speculation, engine::load_options(options)));
  const std::unique_ptr<Model> draft =
      engine::load_draft_model(options.speculation, engine::text_load_options(options));
  return describe(model, engine::place(model, options, draft.get()), options);
}

engine::Core::Core(const EngineOptions& options, std::unique_ptr<Backend> chosen_backend) {
  validate(options);
  if (options.prefix_cache && !options.disk_cache.folder.empty()) stored_prefixes.emplace(options.disk_cache);
  HashedCheckpoint checkpoint = open_checkpoint(options);
  const std::string checked_hash = checkpoint.hash;
  if (stored_prefixes && checked_hash.empty()) {
    checkpoint = stored_prefixes->identify(options.model, hash_options(options));
  }
  const std::shared_future<TextCodec> loading_codec =
      std::async(std::launch::async, load_codec, std::cref(checkpoint.folder), std::cref(options));
  const Model model =
      load_model(checkpoint.folder, with_draft_head(options.speculation, load_options(options)));
  const std::unique_ptr<Model> draft = load_draft_model(options.speculation, text_load_options(options));
  if (draft) check_draft_tokenizer(options, loading_codec.get());
  Placement placement = chosen_backend ? place(model, options, std::move(chosen_backend), draft.get())
                                       : place(model, options, draft.get());
  require_fit(placement, options);
  info = describe(model, placement, options);
  info.model_hash = checked_hash;
  backend = std::move(placement.backend);
  // A missing tokenizer has shown by now, and need not wait for the weights to be reported.
  if (loading_codec.wait_for(std::chrono::seconds(0)) == std::future_status::ready) loading_codec.get();
  program = backend->compile(model.graph, placement.scheduling.capacity);
  speculator = make_speculator(model, draft.get(), *backend, *program, placement.scheduling.capacity);
  const Capacity& capacity = placement.scheduling.capacity;
  if (model.diffusion) {
    canvas_program =
        program->attach(model.diffusion->canvas, canvas_capacity(capacity, placement.scheduling.canvas_rows));
    denoising = default_rules(model, capacity.context);
  }
  if (model.vision) {
    image_intake = ImageIntake(model.vision, options.prefix_cache);
    image_feeder.emplace(model.vision->compile(*backend), graph::input_width(model.graph), capacity);
  }

  if (stored_prefixes) {
    stored_prefixes->bind(checkpoint.hash, info.numerics,
                          backend->estimate(model.graph, placement.scheduling.capacity),
                          placement.scheduling);
  }

  codec = loading_codec.get();
  add_end_tokens(codec, model, info.model.end_tokens);
  loop.emplace(*program, StepLoopOptions{.scheduling = placement.scheduling,
                                         .steps_in_flight = placement.steps_in_flight,
                                         .max_queue = options.max_queue,
                                         .on_step = options.on_step,
                                         .wipes = options.wipe_memory,
                                         .stored_prefixes = stored_prefixes ? &*stored_prefixes : nullptr,
                                         .speculator = speculator.get(),
                                         .images = image_feeder ? &*image_feeder : nullptr,
                                         .canvas_program = canvas_program.get()});
}

RequestHandle engine::Core::submit(const Request& request, std::vector<Token> tokens, EventCallback on_event,
                                   Clock::time_point submitted) {
  Task task = make_task(request, std::move(tokens), info);
  task.constraint = constraints.make(request, task.tokens);
  task.sampling.masks = task.constraint.get();
  if (denoising) task.denoiser = make_denoiser(*denoising, request, task);
  ReplyWriter writer(request, task.tokens, codec, info.model.end_tokens, submitted);
  image_intake.decode(request.prompt, task);
  for (const PromptImage& image : task.images) writer.count_image_tokens(image.tokens());
  task.boundaries = boundaries_of(task, codec, info.model);
  if (stored_prefixes) task.stored_pages = stored_prefixes->stored_pages(task);
  resume(request.resumed_tokens, task, writer);
  RequestHandle handle;
  handle.control_ = loop->submit(std::move(task), std::move(writer), std::move(on_event));
  return handle;
}

}  // namespace scoria
