#include "text/jinja/strings.h"

#include <algorithm>
#include <cstring>

#include "text/jinja/characters.h"

namespace scoria::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

std::vector<Value> split_at_spaces(const String& string, ptrdiff_t count) {
  const std::string_view text = string.view();
  std::vector<Value> parts;
  for (size_t begin = skip_spaces(text, 0); begin < text.size(); --count) {
    size_t end = count == 0 ? text.size() : begin;
    while (end < text.size() && !is_space(character_at(text, end).code)) end += character_at(text, end).size;
    push_item(parts, string.slice(begin, end));
    begin = skip_spaces(text, end);
  }
  return parts;
}

std::vector<Value> split_at_spaces_backwards(const String& string, ptrdiff_t count) {
  const std::string_view text = string.view();
  std::vector<Value> parts;
  for (size_t end = skip_spaces_backwards(text, text.size()); end > 0; --count) {
    size_t begin = count == 0 ? 0 : end;
    while (begin > 0 && !is_space(character_before(text, begin).code))
      begin -= character_before(text, begin).size;
    push_item(parts, string.slice(begin, end));
    end = skip_spaces_backwards(text, begin);
  }
  std::ranges::reverse(parts);
  return parts;
}

// `previous` is a space at the start.
Case case_after(char32_t previous, bool at_start, Casing casing) {
  switch (casing) {
    case Casing::lower: break;
    case Casing::upper: return Case::upper;
    case Casing::capitalized: return at_start ? Case::title : Case::lower;
    case Casing::title: return is_cased(previous) ? Case::lower : Case::title;
    case Casing::jinja_title:
      if (is_space(previous) || std::u32string_view(U"-({[<").find(previous) != kNowhere) return Case::upper;
  }
  return Case::lower;
}

}  // namespace

size_t find_text(std::string_view text, std::string_view needle, size_t from) {
  // memmem is linear for any input, which string_view::find is not.
  const void* hit = memmem(text.data() + from, text.size() - from, needle.data(), needle.size());
  const size_t at = hit != nullptr ? static_cast<const char*>(hit) - text.data() : kNowhere;
  Budget::spend_on_bytes(std::min(at, text.size()) - from + needle.size());
  return at;
}

size_t find_last_text(std::string_view text, std::string_view needle) {
  if (needle.empty()) return text.size();
  for (size_t end = text.size(); end >= needle.size(); --end) {
    if (text[end - 1] != needle.back()) continue;
    Budget::spend_on_bytes(needle.size());
    if (text.substr(0, end).ends_with(needle)) return end - needle.size();
  }
  return kNowhere;
}

String strip(const String& string, const Value& characters, Side side) {
  const std::string_view text = string.view();
  const String* set = characters.is_none() ? nullptr : &characters.string();
  const auto is_stripped = [&](size_t at, Character character) {
    if (set == nullptr) return is_space(character.code);
    return find_text(set->view(), text.substr(at, character.size)) != kNowhere;
  };
  size_t begin = 0;
  size_t end = text.size();
  while (side != Side::right && begin < end) {
    const Character character = character_at(text, begin);
    if (!is_stripped(begin, character)) break;
    begin += character.size;
  }
  while (side != Side::left && begin < end) {
    const Character character = character_before(text, end);
    if (!is_stripped(end - character.size, character)) break;
    end -= character.size;
  }
  return string.slice(begin, end);
}

std::vector<Value> split(const String& string, const Value& separator, ptrdiff_t count, Side from) {
  if (separator.is_none()) {
    return from == Side::left ? split_at_spaces(string, count) : split_at_spaces_backwards(string, count);
  }
  const std::string_view needle = separator.string().view();
  if (needle.empty()) fault("cannot split at an empty separator");
  std::vector<Value> parts;
  String rest = string;
  for (; count != 0; --count) {
    const size_t at =
        from == Side::left ? find_text(rest.view(), needle) : find_last_text(rest.view(), needle);
    if (at == kNowhere) break;
    String before = rest.slice(0, at);
    String after = rest.slice(at + needle.size());
    push_item(parts, std::move(from == Side::left ? before : after));
    rest = std::move(from == Side::left ? after : before);
  }
  push_item(parts, std::move(rest));
  if (from == Side::right) std::ranges::reverse(parts);
  return parts;
}

std::vector<Value> split_lines(const String& string, bool keep_ends) {
  const std::string_view text = string.view();
  std::vector<Value> lines;
  size_t begin = 0;
  for (size_t at = 0, next = 0; at < text.size(); at = next) {
    const Character character = character_at(text, at);
    next = at + character.size;
    if (!is_line_break(character.code)) continue;
    if (text.substr(at, 2) == "\r\n") ++next;
    push_item(lines, string.slice(begin, keep_ends ? next : at));
    begin = next;
  }
  if (begin < text.size()) push_item(lines, string.slice(begin));
  return lines;
}

String replace(const String& string, const String& old_text, const String& new_text, ptrdiff_t count) {
  const std::string_view text = string.view();
  TextBuilder result;
  size_t done = 0;
  for (size_t from = 0; count != 0; --count) {
    const size_t at = find_text(text, old_text.view(), from);
    if (at == kNowhere) break;
    result.append(string.slice(done, at));
    result.append(new_text);
    done = at + old_text.size();
    if (done == text.size()) break;
    from = old_text.empty() ? at + character_at(text, at).size : done;
  }
  result.append(string.slice(done));
  return std::move(result).to_string();
}

String pad(const String& string, ptrdiff_t width, const String& fill, Side side) {
  if (length_of(fill) != 1) fault("the fill must be one character, but is {}", printable(fill.view()));
  const ptrdiff_t missing = width - static_cast<ptrdiff_t>(length_of(string));
  if (missing <= 0) return string;
  ptrdiff_t left = side == Side::left ? missing : 0;
  if (side == Side::both) left = missing / 2 + (missing & width & 1);  // as str.center rounds
  TextBuilder result;
  result.append_repeated(fill.view(), left, fill.origin_at(0));
  result.append(string);
  result.append_repeated(fill.view(), missing - left, fill.origin_at(0));
  return std::move(result).to_string();
}

String escape_html(const String& string) {
  if (string.is_markup()) return string;
  static constexpr std::string_view kSpecial = "&<>'\"";
  static constexpr std::string_view kEntities[] = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
  TextBuilder result;
  for (auto [text, origin] : string.runs()) {
    Budget::spend(text.size() / 4);
    for (size_t at = 0; (at = text.find_first_of(kSpecial)) != kNowhere; text.remove_prefix(at + 1)) {
      result.append(text.substr(0, at), origin);
      result.append(kEntities[kSpecial.find(text[at])], origin);
    }
    result.append(text, origin);
  }
  return std::move(result).to_string().as_markup();
}

String change_case(const String& string, Casing casing) {
  const std::string_view text = string.view();
  Budget::spend(text.size());
  TextBuilder result;
  char32_t previous = ' ';
  for (size_t at = 0; at < text.size();) {
    const Character character = character_at(text, at);
    result.append(in_case(text, at, case_after(previous, at == 0, casing)), string.origin_at(at));
    previous = character.code;
    at += character.size;
  }
  return std::move(result).to_string().as_markup(string.is_markup());
}

}  // namespace scoria::jinja
