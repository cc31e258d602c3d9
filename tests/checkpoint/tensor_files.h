// Writes safetensors files, sound or damaged.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/file.h"
#include "checkpoint/safetensors.h"

namespace scoria::testing {

struct TestTensor {
  std::string type;
  std::vector<int64_t> shape;
  std::string bytes;  // if too few, zeros follow

  int64_t size() const {
    int64_t count = type.ends_with("32") ? 4 : type.ends_with("16") ? 2 : 1;
    for (const int64_t length : shape) count *= length;
    return count;
  }
};

using TestTensors = std::map<std::string, TestTensor>;

inline std::string with_length(const std::string& header) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + header;
}

// The tensors lie in the order of their names.
inline std::string header_of(const TestTensors& tensors) {
  std::string header = R"({"__metadata__":{"format":"mlx"})";
  int64_t offset = 0;
  for (const auto& [name, tensor] : tensors) {
    header += formatted(R"(,"{}":{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})", name, tensor.type,
                        shape_to_string(tensor.shape), offset, offset + tensor.size());
    offset += tensor.size();
  }
  return header + "}";
}

inline std::string data_of(const TestTensors& tensors) {
  std::string data;
  for (const auto& [name, tensor] : tensors) {
    data += tensor.bytes + std::string(tensor.size() - tensor.bytes.size(), '\0');
  }
  return data;
}

inline void write_tensors(const std::filesystem::path& path, const TestTensors& tensors) {
  write_file_atomically(path, with_length(header_of(tensors)) + data_of(tensors));
}

}  // namespace scoria::testing
