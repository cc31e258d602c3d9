// AES-256-GCM, in place.
#pragma once

#include <array>

#include "crypto/bytes.h"

namespace scoria::crypto {

using CipherKey = std::array<std::byte, 32>;
using Nonce = std::array<std::byte, 12>;  // never to be used twice with one key
using Tag = std::array<std::byte, 16>;

// The tag covers `associated` too, which stays as it is.
Tag encrypt(const CipherKey& key, const Nonce& nonce, Bytes associated, std::span<std::byte> data);

// Returns false, with `data` zeroed, unless all five are what encrypt() had and gave.
[[nodiscard]] bool decrypt(const CipherKey& key, const Nonce& nonce, Bytes associated,
                           std::span<std::byte> data, const Tag& tag);

}  // namespace scoria::crypto
