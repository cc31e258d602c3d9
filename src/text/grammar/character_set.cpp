#include "text/grammar/character_set.h"

#include <utf8proc.h>

#include <algorithm>
#include <map>
#include <string>

namespace scoria::grammar {
namespace {

constexpr char32_t kFirstSurrogate = 0xD800;
constexpr char32_t kLastSurrogate = 0xDFFF;

using Categories = std::map<std::string, CharacterSet, std::less<>>;

Categories read_categories() {
  Categories categories;
  const auto category_of = [](char32_t c) { return utf8proc_category(static_cast<utf8proc_int32_t>(c)); };
  for (char32_t first = 0, last = 0; first <= kLastCharacter; first = ++last) {
    const utf8proc_category_t category = category_of(first);
    while (last < kLastCharacter && category_of(last + 1) == category) ++last;
    const std::string name = utf8proc_category_string(static_cast<utf8proc_int32_t>(first));
    categories[name].add({first, last});
    categories[name.substr(0, 1)].add({first, last});
  }
  return categories;
}

}  // namespace

CharacterSet::CharacterSet(std::initializer_list<Range> ranges) {
  for (const Range range : ranges) add(range);
}

CharacterSet CharacterSet::of(std::string_view ascii) {
  CharacterSet set;
  for (const char32_t character : ascii) set.add({character, character});
  return set;
}

std::optional<CharacterSet> CharacterSet::category(std::string_view name) {
  static const Categories categories = read_categories();
  const auto found = categories.find(name);
  return found == categories.end() ? std::nullopt : std::optional(found->second);
}

void CharacterSet::add(Range range) {
  if (range.first <= kLastSurrogate && range.last >= kFirstSurrogate) {
    if (range.first < kFirstSurrogate) add({range.first, kFirstSurrogate - 1});
    if (range.last > kLastSurrogate) add({kLastSurrogate + 1, range.last});
    return;
  }
  const auto begin = std::ranges::partition_point(ranges_, [&](Range r) { return r.last + 1 < range.first; });
  auto end = begin;
  for (; end != ranges_.end() && end->first <= range.last + 1; ++end) {
    range = {std::min(range.first, end->first), std::max(range.last, end->last)};
  }
  ranges_.insert(ranges_.erase(begin, end), range);
}

void CharacterSet::add(const CharacterSet& other) {
  for (const Range range : other.ranges_) add(range);
}

CharacterSet CharacterSet::complement() const {
  CharacterSet result;
  char32_t next = 0;
  for (const Range range : ranges_) {
    if (range.first > next) result.add({next, range.first - 1});
    next = range.last + 1;
  }
  if (next <= kLastCharacter) result.add({next, kLastCharacter});
  return result;
}

CharacterSet CharacterSet::intersection(const CharacterSet& other) const {
  CharacterSet result;
  for (auto a = ranges_.begin(), b = other.ranges_.begin(); a != ranges_.end() && b != other.ranges_.end();) {
    const Range shared{std::max(a->first, b->first), std::min(a->last, b->last)};
    if (shared.first <= shared.last) result.ranges_.push_back(shared);
    ++(a->last < b->last ? a : b);
  }
  return result;
}

bool CharacterSet::contains(char32_t character) const {
  const auto range = std::ranges::lower_bound(ranges_, character, {}, &Range::last);
  return range != ranges_.end() && range->first <= character;
}

}  // namespace scoria::grammar
