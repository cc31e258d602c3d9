#include "server/adapter/images.h"

#include <utility>

#include "base/error.h"
#include "image/header.h"
#include "server/adapter/conversation.h"
#include "server/adapter/image_reader.h"
#include "server/adapter/urls.h"

namespace scoria::server {
namespace {

constexpr int kMaxImages = 1000;

std::string string_or_empty(const Field& field) {
  return field.is_string() ? field.required_string() : "";
}

void omit_images(Message& message, std::string_view reason) {
  if (message.images.empty()) return;
  const std::string whole = std::exchange(message.content, {});
  size_t done = 0;
  for (const Image& image : std::exchange(message.images, {})) {
    append_line(message.content, std::string_view(whole).substr(done, image.offset - done));
    append_line(message.content, formatted("[image omitted: {}]", reason));
    done = image.offset;
  }
  append_line(message.content, std::string_view(whole).substr(done));
}

void load_image(Image& image, int number, bool is_signed, ImageReader& reader) {
  if (number > kMaxImages) fail(ErrorKind::invalid_argument, "the request has over {} images", kMaxImages);
  try {
    if (is_signed && scheme_of(image.bytes) != "data")
      fail(ErrorKind::invalid_argument,
           "a receipt covers only the request's body; send it inline, in base64");
    image.bytes = reader.read(image.bytes);
    image::read_header(image.bytes);
  } catch (const Error& error) {
    fail(error.kind(), "image {} of the request: {}", number, error.what());
  }
}

}  // namespace

std::optional<std::string> read_image_url(const Field& part) {
  if (!part.is_object()) return std::nullopt;
  const std::string type = string_or_empty(part["type"]);
  if (type != "image" && type != "image_url" && type != "input_image") return std::nullopt;
  const Field source = part.first_of({"image_url", "source", "image", "url"});
  if (!source.is_object()) return string_or_empty(source);
  return source["data"] ? "data:;base64," + string_or_empty(source["data"]) : string_or_empty(source["url"]);
}

std::vector<Token> load_and_tokenize(const Call& call, const LeasePtr& lease, Prompt& prompt) {
  if (auto* const chat = std::get_if<ChatPrompt>(&prompt)) {
    const ImageSources nowhere;
    ImageReader reader(call.image_sources != nullptr ? *call.image_sources : nowhere);
    int number = 0;
    for (Message& message : chat->messages) {
      if (lease->engine.info().model.max_image_tokens == 0)
        omit_images(message, "this model reads only text");
      if (message.role != "user" && message.role != "tool")
        omit_images(message, "this model sees only those of users and tools");
      for (Image& image : message.images) load_image(image, ++number, call.signing_key != nullptr, reader);
    }
  }
  return lease->engine.tokenize(prompt);
}

}  // namespace scoria::server
