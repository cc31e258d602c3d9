// What a model has taken from its weights, as an MLX checkpoint would hold it. Weights enter each tensor as
// it is asked for, and a family corrects the entries of those that MLX names or lays out otherwise.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "checkpoint/matrix.h"

namespace scoria {

struct Inventory {
  struct MatrixEntry {
    MatrixPtr matrix;
    std::optional<int64_t> count;  // of a stack's members
    bool is_router = false;
  };
  struct ArrayEntry {
    std::vector<int64_t> shape;
    VectorPtr values;
  };

  std::map<std::string, MatrixEntry> matrices;  // by module
  std::map<std::string, ArrayEntry> arrays;     // by tensor

  // Removes all that lies under the module.
  void forget(const std::string& module) {
    // '/' is the character after '.'.
    matrices.erase(matrices.lower_bound(module + '.'), matrices.lower_bound(module + '/'));
    arrays.erase(arrays.lower_bound(module + '.'), arrays.lower_bound(module + '/'));
  }

  void rename_matrix(const std::string& from, const std::string& to) {
    if (auto entry = matrices.extract(from)) matrices[to] = std::move(entry.mapped());
  }
};

}  // namespace scoria
