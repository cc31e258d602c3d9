#include "engine/sequence.h"

#include "engine/diffusion/denoiser.h"

namespace scoria::engine {

int Sequence::least_end() const {
  if (is_denoising()) return planned + denoiser->length_at(planned);
  const PromptImage* image = images.empty() ? nullptr : unbroken_image_at(images, planned);
  return image != nullptr ? image->end() : planned + 1;
}

}  // namespace scoria::engine
