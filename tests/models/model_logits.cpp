// Writes a model's logits for given tokens, for tests and tools to compare with other implementations.
//
// Each line of standard input is a job:
//   {"model": FOLDER, "device": "cpu", "tokens": [...], "output": FILE, "role": "prompt" or "generated",
//    "chunk": ROWS_IN_A_STEP, "quantization": {"mode": "affine", "bits": 4, "group_size": 64}}
// Each gets one line of standard output in reply: {} once FILE holds [tokens, vocabulary] in f32, or
// {"error": MESSAGE}, or {"no_device": MESSAGE}.
// Consecutive jobs on the same model and device share one compiled program.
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

LoadOptions load_options(const Json& job) {
  const Json settings = job.value("quantization", Json());
  if (settings.is_null()) return {};
  Quantization quantization{.mode = settings.value("mode", "affine")};
  if (settings.contains("bits")) quantization.bits = settings["bits"].get<int>();
  if (settings.contains("group_size")) quantization.group_size = settings["group_size"].get<int>();
  return {.quantization = quantization};
}

void write_logits(Program& program, const Json& job) {
  const auto tokens = job.at("tokens").get<std::vector<int32_t>>();
  const Role role = job.value("role", "prompt") == "prompt" ? Role::prompt : Role::generated;
  const size_t chunk = std::clamp(job.value("chunk", kMaxChunk), 1, kMaxChunk);
  std::vector<int32_t> pages(ceil_div<size_t>(tokens.size(), kPageTokens));
  std::iota(pages.rbegin(), pages.rend(), 0);

  const auto path = job.at("output").get<std::string>();
  std::ofstream file(path, std::ios::binary);
  for (size_t start = 0; start < tokens.size(); start += chunk) {
    const auto rows = std::span(tokens).subspan(start, std::min(chunk, tokens.size() - start));
    const Segment segment{.slot = 0,
                          .role = role,
                          .start = static_cast<int>(start),
                          .tokens = rows,
                          .pages = pages,
                          .outputs = static_cast<int>(rows.size()),
                          .keep_logits = true};
    program.submit({&segment, 1});
    for (const Output& output : program.wait()) {
      file.write(reinterpret_cast<const char*>(output.logits.data()), output.logits.size_bytes());
    }
  }
  if (!file.flush()) fail(ErrorKind::io, "cannot write {}", printable(path));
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
      write_logits(program_for(*backends_[device], job), job);
    } catch (const Error& error) {
      program_.reset();
      return {{"error", error.what()}};
    }
    return Json::object();
  }

 private:
  Program& program_for(Backend& backend, const Json& job) {
    const auto context = static_cast<int>(job.at("tokens").size());
    const Json key = {job.at("model"), job.at("device"), job.value("quantization", Json()), context};
    if (program_ && key == program_key_) return *program_;
    program_.reset();
    const Model model = load_model(job.at("model").get<std::string>(), load_options(job));
    program_ =
        backend.compile(model.graph, {.rows = kMaxChunk,
                                      .sequences = 16,  // which lets as many generated rows share a pass
                                      .outputs = kMaxChunk,
                                      .context = context,
                                      .pages = ceil_div(context, kPageTokens)});
    program_key_ = key;
    return *program_;
  }

  std::map<std::string, std::unique_ptr<Backend>> backends_;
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
