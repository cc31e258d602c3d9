#pragma once

#include <algorithm>
#include <cstring>
#include <string>
#include <vector>

#include "backend/backend.h"

namespace scoria::testing {

// All that a program's memory holds but weights, zeros and the poison of BackendOptions, in pieces of up to
// 64 bytes, sorted.
template <typename Holder>  // a Program, or anything else with its read_back()
std::vector<std::string> residue_of(Holder& program) {
  constexpr size_t kPieceBytes = 64;
  static const std::string kZeros(kPieceBytes, '\0');
  static const std::string kPoison(kPieceBytes, '\xFF');
  std::vector<std::string> pieces;
  program.read_back([&](std::span<const std::byte> bytes) {
    const char* const first = reinterpret_cast<const char*>(bytes.data());
    for (size_t at = 0, total = bytes.size(); at < total; at += kPieceBytes) {
      const size_t size = total - at < kPieceBytes ? total - at : kPieceBytes;
      if (std::memcmp(first + at, kZeros.data(), size) != 0 &&
          std::memcmp(first + at, kPoison.data(), size) != 0) {
        pieces.emplace_back(first + at, size);
      }
    }
  });
  std::ranges::sort(pieces);
  return pieces;
}

}  // namespace scoria::testing
