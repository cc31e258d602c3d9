// Takes a request's images in, on its caller's thread, where they hold up nobody else.
#pragma once

#include <atomic>
#include <memory>
#include <vector>

#include "engine/sequence.h"
#include "scoria/request.h"
#include "vision/vision.h"

namespace scoria::engine {

// Threads may share it. Its members throw `invalid_argument`, naming the image.
class ImageIntake {
 public:
  static constexpr int kMaxImages = 1024;  // in a prompt
  // A small file can decode to a large picture. Open requests keep this many bytes of those, and beyond that
  // keep the files, to be decoded again.
  static constexpr int64_t kKeptPictureBytes = 256 << 20;

  // For a model that takes no images.
  ImageIntake() = default;
  // Digests need libcrypto, and only caches need them.
  ImageIntake(std::shared_ptr<const vision::Vision> vision, bool takes_digests,
              int64_t kept_picture_bytes = kKeptPictureBytes);

  // Refuses images that the model cannot take, before a template finds no place for them.
  void check(const Prompt& prompt) const { images_of(prompt); }

  // `tokens` has one image token for each of the prompt's images. Gives each its whole run. Reads only
  // headers.
  std::vector<Token> expand(const Prompt& prompt, std::vector<Token> tokens) const;

  // Decodes the images into a task whose tokens begin with those from expand().
  void decode(const Prompt& prompt, Task& task) const;

 private:
  std::vector<const Image*> images_of(const Prompt& prompt) const;
  PictureSource keep(image::Picture picture, const std::string& file) const;

  std::shared_ptr<const vision::Vision> vision_;
  bool takes_digests_ = false;
  std::shared_ptr<std::atomic<int64_t>> bytes_left_;
};

}  // namespace scoria::engine
