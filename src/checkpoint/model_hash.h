// One digest for all of a checkpoint that can change an answer. docs/integrity.md defines it.
#pragma once

#include <functional>
#include <span>
#include <string>

#include "base/folder.h"
#include "crypto/digest.h"

namespace scoria {

struct HashOptions {
  bool with_weights = true;  // without them, the path may also be a bare config file
  int threads = 0;           // 0 is one for each usable core
};

struct HashedCheckpoint {
  std::string hash;  // 64 hexadecimal digits
  Folder folder;     // pinned to the files that the hash covers
};

// Reads every byte. From then on, a read from the folder's files gives the bytes that were hashed or throws
// `invalid_model`.
HashedCheckpoint hash_checkpoint(const std::filesystem::path& path, const HashOptions& options);

// Gives a file's digest, either by calling `compute` or from memory of an earlier call.
using DigestMemory =
    std::function<crypto::Digest(const InputFile& file, const std::function<crypto::Digest()>& compute)>;

// The same hash, for telling checkpoints apart where nobody is trying to confuse them: reads are not checked.
HashedCheckpoint identify_checkpoint(const std::filesystem::path& path, const HashOptions& options,
                                     const DigestMemory& memory);

// The hash in two stages, for checking some of a checkpoint's files without the others.
struct FileDigest {
  std::string name;
  int64_t size = 0;
  crypto::Digest digest{};
};
crypto::Digest digest_of_content(std::string_view content);
std::string hash_of_files(std::span<const FileDigest> files);  // in the order of their names

// In lower case. Throws `invalid_argument` unless the text is a hash.
std::string parse_model_hash(std::string_view text);

}  // namespace scoria
