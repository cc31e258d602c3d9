#include "state/disk/record_store.h"

#include <algorithm>

#include "base/error.h"
#include "base/file.h"

namespace scoria::disk {
namespace {

constexpr uint32_t kVersion = 1;
constexpr size_t kShortestSecret = 32;
constexpr int64_t kMaxKeyFileBytes = 1 << 16;

struct Header {
  std::array<char, 8> magic = {'S', 'C', 'O', 'R', 'I', 'A', 'K', 'V'};
  uint32_t version = kVersion;
  crypto::Nonce nonce{};
  crypto::Tag tag{};

  std::span<std::byte> bytes() { return std::as_writable_bytes(std::span(this, 1)); }
  crypto::Bytes before_tag() { return bytes().first(sizeof(Header) - sizeof(tag)); }
};
static_assert(sizeof(Header) == 40);

// Editors add marks and line ends to a secret that is text. Every byte counts in one that is not.
std::string_view trimmed(std::string_view content) {
  constexpr std::string_view kSpace = " \t\r\n";
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  std::string_view text = content.substr(content.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0);
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  text.remove_suffix(text.size() - (text.find_last_not_of(kSpace) + 1));
  const auto is_text = [&](char c) {
    return (c >= ' ' && c <= '~') || kSpace.find(c) != std::string_view::npos;
  };
  return std::ranges::all_of(text, is_text) ? text : content;
}

crypto::Digest read_secret(const std::filesystem::path& path) {
  std::string content = read_file(path, kMaxKeyFileBytes);
  const std::string_view secret = trimmed(content);
  const crypto::Digest digest = crypto::sha256(crypto::bytes_of(secret));
  crypto::wipe(std::as_writable_bytes(std::span(content)));
  if (secret.size() < kShortestSecret) {
    fail(ErrorKind::invalid_argument,
         "{} holds a secret of {} bytes; expected at least {}, such as `openssl rand -hex 32` prints",
         printable(path.string()), secret.size(), kShortestSecret);
  }
  return digest;
}

}  // namespace

RecordStore::RecordStore(const DiskCacheOptions& options)
    : secret_(options.key_file ? read_secret(*options.key_file) : crypto::Digest{}),
      folder_(options.folder, options.budget_bytes) {}

crypto::Digest RecordStore::derive(std::string_view purpose, const RecordId& id) const {
  return crypto::hmac_sha256(secret_,
                             crypto::Hasher().add_number(kVersion).add_field(purpose).add(id).finish());
}

bool RecordStore::read(const RecordId& id, std::span<std::byte> content) const {
  const RecordFolder::Name name = name_of(id);
  Header header;
  const RecordFolder::Found found = folder_.read(name, header.bytes(), content);
  if (found == RecordFolder::Found::all &&
      crypto::decrypt(derive("key", id), header.nonce, header.before_tag(), content, header.tag)) {
    return true;
  }
  if (found != RecordFolder::Found::nothing) folder_.remove(name);  // so that it is written again
  return false;
}

bool RecordStore::write(const RecordId& id, std::span<std::byte> content, UseTime used) const {
  Header header;
  crypto::fill_randomly(header.nonce);
  header.tag = crypto::encrypt(derive("key", id), header.nonce, header.before_tag(), content);
  return folder_.write(name_of(id), header.bytes(), content, used);
}

}  // namespace scoria::disk
