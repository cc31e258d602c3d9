#include "backend/cuda/modules.h"

#define SCORIA_EMBED(name)                                                         \
  asm(".pushsection .rodata\n.balign 64\nscoria_cuda_" #name ":\n.incbin \"" #name \
      ".fatbin\"\n.popsection");                                                   \
  extern "C" __attribute__((visibility("hidden"))) const char scoria_cuda_##name[];
SCORIA_EACH_MODULE(SCORIA_EMBED)

namespace scoria::cuda {

const void* image_of(Module module) {
#define SCORIA_IMAGE(name) scoria_cuda_##name,
  static const char* const kImages[] = {SCORIA_EACH_MODULE(SCORIA_IMAGE)};
  return kImages[static_cast<int>(module)];
}

}  // namespace scoria::cuda
