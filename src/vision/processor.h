// The sizes to which a checkpoint's image processor scales images.
#pragma once

#include <cstdint>

#include "base/folder.h"

namespace scoria::vision {

struct ProcessorSettings {
  int64_t min_pixels = 0;
  int64_t max_pixels = 0;
};

// What processor_config.json or preprocessor_config.json leaves out is as in `usual`. A token covers
// `token_pixels`.
ProcessorSettings read_processor(const Folder& folder, const ProcessorSettings& usual, int64_t token_pixels);

}  // namespace scoria::vision
