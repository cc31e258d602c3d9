#include "engine/images/image_intake.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "crypto/digest.h"

namespace scoria::engine {
namespace {

template <typename Action>
auto naming_image(size_t index, const Action& action) {
  try {
    return action();
  } catch (const Error& error) {
    fail(error.kind(), "in image {}: {}", index + 1, error.what());
  }
}

crypto::Digest digest_of(const image::Picture& picture) {
  return crypto::Hasher()
      .add_field("picture")
      .add_number(picture.size.width)
      .add_number(picture.size.height)
      .add(std::as_bytes(std::span(picture.rgb)))
      .finish();
}

}  // namespace

ImageIntake::ImageIntake(std::shared_ptr<const vision::Vision> vision, bool takes_digests,
                         int64_t kept_picture_bytes)
    : vision_(std::move(vision)),
      takes_digests_(takes_digests),
      bytes_left_(std::make_shared<std::atomic<int64_t>>(kept_picture_bytes)) {}

std::vector<const Image*> ImageIntake::images_of(const Prompt& prompt) const {
  std::vector<const Image*> images;
  if (const auto* chat = std::get_if<ChatPrompt>(&prompt)) {
    for (const Message& message : chat->messages) {
      for (const Image& image : message.images) images.push_back(&image);
    }
  }
  if (!images.empty() && !vision_) {
    fail(ErrorKind::invalid_argument,
         "the prompt has an image, but this model has no vision tower, or was loaded without it");
  }
  if (images.size() > kMaxImages) {
    fail(ErrorKind::invalid_argument, "the prompt has {} images; expected at most {}", images.size(),
         kMaxImages);
  }
  return images;
}

std::vector<Token> ImageIntake::expand(const Prompt& prompt, std::vector<Token> tokens) const {
  const std::vector<const Image*> images = images_of(prompt);
  if (images.empty()) return tokens;
  const vision::Conventions& conventions = vision_->conventions();
  if (const auto places = std::ranges::count(tokens, conventions.image_token); places != images.size()) {
    fail(ErrorKind::invalid_argument, "the prompt has {} images, but its template left places for {}",
         images.size(), places);
  }
  std::vector<Token> expanded;
  size_t next = 0;
  for (const Token token : tokens) {
    if (token != conventions.image_token) {
      expanded.push_back(token);
      continue;
    }
    const vision::Grid grid = naming_image(next, [&] { return vision_->grid(images[next]->bytes); });
    ++next;
    if (conventions.begin_token) expanded.push_back(*conventions.begin_token);
    expanded.insert(expanded.end(), grid.tokens(), token);
    if (conventions.end_token) expanded.push_back(*conventions.end_token);
  }
  return expanded;
}

void ImageIntake::decode(const Prompt& prompt, Task& task) const {
  auto run = task.tokens.begin();
  for (const Image* image : images_of(prompt)) {
    naming_image(task.images.size(), [&] {
      const vision::Conventions& conventions = vision_->conventions();
      const vision::Grid grid = vision_->grid(image->bytes);
      run = std::search_n(run, task.tokens.end(), grid.tokens(), conventions.image_token);
      if (run == task.tokens.end())
        fail(ErrorKind::invalid_argument, "the prompt lacks its {} tokens", grid.tokens());
      image::Picture picture = vision_->prepare(image->bytes);
      add_image({.start = static_cast<int>(run - task.tokens.begin()),
                 .rows = grid.rows,
                 .columns = grid.columns,
                 .sight = conventions.sight,
                 .has_grid_positions = conventions.has_grid_positions,
                 .digest = takes_digests_ ? digest_of(picture) : crypto::Digest()},
                task.images);
      task.pictures.push_back(keep(std::move(picture), image->bytes));
      run += grid.tokens();
    });
  }
}

// A picture is charged for what it takes beyond its file.
PictureSource ImageIntake::keep(image::Picture picture, const std::string& file) const {
  const int64_t charge = std::max<int64_t>(std::ssize(picture.rgb) - std::ssize(file), 0);
  const auto let_go = [bytes_left = bytes_left_, charge](image::Picture* kept) {
    crypto::wipe(std::as_writable_bytes(std::span(kept->rgb)));
    delete kept;
    *bytes_left += charge;
  };
  const bool fits = (*bytes_left_ -= charge) >= 0 || charge == 0;
  std::shared_ptr<const image::Picture> kept(new image::Picture(std::move(picture)), let_go);
  if (fits) return [kept = std::move(kept)] { return kept; };
  return [vision = vision_, file] { return std::make_shared<const image::Picture>(vision->prepare(file)); };
}

}  // namespace scoria::engine
