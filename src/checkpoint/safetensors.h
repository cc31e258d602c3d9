// The safetensors format: a 64-bit length, a JSON header of that length, then the tensors' bytes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/file.h"

namespace scoria {

// Where a tensor lies. Its type and shape account for exactly `bytes`, all of them inside the file.
struct Tensor {
  std::string name;
  std::string type;  // as the header spells it: "BF16", "U32"
  std::vector<int64_t> shape;
  std::shared_ptr<const InputFile> file;
  int64_t offset = 0;  // from the start of the file
  int64_t bytes = 0;
};

// Reads and checks a file's header. The tensors come in the order of their offsets.
std::vector<Tensor> read_safetensors(const std::filesystem::path& path);
std::vector<Tensor> read_safetensors(const std::shared_ptr<const InputFile>& file);

// "[576, 1536]"
std::string shape_to_string(std::span<const int64_t> shape);

}  // namespace scoria
