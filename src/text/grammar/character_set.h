#pragma once

#include <compare>
#include <initializer_list>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

namespace scoria::grammar {

inline constexpr char32_t kLastCharacter = 0x10FFFF;

// A set of Unicode characters. It never holds a surrogate, which UTF-8 cannot spell.
class CharacterSet {
 public:
  struct Range {
    char32_t first;
    char32_t last;

    auto operator<=>(const Range&) const = default;
  };

  CharacterSet() = default;
  CharacterSet(std::initializer_list<Range> ranges);
  static CharacterSet all() { return {{0, kLastCharacter}}; }
  static CharacterSet of(std::string_view ascii);
  // A general category such as "L" or "Nd", or nothing if there is none of that name.
  static std::optional<CharacterSet> category(std::string_view name);

  void add(Range range);
  void add(const CharacterSet& other);
  CharacterSet complement() const;
  CharacterSet intersection(const CharacterSet& other) const;

  bool contains(char32_t character) const;
  bool empty() const { return ranges_.empty(); }
  // Sorted, with gaps between them.
  std::span<const Range> ranges() const { return ranges_; }

  auto operator<=>(const CharacterSet&) const = default;

 private:
  std::vector<Range> ranges_;
};

}  // namespace scoria::grammar
