#include "base/json.h"

#include <limits>
#include <nlohmann/json.hpp>
#include <vector>

#include "base/error.h"
#include "base/file.h"
#include "base/text_file.h"

namespace scoria {
namespace {

constexpr int64_t kMaxFileBytes = int64_t{256} << 20;

// One linear scan before parsing, so that hostile text is refused before it costs stack or quadratic time.
void check_limits(std::string_view text, int max_keys, std::string_view source, ErrorKind kind) {
  std::vector<int> keys_by_depth;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      if (c == '\\') ++i;
    } else if (c == '{' || c == '[') {
      keys_by_depth.push_back(0);
      if (keys_by_depth.size() > kMaxJsonDepth) {
        fail(kind, "{} nests deeper than the limit of {} levels", source, kMaxJsonDepth);
      }
    } else if (keys_by_depth.empty()) {
      continue;
    } else if (c == '}' || c == ']') {
      keys_by_depth.pop_back();
    } else if (c == ':' && ++keys_by_depth.back() > max_keys) {
      fail(kind, "{} has an object with more than the limit of {} keys", source, max_keys);
    }
  }
}

template <typename Value>
Value parse(std::string_view text, int max_keys, std::string_view source, ErrorKind kind) {
  text = without_byte_order_mark(text, source, kind);
  check_limits(text, max_keys, source, kind);
  try {
    return Value::parse(text);
  } catch (const nlohmann::json::exception& error) {
    std::string_view cause = error.what();
    cause.remove_prefix(cause.find("] ") + 2);  // the library's own error code
    fail(kind, "{} is not valid JSON: {}", source, printable(cause));
  }
}

}  // namespace

Json parse_json(std::string_view text, std::string_view source, ErrorKind kind) {
  return parse<Json>(text, std::numeric_limits<int>::max() - 1, source, kind);
}

OrderedJson parse_ordered_json(std::string_view text, std::string_view source, ErrorKind kind) {
  return parse<OrderedJson>(text, kMaxOrderedJsonKeys, source, kind);
}

Json read_json_object(const std::filesystem::path& path) {
  return read_json_object(InputFile(path));
}

Json read_json_object(const InputFile& file) {
  const std::string source = printable(file.path().string());
  Json value = parse_json(read_file(file, kMaxFileBytes), source, ErrorKind::invalid_model);
  if (!value.is_object()) {
    fail(ErrorKind::invalid_model, "{} holds a JSON {}; expected an object", source, value.type_name());
  }
  return value;
}

}  // namespace scoria
