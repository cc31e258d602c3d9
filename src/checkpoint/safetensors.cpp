#include "checkpoint/safetensors.h"

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>
#include <set>
#include <tuple>

#include "base/error.h"
#include "base/integers.h"
#include "base/json.h"

namespace scoria {
namespace {

static_assert(std::endian::native == std::endian::little, "tensors are used as they are stored");

constexpr int64_t kLengthBytes = 8;
constexpr int64_t kMaxHeaderBytes = int64_t{32} << 20;  // room for about 250,000 tensors
constexpr size_t kMaxAxes = 8;

std::optional<int> element_bytes(std::string_view type) {
  constexpr std::pair<std::string_view, int> kTypes[] = {
      {"BOOL", 1}, {"U8", 1},  {"I8", 1},  {"F8_E4M3", 1}, {"F8_E5M2", 1}, {"F8_E8M0", 1},
      {"U16", 2},  {"I16", 2}, {"F16", 2}, {"BF16", 2},    {"U32", 4},     {"I32", 4},
      {"F32", 4},  {"U64", 8}, {"I64", 8}, {"F64", 8},     {"C64", 8}};
  for (const auto& [name, bytes] : kTypes) {
    if (name == type) return bytes;
  }
  return std::nullopt;
}

std::string read_header(const InputFile& file, const std::string& source) {
  if (file.size() < kLengthBytes) {
    fail(ErrorKind::invalid_model, "{} has {} bytes, too few for a safetensors file; download it again",
         source, file.size());
  }
  uint64_t length = 0;
  file.read(0, std::as_writable_bytes(std::span(&length, 1)));
  if (std::string_view(reinterpret_cast<const char*>(&length), kLengthBytes) == "version ") {
    fail(ErrorKind::invalid_model, "{} is a Git LFS pointer, not the weights; run git lfs pull", source);
  }
  if (length > static_cast<uint64_t>(file.size() - kLengthBytes)) {
    fail(ErrorKind::invalid_model, "{} claims a header of {} bytes but has only {} in all; download it again",
         source, length, file.size());
  }
  if (length > kMaxHeaderBytes) {
    fail(ErrorKind::invalid_model, "{} has a header of {} bytes; the limit is {}", source, length,
         kMaxHeaderBytes);
  }
  std::string header(length, '\0');
  file.read(kLengthBytes, std::as_writable_bytes(std::span(header)));
  return header;
}

// A parsed object keeps only the last of equal keys, so this looks at the text, which must be valid JSON.
void refuse_repeated_names(const std::string& header, const std::string& source) {
  std::set<std::string> names;
  std::ignore = Json::parse(header, [&](int depth, Json::parse_event_t event, const Json& key) {
    if (depth == 1 && event == Json::parse_event_t::key && !names.insert(key.get<std::string>()).second) {
      fail(ErrorKind::invalid_model, "{} names tensor {} twice", source, printable(key.get<std::string>()));
    }
    return depth == 0;  // keeps nothing
  });
}

// The list under `key`, if it holds nothing but integers from 0 to 2^63 - 1.
std::optional<std::vector<int64_t>> find_sizes(const Json& entry, const char* key) {
  const auto list = entry.find(key);
  if (list == entry.end() || !list->is_array()) return std::nullopt;
  std::vector<int64_t> sizes;
  for (const Json& size : *list) {
    if (!size.is_number_unsigned() || size.get<int64_t>() < 0) return std::nullopt;
    sizes.push_back(size.get<int64_t>());
  }
  return sizes;
}

// The result has no file yet, and its offset counts from the end of the header.
Tensor parse_entry(const std::string& name, const Json& entry, const std::string& source) {
  const auto subject = [&] { return formatted("tensor {} in {}", printable(name), source); };
  const auto type = entry.find("dtype");
  if (type == entry.end() || !type->is_string()) fail(ErrorKind::invalid_model, "{} has no dtype", subject());
  const auto shape = find_sizes(entry, "shape");
  if (!shape || shape->size() > kMaxAxes) {
    fail(ErrorKind::invalid_model, "{} has no valid shape; expected up to {} sizes", subject(), kMaxAxes);
  }
  const auto range = find_sizes(entry, "data_offsets");
  if (!range || range->size() != 2 || range->front() > range->back()) {
    fail(ErrorKind::invalid_model, "{} has no valid data_offsets; expected a start and an end", subject());
  }
  Tensor tensor{.name = name,
                .type = type->get<std::string>(),
                .shape = *shape,
                .offset = range->front(),
                .bytes = range->back() - range->front()};

  const std::optional<int> element = element_bytes(tensor.type);
  if (!element)
    fail(ErrorKind::unsupported, "{} has the unknown dtype {}", subject(), printable(tensor.type));
  std::vector<int64_t> factors = tensor.shape;
  factors.push_back(*element);
  const std::optional<int64_t> needed = checked_product(factors);
  if (needed != tensor.bytes) {
    fail(ErrorKind::invalid_model, "{} has {} bytes, but {} {} takes {}", subject(), tensor.bytes,
         tensor.type, shape_to_string(tensor.shape), needed ? std::to_string(*needed) : "more than 2^63");
  }
  return tensor;
}

// The format has every byte of data belong to exactly one tensor.
void check_coverage(std::span<const Tensor> sorted, int64_t data_bytes, const std::string& source) {
  int64_t end = 0;
  for (const Tensor& tensor : sorted) {
    if (tensor.offset != end) {
      fail(ErrorKind::invalid_model, "tensor {} in {} {}: it starts at offset {}; expected {}",
           printable(tensor.name), source, tensor.offset < end ? "overlaps another" : "follows a gap",
           tensor.offset, end);
    }
    end += tensor.bytes;
  }
  if (end != data_bytes) {
    fail(ErrorKind::invalid_model,
         "{} is {}: it has {} bytes of data and its header describes {}; download it again", source,
         data_bytes < end ? "truncated" : "too long", data_bytes, end);
  }
}

}  // namespace

std::vector<Tensor> read_safetensors(const std::filesystem::path& path) {
  return read_safetensors(std::make_shared<const InputFile>(path));
}

std::vector<Tensor> read_safetensors(const std::shared_ptr<const InputFile>& file) {
  const std::string source = printable(file->path().string());
  const std::string text = read_header(*file, source);
  const Json header = parse_json(text, "the header of " + source, ErrorKind::invalid_model);
  if (!header.is_object()) {
    fail(ErrorKind::invalid_model, "the header of {} is a JSON {}; expected an object", source,
         header.type_name());
  }
  refuse_repeated_names(text, source);

  std::vector<Tensor> tensors;
  for (auto entry = header.begin(); entry != header.end(); ++entry) {
    if (entry.key() != "__metadata__") tensors.push_back(parse_entry(entry.key(), entry.value(), source));
  }
  std::ranges::sort(tensors, {}, [](const Tensor& tensor) { return std::pair(tensor.offset, tensor.bytes); });
  const int64_t data_start = kLengthBytes + std::ssize(text);
  check_coverage(tensors, file->size() - data_start, source);
  for (Tensor& tensor : tensors) {
    tensor.file = file;
    tensor.offset += data_start;
  }
  return tensors;
}

std::string shape_to_string(std::span<const int64_t> shape) {
  std::string text;
  for (const int64_t size : shape) text += (text.empty() ? "" : ", ") + std::to_string(size);
  return "[" + text + "]";
}

}  // namespace scoria
