// Writes a model's logits for given tokens, for tests and tools to compare with other implementations.
//
// Each line of standard input is a job:
//   {"model": FOLDER, "device": "cpu", "tokens": [...], "output": FILE, "role": "prompt" or "generated",
//    "chunk": ROWS_IN_A_STEP, "quantization": {"mode": "affine", "bits": 4, "group_size": 64}}
// Each gets one line of standard output in reply: {} once FILE holds [tokens, vocabulary] in f32, or
// {"error": MESSAGE}, or {"no_device": MESSAGE}.
// For a diffusion model, "canvases": [[...], ...] follow the tokens one at a time, at "temperature", each
// with the soft embeddings of the one before. "canvas_output" gets each row's logits and then its features.
// Consecutive jobs on the same model and device share one compiled program where they can. With recurrent
// layers, a prompt's chunks are rounded up to whole pages.
#include <fstream>
#include <iostream>
#include <map>
#include <nlohmann/json.hpp>
#include <numeric>

#include "backend/devices.h"
#include "base/error.h"
#include "base/integers.h"
#include "base/json.h"
#include "models/model.h"

namespace scoria {
namespace {

constexpr int kMaxChunk = 128;
constexpr int kFewestRows = 64;

Role role_of(const Json& job) {
  return job.value("role", "prompt") == "prompt" ? Role::prompt : Role::generated;
}

int chunk_of(const Json& job) {
  return std::clamp(job.value("chunk", kMaxChunk), 1, kMaxChunk);
}

LoadOptions load_options(const Json& job) {
  const Json settings = job.value("quantization", Json());
  if (settings.is_null()) return {};
  Quantization quantization{.mode = settings.value("mode", "affine")};
  if (settings.contains("bits")) quantization.bits = settings["bits"].get<int>();
  if (settings.contains("group_size")) quantization.group_size = settings["group_size"].get<int>();
  return {.quantization = quantization};
}

void write(std::ofstream& file, std::span<const float> values) {
  file.write(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

int canvas_length_of(const Json& job) {
  return job.contains("canvases") ? static_cast<int>(job["canvases"].at(0).size()) : 0;
}

void write_canvases(Program& program, const graph::Graph& graph, const Json& job, Segment segment) {
  const int rows = canvas_length_of(job);
  const int input_width = graph::input_width(graph);
  const int feature_width = graph::feature_width(graph);
  std::vector<float> inputs(rows * input_width);
  std::vector<float> features(rows * feature_width);
  segment.outputs = rows;
  segment.keep_logits = true;
  segment.sight = Sight::whole;
  segment.inputs = inputs;
  segment.features = features;
  segment.denoising.temperature = job.at("temperature").get<float>();

  std::ofstream file(job.at("canvas_output").get<std::string>(), std::ios::binary);
  for (const auto& tokens : job["canvases"].get<std::vector<std::vector<int32_t>>>()) {
    segment.tokens = tokens;
    program.submit({&segment, 1});
    const std::span<const Output> outputs = program.wait();
    for (int row = 0; row < rows; ++row) {
      const std::span<const float> own = segment.features.subspan(row * feature_width, feature_width);
      write(file, outputs[row].logits);
      write(file, own);
      std::ranges::copy(own.last(input_width), &inputs[row * input_width]);
    }
  }
}

void write_logits(Program& program, const Model& model, const Capacity& capacity, const Json& job) {
  const graph::Graph& graph = model.graph;
  const auto tokens = job.at("tokens").get<std::vector<int32_t>>();
  const Role role = role_of(job);
  const bool in_pages = role == Role::prompt && !graph.recurrent_states.empty();
  const size_t chunk = round_up(chunk_of(job), in_pages ? kPageTokens : 1);
  std::vector<int32_t> pages(capacity.pages);
  std::iota(pages.rbegin(), pages.rend(), 0);
  const int window = graph::longest_window(graph);
  std::vector<int32_t> window_pages(window > 0 ? pages.size() : 0);
  std::iota(window_pages.begin(), window_pages.end(), 0);
  const int32_t state = graph.recurrent_states.empty() ? kNoState : 0;

  const auto path = job.at("output").get<std::string>();
  std::ofstream file(path, std::ios::binary);
  for (size_t start = 0; start < tokens.size(); start += chunk) {
    const auto rows = std::span(tokens).subspan(start, std::min(chunk, tokens.size() - start));
    if (window > 0) {
      std::fill_n(window_pages.begin(), first_window_page(static_cast<int>(start), window), kNoPage);
    }
    const Segment segment{.slot = 0,
                          .role = role,
                          .start = static_cast<int>(start),
                          .tokens = rows,
                          .pages = pages,
                          .outputs = static_cast<int>(rows.size()),
                          .keep_logits = true,
                          .window_pages = window_pages,
                          .state_before = start == 0 ? kNoState : state,
                          .state_after = state};
    program.submit({&segment, 1});
    for (const Output& output : program.wait()) write(file, output.logits);
  }
  if (!file.flush()) fail(ErrorKind::io, "cannot write {}", printable(path));
  if (!model.diffusion || !job.contains("canvases")) return;
  const graph::Graph& canvas = model.diffusion->canvas;
  write_canvases(*program.attach(canvas, capacity), canvas, job,
                 {.role = Role::prompt,
                  .start = static_cast<int>(tokens.size()),
                  .pages = pages,
                  .window_pages = window_pages});
}

class Worker {
 public:
  Json run(const Json& job) {
    const auto device = job.at("device").get<std::string>();
    try {
      if (!backends_[device]) backends_[device] = open_backend(device, {.poison_memory = true});
    } catch (const Error& error) {
      return {{error.kind() == ErrorKind::device ? "error" : "no_device", error.what()}};
    }
    try {
      compile(*backends_[device], job);
      write_logits(*program_, model_, capacity_, job);
    } catch (const Error& error) {
      program_.reset();
      return {{"error", error.what()}};
    }
    return Json::object();
  }

 private:
  void compile(Backend& backend, const Json& job) {
    const auto context = static_cast<int>(job.at("tokens").size()) + canvas_length_of(job);
    // No more than the job needs, since a GPU compiles kernels for each power of two up to these.
    const int rows = chunk_of(job) <= kFewestRows ? kFewestRows : kMaxChunk;
    const int sequences = role_of(job) == Role::generated ? chunk_of(job) : 1;  // rows that share a pass
    const Json key = {job.at("model"), job.at("device"), job.value("quantization", Json()), context, rows,
                      sequences};
    if (program_ && key == program_key_) return;
    program_.reset();
    model_ = load_model(job.at("model").get<std::string>(), load_options(job));
    const int pages = ceil_div(context, kPageTokens);
    capacity_ = {.rows = rows,
                 .sequences = sequences,
                 .outputs = rows,
                 .context = context,
                 .pages = pages,
                 .window_pages = graph::longest_window(model_.graph) > 0 ? pages : 0,
                 .states = model_.graph.recurrent_states.empty() ? 0 : 1};
    program_ = backend.compile(model_.graph, capacity_);
    program_key_ = key;
  }

  std::map<std::string, std::unique_ptr<Backend>> backends_;
  Model model_;
  Capacity capacity_;
  std::unique_ptr<Program> program_;
  Json program_key_;
};

}  // namespace
}  // namespace scoria

int main() try {
  scoria::Worker worker;
  for (std::string line; std::getline(std::cin, line);) {
    std::cout << worker.run(scoria::parse_json(line, "the job", scoria::ErrorKind::invalid_argument)) << '\n'
              << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << "model_logits: " << error.what() << '\n';
  return 1;
}
