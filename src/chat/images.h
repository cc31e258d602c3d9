// The places of a conversation's images. A prompt's markers are all alike, so the images must keep their
// order.
#pragma once

#include <span>
#include <vector>

#include "chat/template_input.h"
#include "scoria/request.h"

namespace scoria::chat {

// Not yet numbered. Throws `invalid_argument` for a role that takes no images, and for a bad offset.
std::vector<ImagePlace> image_places(const Message& message);

void number_images(std::span<Turn> turns);
bool are_images_in_order(std::span<const Turn> turns);

// Each result's images move to a user turn after it. A label in both places ties them together.
std::vector<Turn> with_images_after_results(std::vector<Turn> given);

}  // namespace scoria::chat
