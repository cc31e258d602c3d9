#pragma once

#include <algorithm>
#include <span>
#include <string_view>

#include "engine/images/prompt_images.h"
#include "state/prefix_cache.h"

namespace scoria::engine {

// All of a sequence that decides what its pages hold.
struct Prefix {
  std::span<const int32_t> tokens;
  int prompt_length = 0;
  std::string_view scope;
  Images images;

  int full_pages() const { return static_cast<int>(tokens.size()) / kPageTokens; }

  state::PageKey key(int page_index, int32_t parent, bool ignore_roles) const {
    const int start = page_index * kPageTokens;
    state::PageKey found{.parent = parent};
    if (!ignore_roles) found.prompt_tokens = std::clamp(prompt_length - start, 0, kPageTokens);
    std::copy_n(tokens.begin() + start, kPageTokens, found.tokens.begin());
    if (page_index == 0) found.scope = scope;
    for (const PromptImage& image : images_within(images, start, start + kPageTokens)) {
      if (image.start >= start) found.images.push_back({image.start - start, image.digest});
    }
    return found;
  }
};

}  // namespace scoria::engine
