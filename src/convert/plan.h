// The tensors of a checkpoint, under MLX's names and in its layouts. Nothing here reads a matrix.
#pragma once

#include <string>
#include <vector>

#include "base/folder.h"
#include "checkpoint/matrix.h"

namespace scoria::convert {

struct Entry {
  enum class Kind : uint8_t {
    matrix,
    sensitive,  // gets 8 bits, as a router does
    floats,     // never quantized
    precise,    // nor narrowed
  };

  // "model.norm" for "model.norm.weight".
  std::string module() const { return name.substr(0, name.rfind('.')); }

  std::string name;
  Kind kind;
  std::vector<int64_t> shape;  // as floats
  MatrixPtr matrix;            // the values, in the order of `shape`
};

struct Plan {
  std::vector<Entry> entries;
  std::string model_type;  // as mlx-lm knows it
  int layers = 0;
  FloatType float_type = FloatType::bf16;  // that most of the source has
};

Plan plan_tensors(const Folder& folder, bool text_only);

}  // namespace scoria::convert
