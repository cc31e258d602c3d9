// Shows each step of a diffusion reply, for test_denoising.py.
//
// Usage: denoising_trace MODEL DEVICE SAMPLER TEMPERATURE SEED MAX_TOKENS TOKEN... Standard output is the
// reply as 32-bit integers, then the logits of every canvas row as floats. SAMPLER is "entropy-bound", or
// else the threshold of the other.
#include <cstdio>
#include <iostream>

#include "base/error.h"
#include "engine/diffusion/setup.h"
#include "engine/identity.h"
#include "engine/placement.h"
#include "engine/validation.h"

namespace scoria::engine {
namespace {

template <typename Item>
void put(std::span<const Item> items) {
  std::fwrite(items.data(), sizeof(Item), items.size(), stdout);
}

// The engine's own steps, on a canvas program that can give logits. Returns the reply.
std::vector<Token> put_logits(const EngineOptions& options, const Request& request, const EngineInfo& info) {
  const Model model = load_model(options.model, load_options(options));
  const Placement placement = place(model, options);
  const SchedulerOptions& scheduling = placement.scheduling;
  Capacity capacity = canvas_capacity(scheduling.capacity, scheduling.canvas_rows);
  capacity.outputs = capacity.rows;
  const std::unique_ptr<Program> encoder = placement.backend->compile(model.graph, scheduling.capacity);
  const std::unique_ptr<Program> canvas = encoder->attach(model.diffusion.value().canvas, capacity);

  Task task = make_task(request, std::get<TokenPrompt>(request.prompt).tokens, info);
  task.denoiser = make_denoiser(default_rules(model, capacity.context), request, task);
  Scheduler scheduler(scheduling);
  scheduler.add(std::move(task));
  std::vector<Token> reply;
  for (Step step = scheduler.plan(); !step.empty(); step = scheduler.plan()) {
    Segment segment = step[0];
    segment.keep_logits = scheduler.is_canvas_step();
    segment.outputs = segment.keep_logits ? static_cast<int>(segment.tokens.size()) : 0;
    Program& program = segment.keep_logits ? *canvas : *encoder;
    program.submit({&segment, 1});
    for (const Output& output : program.wait()) put(output.logits);
    for (const RowResult& result : scheduler.retire({})) {
      if (result.kind == RowResult::Kind::generated) reply.push_back(result.token);
    }
  }
  return reply;
}

void trace(const std::vector<std::string>& words) {
  EngineOptions options{
      .model = words.at(0), .device = words.at(1), .threads = 1, .max_context = 256, .max_batch = 1};
  options.vision = false;
  TokenPrompt prompt;
  for (size_t i = 6; i < words.size(); ++i) prompt.tokens.push_back(std::stoi(words[i]));
  Request request{.prompt = prompt,
                  .max_tokens = std::stoi(words.at(5)),
                  .sampling = {.temperature = std::stof(words[3]), .seed = std::stoull(words[4])},
                  .ignore_end_tokens = true};
  if (words[2] != "entropy-bound") {
    request.diffusion = {.sampler = DiffusionOptions::Sampler::confidence_threshold,
                         .min_canvas_length = 1,
                         .threshold = std::stof(words[2])};
  }
  Engine engine(options);
  const std::vector<Token> reply = engine.generate(request).tokens;
  put<Token>(reply);
  invariant(put_logits(options, request, engine.info()) == reply,
            "the logits are those of the engine's reply");
}

}  // namespace
}  // namespace scoria::engine

int main(int argc, char** argv) try {
  scoria::engine::trace({argv + 1, argv + argc});
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
