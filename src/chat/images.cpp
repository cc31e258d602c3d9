#include "chat/images.h"

#include <utility>

#include "base/error.h"

namespace scoria::chat {

std::vector<ImagePlace> image_places(const Message& message) {
  if (!message.images.empty() && message.role != "user" && message.role != "tool") {
    fail(ErrorKind::invalid_argument,
         "a message from {} has images; expected them only from the user and in tool results",
         printable(message.role));
  }
  const std::string& text = message.content;
  std::vector<ImagePlace> places;
  for (const Image& image : message.images) {
    const size_t least = places.empty() ? 0 : places.back().offset;
    if (image.offset < least || image.offset > text.size() || (text[image.offset] & 0xC0) == 0x80) {
      fail(ErrorKind::invalid_argument,
           "an image's offset is {}; expected {} to {}, between two characters of its message", image.offset,
           least, text.size());
    }
    places.push_back({.offset = image.offset});
  }
  return places;
}

void number_images(std::span<Turn> turns) {
  int number = 0;
  for (Turn& turn : turns) {
    for (ImagePlace& image : turn.images) image.number = ++number;
  }
}

bool are_images_in_order(std::span<const Turn> turns) {
  int number = 0;
  for (const Turn& turn : turns) {
    for (const ImagePlace& image : turn.images) {
      if (image.number != ++number) return false;
    }
  }
  return true;
}

std::vector<Turn> with_images_after_results(std::vector<Turn> given) {
  std::vector<Turn> turns;
  for (Turn& turn : given) {
    Turn shown{.role = "user", .is_added = true};
    if (turn.role == "tool" && !turn.images.empty()) {
      const MarkedText whole = std::exchange(turn.content, {});
      size_t done = 0;
      for (const ImagePlace& image : std::exchange(turn.images, {})) {
        append(turn.content, slice(whole, {std::exchange(done, image.offset), image.offset}));
        append(turn.content, literal_text(formatted("[image {}, shown below]", image.number)));
        append(shown.content, literal_text(formatted("[image {}]", image.number)));
        shown.images.push_back({.offset = shown.content.text.size(), .number = image.number});
      }
      append(turn.content, slice(whole, {done, whole.text.size()}));
    }
    turns.push_back(std::move(turn));
    if (!shown.images.empty()) turns.push_back(std::move(shown));
  }
  return turns;
}

}  // namespace scoria::chat
