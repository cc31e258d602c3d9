#pragma once

#include <cstdint>
#include <string_view>

namespace scoria::image {

// Both take up to four bytes.
inline uint32_t big_endian(std::string_view bytes) {
  uint32_t value = 0;
  for (const char byte : bytes) value = value << 8 | static_cast<uint8_t>(byte);
  return value;
}

inline uint32_t little_endian(std::string_view bytes) {
  uint32_t value = 0;
  for (size_t i = bytes.size(); i-- > 0;) value = value << 8 | static_cast<uint8_t>(bytes[i]);
  return value;
}

// Up to `count` bytes from `offset` on: fewer, or none, where `bytes` ends.
inline std::string_view part(std::string_view bytes, uint64_t offset, uint64_t count = -1) {
  return offset < bytes.size() ? bytes.substr(offset, count) : std::string_view();
}

}  // namespace scoria::image
