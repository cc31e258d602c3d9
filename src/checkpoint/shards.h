// Which of a folder's files hold its weights.
#pragma once

#include <filesystem>
#include <set>
#include <string>
#include <vector>

#include "base/folder.h"

namespace scoria {

// The files that model.safetensors.index.json names or, without an index, every model*.safetensors. An index
// that names absent files is passed over, with a warning, if a complete set of other files lies beside it.
// Otherwise a missing shard is a not_found error.
std::vector<std::filesystem::path> find_shards(const Folder& folder);

// All that find_shards() may read or choose, the index included.
std::set<std::string> possible_weight_files(const Folder& folder);

}  // namespace scoria
