#include "convert/shard_writer.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/integers.h"
#include "base/json.h"

namespace scoria::convert {
namespace {

constexpr int64_t kValuesPerTask = 256 << 10;
constexpr int64_t kTasksBetweenReports = 256;

// One tensor of an entry.
struct Part {
  std::string name;
  const char* type = nullptr;
  int element_bytes = 0;
  std::vector<int64_t> shape;
  int64_t row_bytes = 0;  // 0 if the entry's format has no such part
  int64_t bytes = 0;
  int64_t offset = 0;  // from the end of the header
};

using Parts = std::array<Part, 3>;  // values, scales and biases

Parts parts_of(const Entry& entry) {
  constexpr const char* kFloatNames[] = {"F32", "F16", "BF16"};
  const Matrix& matrix = *entry.matrix;
  const WeightFormat& format = matrix.format;
  const auto part = [&](std::string name, const char* type, int element_bytes, int64_t row_bytes) {
    Part made{std::move(name), type, element_bytes, entry.shape, row_bytes, matrix.rows * row_bytes};
    if (format.encoding != Encoding::plain) made.shape.back() = row_bytes / element_bytes;
    return made;
  };
  const auto floats = [&](std::string name, int64_t row_bytes) {
    return part(std::move(name), kFloatNames[static_cast<int>(format.float_type)], size_of(format.float_type),
                row_bytes);
  };
  const int64_t columns = matrix.columns;
  if (format.encoding == Encoding::plain) return {floats(entry.name, format.value_bytes(columns))};
  const Part values = part(entry.name, "U32", 4, format.value_bytes(columns));
  const std::string scales = entry.module() + ".scales";
  if (format.encoding != Encoding::affine)
    return {values, part(scales, "U8", 1, format.scale_bytes(columns))};
  return {values, floats(scales, format.scale_bytes(columns)),
          floats(entry.module() + ".biases", format.bias_bytes(columns))};
}

// Gives each part its offset, and returns all that comes before the first.
std::string lay_out(std::span<Parts> entries) {
  Json header = {{"__metadata__", {{"format", "mlx"}}}};
  int64_t end = 0;
  for (const int element_bytes : {4, 2, 1}) {  // so that each is aligned, for readers that map the file
    for (Parts& parts : entries) {
      for (Part& part : parts) {
        if (part.element_bytes != element_bytes) continue;
        part.offset = std::exchange(end, end + part.bytes);
        header[part.name] = {
            {"dtype", part.type}, {"shape", part.shape}, {"data_offsets", {part.offset, end}}};
      }
    }
  }
  std::string text = header.dump();
  text.resize(round_up(text.size(), 8), ' ');
  const uint64_t length = text.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + text;
}

std::vector<std::span<const Entry>> split(std::span<const Entry> entries, int64_t max_bytes) {
  std::vector<std::span<const Entry>> shards;
  while (!entries.empty()) {
    size_t count = 1;
    for (int64_t bytes = entries[0].matrix->stored_bytes(); count < entries.size(); ++count) {
      bytes += entries[count].matrix->stored_bytes();
      if (bytes > max_bytes) break;
    }
    shards.push_back(entries.first(count));
    entries = entries.subspan(count);
  }
  return shards;
}

class ShardWriter {
 public:
  ShardWriter(ThreadPool& pool, const std::function<void(int64_t)>& on_written)
      : pool_(pool), on_written_(on_written), windows_(pool.size()) {}

  // Returns the tensors' names.
  std::vector<std::string> write(std::span<const Entry> entries, const OutputFile& file) {
    std::vector<Parts> parts;
    for (const Entry& entry : entries) parts.push_back(parts_of(entry));
    const std::string header = lay_out(parts);
    file.write(0, std::as_bytes(std::span(header)));
    std::vector<std::string> names;
    for (size_t i = 0; i < entries.size(); ++i) {
      write_matrix(*entries[i].matrix, parts[i], file, std::ssize(header));
      for (const Part& part : parts[i]) {
        if (part.type != nullptr) names.push_back(part.name);
      }
    }
    file.sync();
    return names;
  }

 private:
  void write_matrix(const Matrix& matrix, const Parts& parts, const OutputFile& file, int64_t start) {
    const int64_t task_rows = ceil_div(kValuesPerTask, matrix.columns);
    for (int64_t done = 0; done < matrix.rows;) {
      const int64_t rows = std::min(matrix.rows - done, kTasksBetweenReports * task_rows);
      pool_.for_each(ceil_div(rows, task_rows), [&](int64_t task, int thread) {
        const int64_t first = done + task * task_rows;
        const int64_t count = std::min(task_rows, matrix.rows - first);
        MatrixRows& window = windows_[thread];
        window.read(matrix, first, count);
        const std::array sources = {window.values(0), window.scales(0), window.biases(0)};
        for (size_t i = 0; i < parts.size(); ++i) {
          const Part& part = parts[i];
          file.write(start + part.offset + first * part.row_bytes,
                     std::span(sources[i], count * part.row_bytes));
        }
      });
      done += rows;
      on_written_(rows * matrix.format.row_bytes(matrix.columns));
    }
  }

  ThreadPool& pool_;
  const std::function<void(int64_t)>& on_written_;
  std::vector<MatrixRows> windows_;  // by thread
};

}  // namespace

int write_shards(std::span<const Entry> entries, int64_t max_bytes, StagedFolder& folder, ThreadPool& pool,
                 const std::function<void(int64_t bytes)>& on_written) {
  const std::vector<std::span<const Entry>> shards = split(entries, max_bytes);
  ShardWriter writer(pool, on_written);
  Json index;
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string file = shards.size() == 1
                                 ? "model.safetensors"
                                 : formatted("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
    for (const std::string& tensor : writer.write(shards[i], folder.create(file)))
      index["weight_map"][tensor] = file;
  }
  int64_t bytes = 0;
  int64_t parameters = 0;
  for (const Entry& entry : entries) {
    bytes += entry.matrix->stored_bytes();
    parameters += entry.matrix->rows * entry.matrix->columns;
  }
  index["metadata"] = {{"total_size", bytes}, {"total_parameters", parameters}};
  folder.write("model.safetensors.index.json", index.dump(4) + "\n");
  return static_cast<int>(shards.size());
}

}  // namespace scoria::convert
