// Shows each stage from an image file to logits, for tests to compare with other implementations.
//
// Each line of standard input is a job. It gets a line in reply, which has "error" or "no_device" if it
// fails, and writes an array to the file "output":
//   {"job": "pixels", "image": FILE}       bytes, [height, width, 3]; the reply has "height" and "width".
//                                          With "size": [WIDTH, HEIGHT] or with "model", they are resized.
//   {"job": "features", "image": FILE}     f32, [tokens, width]
//   {"job": "logits", "messages": [{"role", "content", "images": [[FILE, OFFSET]]}], "max_tokens": N}
//                                          f32, [N, vocabulary]; the reply has "prompt" and "tokens"
// The last two take "model", "device" and perhaps "max_image_tokens".
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>

#include "backend/devices.h"
#include "base/file.h"
#include "base/json.h"
#include "image/decode.h"
#include "image/resize.h"
#include "models/model.h"
#include "scoria/engine.h"
#include "support/devices.h"
#include "vision/vision.h"

namespace scoria {
namespace {

std::string file_at(const Json& path) {
  return read_file(path.get<std::string>(), int64_t{1} << 30);
}

template <typename Value>
void write_output(const Json& job, const std::vector<Value>& values) {
  std::ofstream(job.at("output").get<std::string>(), std::ios::binary)
      .write(reinterpret_cast<const char*>(values.data()), std::span(values).size_bytes());
}

std::optional<int> max_image_tokens(const Json& job) {
  return job.contains("max_image_tokens") ? std::optional<int>(job["max_image_tokens"].get<int>())
                                          : std::nullopt;
}

std::shared_ptr<const vision::Vision> load_tower(const Json& job) {
  const LoadOptions options{.vision = true, .max_image_tokens = max_image_tokens(job)};
  if (auto tower = load_model(job.at("model").get<std::string>(), options).vision) return tower;
  throw Error(ErrorKind::invalid_model, "there is no tower");
}

Json pixels(const Json& job) {
  const std::string file = file_at(job.at("image"));
  image::Picture picture = job.contains("model") ? load_tower(job)->prepare(file) : image::decode(file);
  if (job.contains("size")) picture = image::resize(std::move(picture), {job["size"][0], job["size"][1]});
  write_output(job, picture.rgb);
  return {{"width", picture.size.width}, {"height", picture.size.height}};
}

// Keeps the last encoder, so that most images find the remains of another in it.
class Features {
 public:
  Json operator()(const Json& job) {
    const Json key = {job.at("model"), job.at("device"), job.value("max_image_tokens", 0)};
    if (!encoder_ || key != key_) {
      encoder_.reset();
      tower_ = load_tower(job);
      backend_ = open_backend(job.at("device").get<std::string>(), {.threads = 1, .poison_memory = true});
      encoder_ = tower_->compile(*backend_);
      key_ = key;
    }
    const std::string file = file_at(job.at("image"));
    write_output(job, encoder_->encode(tower_->prepare(file)));
    return {{"rows", tower_->grid(file).rows}, {"columns", tower_->grid(file).columns}};
  }

 private:
  Json key_;
  std::shared_ptr<const vision::Vision> tower_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<vision::Encoder> encoder_;
};

Json logits(const Json& job) {
  ChatPrompt prompt;
  for (const Json& given : job.at("messages")) {
    Message& message =
        prompt.messages.emplace_back(Message{.role = given.at("role"), .content = given.at("content")});
    for (const Json& image : given.at("images"))
      message.images.push_back({.bytes = file_at(image[0]), .offset = image[1]});
  }
  Engine engine({.model = job.at("model").get<std::string>(),
                 .device = job.at("device"),
                 .threads = 1,
                 .max_batch = 1,
                 .max_image_tokens = max_image_tokens(job)});
  Request request{
      .prompt = prompt, .max_tokens = job.at("max_tokens").get<int>(), .sampling = {.temperature = 0}};
  request.ignore_end_tokens = true;
  request.logits = true;
  std::vector<Token> tokens;
  std::vector<float> rows;
  EventStream stream = engine.submit(request);
  while (const std::optional<Event> event = stream.next()) {
    if (event->error) throw Error(*event->error);
    if (event->kind != EventKind::token) continue;
    tokens.push_back(event->token);
    rows.insert(rows.end(), event->logits.begin(), event->logits.end());
  }
  write_output(job, rows);
  return {{"prompt", engine.tokenize(prompt)}, {"tokens", tokens}};
}

}  // namespace
}  // namespace scoria

int main() try {
  using namespace scoria;
  Features features;
  for (std::string line; std::getline(std::cin, line);) {
    const Json job = parse_json(line, "the job", ErrorKind::invalid_argument);
    Json reply;
    try {
      reply = job.at("job") == "pixels"   ? pixels(job)
              : job.at("job") == "logits" ? logits(job)
                                          : features(job);
    } catch (const Error& error) {
      reply = {{testing::lacks_device(job.value("device", "cpu")) ? "no_device" : "error", error.what()}};
    }
    std::cout << reply << '\n' << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << "see: " << error.what() << '\n';
  return 1;
}
