// Which of a folder's files hold its weights.
#pragma once

#include <filesystem>
#include <vector>

namespace scoria {

// The files that model.safetensors.index.json names or, without an index, every model*.safetensors. An index
// that names absent files is passed over, with a warning, if a complete set of other files lies beside it.
// Otherwise a missing shard is a not_found error.
std::vector<std::filesystem::path> find_shards(const std::filesystem::path& folder);

}  // namespace scoria
