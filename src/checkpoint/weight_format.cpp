#include "checkpoint/weight_format.h"

#include "base/error.h"

namespace scoria {

std::string to_string(const WeightFormat& format) {
  constexpr const char* kFloatNames[] = {"f32", "f16", "bf16"};
  const char* float_name = kFloatNames[static_cast<int>(format.float_type)];
  switch (format.encoding) {
    case Encoding::plain: return float_name;
    case Encoding::affine: return formatted("affine{}-g{}-{}", format.bits, format.group_size, float_name);
    case Encoding::mxfp4: return "mxfp4";
    case Encoding::mxfp8: return "mxfp8";
    case Encoding::nvfp4: return "nvfp4";
  }
  return "";
}

}  // namespace scoria
