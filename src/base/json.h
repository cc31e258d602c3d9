// JSON parsing with limits. This header only declares the types: <nlohmann/json.hpp> costs seconds to
// compile, so include it in the few source files that look inside a value.
#pragma once

#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <string_view>

#include "scoria/error.h"

namespace scoria {

class InputFile;

using Json = nlohmann::json;
// Keeps key order, at a cost quadratic in an object's keys.
using OrderedJson = nlohmann::ordered_json;

inline constexpr int kMaxJsonDepth = 128;
inline constexpr int kMaxOrderedJsonKeys = 4096;  // in one object

// Bad text throws an Error of `kind` that begins with `source`, such as "config.json".
Json parse_json(std::string_view text, std::string_view source, ErrorKind kind);
OrderedJson parse_ordered_json(std::string_view text, std::string_view source, ErrorKind kind);

// One of a checkpoint's JSON files, which must hold an object.
Json read_json_object(const std::filesystem::path& path);
Json read_json_object(const InputFile& file);

}  // namespace scoria
