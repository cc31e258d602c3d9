#include "text/tokenizer/normal_forms.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/error.h"
#include "text/utf8.h"

namespace scoria::tokenization {
namespace {

struct CodeRange {
  char32_t first;
  char32_t last;
};

// Holds every character that gained a decomposition or a combining class from Unicode 10 to 17, and none
// that had one before.
constexpr CodeRange kAfterUnicode9[] = {
    {0x07FD, 0x07FD},   {0x0897, 0x08D3},   {0x09FE, 0x09FE},   {0x0C3C, 0x0C3C},   {0x0D3B, 0x0D3C},
    {0x0EBA, 0x0EBA},   {0x1715, 0x1715},   {0x1ABF, 0x1AEB},   {0x1DF6, 0x1DFA},   {0x32FF, 0x32FF},
    {0xA7F1, 0xA7F4},   {0xA82C, 0xA82C},   {0xAB69, 0xAB69},   {0x105C9, 0x107BA}, {0x10D24, 0x10F85},
    {0x11070, 0x11070}, {0x1133B, 0x1133B}, {0x11383, 0x113D0}, {0x1145E, 0x1145E}, {0x11839, 0x11A99},
    {0x11D42, 0x11F42}, {0x16121, 0x1612F}, {0x16D68, 0x16FF1}, {0x1CCD6, 0x1CCF9}, {0x1E030, 0x1E6F5},
    {0x1F16C, 0x1F16C}, {0x1FBF0, 0x1FBF9}};

bool is_after_unicode_9(char32_t character) {
  const auto* range = std::ranges::lower_bound(kAfterUnicode9, character, {}, &CodeRange::last);
  return range != std::end(kAfterUnicode9) && range->first <= character;
}

struct Character {
  utf8proc_int32_t code_point;
  uint8_t combining_class = 0;
  bool may_attach = false;  // to an earlier character, in composition
  bool literal = false;
};

bool is_hangul_syllable(char32_t character) {
  return character >= 0xAC00 && character <= 0xD7A3;
}

bool is_hangul_vowel_or_final(char32_t character) {
  return (character >= 0x1161 && character <= 0x1175) || (character >= 0x11A8 && character <= 0x11C2);
}

void decompose(char32_t character, NormalForm form, bool literal, std::vector<Character>& out) {
  const auto code_point = static_cast<utf8proc_int32_t>(character);
  std::array<utf8proc_int32_t, 18> parts;  // U+FDFA has the most
  parts[0] = code_point;
  utf8proc_ssize_t count = 1;
  // A Hangul syllable would only be put together again.
  if (!(form.composed && is_hangul_syllable(character))) {
    const auto options = utf8proc_option_t(UTF8PROC_DECOMPOSE | (form.compatibility ? UTF8PROC_COMPAT : 0));
    count = utf8proc_decompose_char(code_point, parts.data(), parts.size(), options, nullptr);
    invariant(count >= 1 && count <= std::ssize(parts), "a character decomposes into 1 to 18");
  }
  if (parts[0] != code_point && is_after_unicode_9(character)) {
    out.push_back({.code_point = code_point, .literal = literal});
    return;
  }
  for (utf8proc_ssize_t i = 0; i < count; ++i) {
    const utf8proc_property_t& property = *utf8proc_get_property(parts[i]);
    const bool combines = property.combining_class != 0 && !is_after_unicode_9(parts[i]);
    out.push_back({.code_point = parts[i],
                   .combining_class = static_cast<uint8_t>(combines ? property.combining_class : 0),
                   .may_attach = property.comb_issecond || is_hangul_vowel_or_final(parts[i]),
                   .literal = literal});
  }
}

// utf8proc's own reordering is quadratic in a run of marks.
void order_marks(std::vector<Character>& characters) {
  const auto is_mark = [](const Character& character) { return character.combining_class != 0; };
  for (auto end = characters.begin(); end != characters.end();) {
    const auto begin = std::find_if(end, characters.end(), is_mark);
    end = std::find_if_not(begin, characters.end(), is_mark);
    if (end - begin > 1) std::ranges::stable_sort(begin, end, {}, &Character::combining_class);
  }
}

bool attach(Character& base, const Character& next) {
  std::array pair{base.code_point, next.code_point};
  const auto options = utf8proc_option_t(UTF8PROC_COMPOSE | UTF8PROC_STABLE);
  if (utf8proc_normalize_utf32(pair.data(), pair.size(), options) != 1 || is_after_unicode_9(pair[0]))
    return false;
  base.code_point = pair[0];
  base.literal |= next.literal;
  return true;
}

void compose(std::vector<Character>& characters) {
  Character* base = nullptr;
  size_t kept = 0;
  for (const Character next : characters) {
    if (base && next.may_attach) {
      const Character& previous = characters[kept - 1];
      const bool blocked = &previous != base && previous.combining_class >= next.combining_class;
      if (!blocked && attach(*base, next)) continue;
    }
    characters[kept] = next;
    if (next.combining_class == 0) base = &characters[kept];
    ++kept;
  }
  characters.resize(kept);
}

}  // namespace

// ASCII never changes, and nothing reaches back across it. So only runs of other characters need work, each
// with the one character before it.
Passage to_normal_form(PassageView input, NormalForm form) {
  const auto is_ascii = [](unsigned char byte) { return byte < 0x80; };
  const std::string_view text = input.text;
  const bool tracked = !input.mask.empty();
  Passage output;
  output.text.reserve(text.size());
  std::vector<Character> run;
  size_t at = 0;
  while (true) {
    const size_t other = std::find_if_not(text.begin() + at, text.end(), is_ascii) - text.begin();
    if (other == text.size()) break;
    const size_t begin = other > at ? other - 1 : at;
    output.append(input.slice(at, begin));
    run.clear();
    at = begin;
    do {
      const Utf8Character character = first_character(text.substr(at));
      decompose(character.code_point, form, tracked && input.mask[at], run);
      at += character.size;
    } while (at < text.size() && !is_ascii(text[at]));
    order_marks(run);
    if (form.composed) compose(run);
    for (const Character& character : run) {
      append_utf8(output.text, character.code_point);
      if (tracked) output.mask.resize(output.text.size(), static_cast<char>(character.literal));
    }
  }
  output.append(input.slice(at, text.size()));
  return output;
}

}  // namespace scoria::tokenization
