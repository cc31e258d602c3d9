// Blocks of bytes on disk, each found by a hash of all that decides it. docs/disk-cache.md gives the format.
#pragma once

#include <span>

#include "crypto/cipher.h"
#include "scoria/engine.h"
#include "state/disk/record_folder.h"

namespace scoria::disk {

using RecordId = crypto::Digest;

// A record's file name and its cipher key both come from its id and the secret, so a file gives nothing to
// whoever lacks either, and passes for no other record. Many threads may use one store.
class RecordStore {
 public:
  // Throws for a bad key file. A folder that cannot be used is only a warning.
  explicit RecordStore(const DiskCacheOptions& options);
  ~RecordStore() { crypto::wipe(secret_); }

  bool contains(const RecordId& id) const { return folder_.contains(name_of(id)); }
  // Returns whether it is there.
  bool touch(const RecordId& id, UseTime used) const { return folder_.touch(name_of(id), used); }

  // Fills `content` with exactly what was written, or returns false. A damaged file is removed.
  bool read(const RecordId& id, std::span<std::byte> content) const;
  // Encrypts `content` in place. Returns false if there is no room, or the folder cannot be written.
  bool write(const RecordId& id, std::span<std::byte> content, UseTime used) const;

 private:
  crypto::Digest derive(std::string_view purpose, const RecordId& id) const;
  RecordFolder::Name name_of(const RecordId& id) const { return derive("name", id); }

  crypto::Digest secret_;  // zeros without a key file
  RecordFolder folder_;
};

}  // namespace scoria::disk
