#include "checkpoint/quantization.h"

#include "base/error.h"

namespace scoria {

WeightFormat quantized_format(const Quantization& quantization, FloatType type, ErrorKind kind) {
  if (quantization.mode == "affine") {
    const int bits = quantization.bits.value_or(4);
    const int group_size = quantization.group_size.value_or(64);
    if (bits < 2 || bits > 8 || bits == 7) {
      fail(kind, "affine quantization to {} bits is not supported; expected 2, 3, 4, 5, 6 or 8", bits);
    }
    if (group_size != 32 && group_size != 64 && group_size != 128) {
      fail(kind, "affine quantization in groups of {} is not supported; expected 32, 64 or 128", group_size);
    }
    return WeightFormat::affine(bits, group_size, type);
  }
  for (const WeightFormat& format : {WeightFormat::mxfp4(), WeightFormat::mxfp8(), WeightFormat::nvfp4()}) {
    if (quantization.mode != to_string(format)) continue;
    const int bits = quantization.bits.value_or(format.bits);
    const int group_size = quantization.group_size.value_or(format.group_size);
    if (bits != format.bits || group_size != format.group_size) {
      fail(kind, "{} quantization has {} bits in groups of {}, not {} bits in groups of {}",
           quantization.mode, format.bits, format.group_size, bits, group_size);
    }
    return format;
  }
  fail(kind, "unknown quantization mode {}; expected affine, mxfp4, mxfp8 or nvfp4",
       printable(quantization.mode));
}

}  // namespace scoria
