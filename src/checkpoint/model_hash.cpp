#include "checkpoint/model_hash.h"

#include <algorithm>

#include "base/error.h"
#include "base/integers.h"
#include "base/system.h"
#include "base/thread_pool.h"
#include "checkpoint/shards.h"

namespace scoria {
namespace {

namespace fs = std::filesystem;
using crypto::Digest;

constexpr std::string_view kScheme = "scoria model hash 1";
// The least that can be checked. Loaders read a few rows at a time, and a digest for each chunk stays in
// memory.
constexpr int64_t kChunkBytes = 16 << 10;
constexpr int64_t kTaskBytes = 64 * kChunkBytes;

constexpr const char* kConfigName = "config.json";
constexpr const char* kOptionalNames[] = {
    "generation_config.json", "preprocessor_config.json", "processor_config.json",
    "tokenizer.json",         "tokenizer_config.json",    "special_tokens_map.json",
    "chat_template.jinja",    "chat_template.json",       "additional_chat_templates/tool_use.jinja"};

std::map<std::string, fs::path> covered_files(const fs::path& path, bool with_weights) {
  std::error_code unreadable;
  if (fs::is_regular_file(path, unreadable)) {
    if (!with_weights) return {{kConfigName, path}};
    fail(ErrorKind::invalid_argument, "{} is a file; expected a checkpoint's folder",
         printable(path.string()));
  }
  const Folder folder(path);
  std::map<std::string, fs::path> files = {{kConfigName, path / kConfigName}};
  for (const char* name : kOptionalNames) {
    if (folder.lists(name)) files[name] = path / name;
  }
  if (with_weights && folder.has(kConfigName)) {
    for (const std::string& name : possible_weight_files(folder)) files[name] = path / name;
  }
  return files;
}

std::vector<Digest> hash_chunks(const InputFile& file, ThreadPool& pool) {
  std::vector<Digest> digests(ceil_div(file.size(), kChunkBytes));
  std::vector<std::vector<std::byte>> buffers(pool.size());
  pool.for_each(ceil_div(file.size(), kTaskBytes), [&](int64_t task, int thread) {
    const int64_t start = task * kTaskBytes;
    std::vector<std::byte>& buffer = buffers[thread];
    buffer.resize(std::min(kTaskBytes, file.size() - start));
    file.read(start, buffer);
    for (int64_t at = 0; at < buffer.size(); at += kChunkBytes) {
      digests[(start + at) / kChunkBytes] =
          crypto::sha256(std::span(buffer).subspan(at, std::min(kChunkBytes, std::ssize(buffer) - at)));
    }
  });
  return digests;
}

Digest file_digest(std::span<const Digest> chunks) {
  return crypto::sha256(std::as_bytes(chunks));
}

// Hashes itself when it is opened. Reads are checked in the reader's own memory, where nothing else can
// change them.
class CheckedFile final : public InputFile {
 public:
  CheckedFile(const fs::path& path, ThreadPool& pool) : InputFile(path) {
    chunks_ = hash_chunks(*this, pool);
  }

  Digest digest() const { return file_digest(chunks_); }

  void read(int64_t offset, std::span<std::byte> out) const override {
    if (chunks_.empty() && size() > 0) return InputFile::read(offset, out);  // it is being hashed
    if (offset + std::ssize(out) > size()) fail_on_change();
    while (!out.empty()) {
      const int64_t start = offset - offset % kChunkBytes;
      const int64_t length = std::min(kChunkBytes, size() - start);
      const int64_t wanted = std::min(start + length - offset, std::ssize(out));
      std::array<std::byte, kChunkBytes> whole;
      const std::span<std::byte> chunk =
          wanted == length ? out.first(length) : std::span(whole).first(length);
      InputFile::read(start, chunk);
      if (crypto::sha256(chunk) != chunks_[start / kChunkBytes]) fail_on_change();
      if (wanted < length) std::ranges::copy(chunk.subspan(offset - start, wanted), out.begin());
      offset += wanted;
      out = out.subspan(wanted);
    }
  }

 private:
  [[noreturn]] void fail_on_change() const {
    fail(ErrorKind::invalid_model, "{} has changed since it was hashed; restore it and load the model again",
         printable(path().string()));
  }

  std::vector<Digest> chunks_;
};

// `open` gives a file and its digest.
template <typename Open>
HashedCheckpoint hash_files(const fs::path& path, const HashOptions& options, const Open& open) {
  ThreadPool pool(options.threads > 0 ? options.threads : usable_cores());
  std::vector<FileDigest> digests;
  Folder::Files files;
  for (const auto& [name, place] : covered_files(path, options.with_weights)) {
    const auto [file, digest] = open(place, pool);
    digests.push_back({name, file->size(), digest});
    files[name] = file;
  }
  return {.hash = hash_of_files(digests), .folder = Folder(path, std::move(files))};
}

}  // namespace

HashedCheckpoint hash_checkpoint(const fs::path& path, const HashOptions& options) {
  return hash_files(path, options, [](const fs::path& place, ThreadPool& pool) {
    const auto file = std::make_shared<const CheckedFile>(place, pool);
    return std::pair(file, file->digest());
  });
}

HashedCheckpoint identify_checkpoint(const fs::path& path, const HashOptions& options,
                                     const DigestMemory& memory) {
  return hash_files(path, options, [&](const fs::path& place, ThreadPool& pool) {
    const auto file = std::make_shared<const InputFile>(place);
    return std::pair(file, memory(*file, [&] { return file_digest(hash_chunks(*file, pool)); }));
  });
}

Digest digest_of_content(std::string_view content) {
  std::vector<Digest> chunks;
  for (size_t at = 0; at < content.size(); at += kChunkBytes) {
    chunks.push_back(crypto::sha256(crypto::bytes_of(content.substr(at, kChunkBytes))));
  }
  return file_digest(chunks);
}

std::string hash_of_files(std::span<const FileDigest> files) {
  crypto::Hasher hasher;
  hasher.add_field(kScheme);
  for (const FileDigest& file : files) hasher.add_field(file.name).add_number(file.size).add(file.digest);
  return crypto::to_hex(hasher.finish());
}

std::string parse_model_hash(std::string_view text) {
  const std::optional<std::vector<std::byte>> bytes = crypto::from_hex(text);
  if (!bytes || bytes->size() != sizeof(Digest)) {
    fail(ErrorKind::invalid_argument,
         "the expected hash is {}; expected the 64 hexadecimal digits that `scoria hash` prints",
         text.empty() ? "empty" : printable(text));
  }
  return crypto::to_hex(*bytes);
}

}  // namespace scoria
