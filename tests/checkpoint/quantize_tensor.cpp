// quantize_tensor FILE MODE BITS GROUP_SIZE
// Quantizes the one matrix of a safetensors file, and writes its values, scales and biases to standard
// output.
#include <cstdio>
#include <exception>
#include <string>

#include "checkpoint/quantization.h"
#include "checkpoint/quantizer.h"
#include "checkpoint/stored_matrix.h"

int main(int argc, char** argv) try {
  using namespace scoria;
  if (argc != 5) return 2;
  const Tensor tensor = read_safetensors(argv[1]).at(0);
  const int64_t rows = tensor.shape.at(0);
  const int64_t columns = tensor.shape.at(1);
  const MatrixPtr floats = stored_matrix(tensor.name, rows, columns, {.values = tensor});
  const WeightFormat format =
      quantized_format({.mode = argv[2], .bits = std::stoi(argv[3]), .group_size = std::stoi(argv[4])},
                       floats->format.float_type, ErrorKind::invalid_argument);

  std::vector<std::byte> bytes(rows * format.row_bytes(columns));
  std::byte* scales = bytes.data() + rows * format.value_bytes(columns);
  std::byte* biases = scales + rows * format.scale_bytes(columns);
  quantize(floats, format)->read(0, rows, {.values = bytes.data(), .scales = scales, .biases = biases});
  return std::fwrite(bytes.data(), 1, bytes.size(), stdout) == bytes.size() ? 0 : 1;
} catch (const std::exception& error) {
  std::fprintf(stderr, "quantize_tensor: %s\n", error.what());
  return 1;
}
