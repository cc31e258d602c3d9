#include "text/jinja/methods.h"

#include <algorithm>

#include "text/jinja/access.h"
#include "text/jinja/arguments.h"
#include "text/jinja/characters.h"
#include "text/jinja/formatting.h"
#include "text/jinja/strings.h"

namespace scoria::jinja {
namespace {

constexpr size_t kNowhere = std::string_view::npos;

class BoundMethod final : public Object {
 public:
  BoundMethod(Value subject, Builtin function)
      : Object(depth_around(subject.depth())), subject_(std::move(subject)), function_(function) {}

  std::string_view type_name() const override { return "method"; }
  bool is_callable() const override { return true; }
  Value call(const Arguments& arguments) override { return apply(function_, subject_, arguments); }

 private:
  Value subject_;
  Builtin function_;
};

// The part of `self` that a search's optional start and end select.
String searched_part(const Value& self, const Parameters& p) {
  return get_slice(self, p[1], p[2], None{}).string();
}

template <Side side>
Value has_affix(const Value& self, const Arguments& arguments) {
  const Parameters p(arguments, {"affix", "start", "end"}, 1);
  const String part = searched_part(self, p);
  const List* tuple = p[0].if_list();
  const auto options =
      tuple != nullptr && tuple->kind() == ListKind::tuple ? tuple->read() : std::span(&p[0], 1);
  return std::ranges::any_of(options, [&](const Value& option) {
    const std::string_view affix = option.string().view();
    Budget::spend_on_bytes(affix.size());
    return side == Side::left ? part.view().starts_with(affix) : part.view().ends_with(affix);
  });
}

template <Side side>
Value remove_affix(const Value& self, const Arguments& arguments) {
  const String& string = self.string();
  const std::string_view affix = Parameters(arguments, {"affix"}, 1)[0].string().view();
  if (side == Side::left) return string.slice(string.view().starts_with(affix) ? affix.size() : 0);
  return string.slice(0, string.size() - (string.view().ends_with(affix) ? affix.size() : 0));
}

template <Side from, bool must_find>
Value find_part(const Value& self, const Arguments& arguments) {
  const Parameters p(arguments, {"sub", "start", "end"}, 1);
  const String part = searched_part(self, p);
  const std::string_view needle = p[0].string().view();
  const size_t at = from == Side::left ? find_text(part.view(), needle) : find_last_text(part.view(), needle);
  if (at == kNowhere && must_find) fault("the string does not contain {}", printable(needle));
  if (at == kNowhere) return Integer{-1};
  const std::string_view whole = self.string().view();
  return count_characters(whole.substr(0, part.view().data() - whole.data() + at));
}

Value count_parts(const Value& self, const Arguments& arguments) {
  const Parameters p(arguments, {"sub", "start", "end"}, 1);
  const String part = searched_part(self, p);
  if (p[0].string().empty()) return length_of(part) + 1;
  return split(part, p[0], -1, Side::left).size() - 1;
}

template <Side side>
Value strip_side(const Value& self, const Arguments& arguments) {
  return strip(self.string(), Parameters(arguments, {"chars"})[0], side);
}

template <Side from>
Value split_from(const Value& self, const Arguments& arguments) {
  const Parameters p(arguments, {"sep", "maxsplit"});
  return Value::list(split(self.string(), p[0], p.index_or(1, -1), from));
}

Value lines(const Value& self, const Arguments& arguments) {
  return Value::list(split_lines(self.string(), Parameters(arguments, {"keepends"})[0].is_true()));
}

template <Side from>
Value partition(const Value& self, const Arguments& arguments) {
  const String& string = self.string();
  const std::string_view needle = Parameters(arguments, {"sep"}, 1)[0].string().view();
  if (needle.empty()) fault("cannot split at an empty separator");
  const size_t at =
      from == Side::left ? find_text(string.view(), needle) : find_last_text(string.view(), needle);
  const size_t begin = at != kNowhere ? at : from == Side::left ? string.size() : 0;
  const size_t end = at != kNowhere ? at + needle.size() : begin;
  return Value::list({string.slice(0, begin), string.slice(begin, end), string.slice(end)}, ListKind::tuple);
}

Value replace_parts(const Value& self, const Arguments& arguments) {
  const Parameters p(arguments, {"old", "new", "count"}, 2);
  return replace(self.string(), p[0].string(), p[1].string(), p.index_or(2, -1));
}

Value join(const Value& self, const Arguments& arguments) {
  const Items items(Parameters(arguments, {"iterable"}, 1)[0]);
  TextBuilder text;
  for (size_t i = 0; i < items.size(); ++i) {
    if (i > 0) text.append(self.string());
    text.append(items[i].string());
  }
  return text;
}

Value format(const Value& self, const Arguments& arguments) {
  return format_with_braces(self.string(), arguments);
}

template <Casing casing>
Value recase(const Value& self, const Arguments& arguments) {
  expect_no_arguments(arguments);
  return change_case(self.string(), casing);
}

template <Side side>
Value fill(const Value& self, const Arguments& arguments) {
  const Parameters p(arguments, {"width", "fillchar"}, 1);
  return pad(self.string(), p[0].index(), p.value_or(1, String(" ")).string(), side);
}

Value fill_with_zeros(const Value& self, const Arguments& arguments) {
  const String& string = self.string();
  const ptrdiff_t width = Parameters(arguments, {"width"}, 1)[0].index();
  const int sign = string.view().starts_with('-') || string.view().starts_with('+') ? 1 : 0;
  return string.slice(0, sign).followed_by(pad(string.slice(sign), width - sign, String("0"), Side::left));
}

using CharacterClass = bool (*)(char32_t);

bool is_anything(char32_t /*code*/) {
  return true;
}

// Whether there are characters that count, and all of them are wanted.
template <CharacterClass is_wanted, CharacterClass counts = is_anything>
Value consists_of(const Value& self, const Arguments& arguments) {
  expect_no_arguments(arguments);
  const std::string_view text = self.string().view();
  Budget::spend(text.size() / 2);
  bool found = false;
  for (size_t at = 0; at < text.size();) {
    const Character character = character_at(text, at);
    at += character.size;
    if (!counts(character.code)) continue;
    if (!is_wanted(character.code)) return false;
    found = true;
  }
  return found;
}

constexpr NamedBuiltin kStringMethods[] = {
    {"capitalize", recase<Casing::capitalized>},
    {"center", fill<Side::both>},
    {"count", count_parts},
    {"endswith", has_affix<Side::right>},
    {"find", find_part<Side::left, false>},
    {"format", format},
    {"index", find_part<Side::left, true>},
    {"isalnum", consists_of<is_alphanumeric>},
    {"isalpha", consists_of<is_letter>},
    {"isdecimal", consists_of<is_digit>},
    {"isdigit", consists_of<is_digit>},
    {"islower", consists_of<is_lower, is_cased>},
    {"isspace", consists_of<is_space>},
    {"isupper", consists_of<is_upper, is_cased>},
    {"join", join},
    {"ljust", fill<Side::right>},
    {"lower", recase<Casing::lower>},
    {"lstrip", strip_side<Side::left>},
    {"partition", partition<Side::left>},
    {"removeprefix", remove_affix<Side::left>},
    {"removesuffix", remove_affix<Side::right>},
    {"replace", replace_parts},
    {"rfind", find_part<Side::right, false>},
    {"rindex", find_part<Side::right, true>},
    {"rjust", fill<Side::left>},
    {"rpartition", partition<Side::right>},
    {"rsplit", split_from<Side::right>},
    {"rstrip", strip_side<Side::right>},
    {"split", split_from<Side::left>},
    {"splitlines", lines},
    {"startswith", has_affix<Side::left>},
    {"strip", strip_side<Side::both>},
    {"title", recase<Casing::title>},
    {"upper", recase<Casing::upper>},
    {"zfill", fill_with_zeros},
};

Value copy(const Value& self, const Arguments& arguments) {
  expect_no_arguments(arguments);
  return self;
}

Value count_items(const Value& self, const Arguments& arguments) {
  const Parameters p(arguments, {"value"}, 1);
  return std::ranges::count_if(Items(self), [&](const Value& item) { return equal(item, p[0]); });
}

Value index_of_item(const Value& self, const Arguments& arguments) {
  const Parameters p(arguments, {"value"}, 1);
  const Items items(self);
  for (size_t i = 0; i < items.size(); ++i) {
    if (equal(items[i], p[0])) return i;
  }
  fault("the list does not contain the value");
}

constexpr NamedBuiltin kListMethods[] = {{"copy", copy}, {"count", count_items}, {"index", index_of_item}};

Value get(const Value& self, const Arguments& arguments) {
  const Parameters p(arguments, {"key", "default"}, 1);
  const Value* value = self.if_dict()->find(p[0]);
  return value != nullptr ? *value : p[1];
}

Value pairs(const Value& self, const Arguments& arguments) {
  expect_no_arguments(arguments);
  return Value::list(pairs_of(*self.if_dict()), ListKind::dict_items);
}

template <Value Entry::* column, ListKind kind>
Value column_of(const Value& self, const Arguments& arguments) {
  expect_no_arguments(arguments);
  std::vector<Value> items;
  for (const Entry& entry : self.if_dict()->entries()) items.push_back(entry.*column);
  return Value::list(std::move(items), kind);
}

constexpr NamedBuiltin kDictMethods[] = {{"copy", copy},
                                         {"get", get},
                                         {"items", pairs},
                                         {"keys", column_of<&Entry::key, ListKind::dict_keys>},
                                         {"values", column_of<&Entry::value, ListKind::dict_values>}};

constexpr std::string_view kChangingDictMethods[] = {"clear", "pop", "popitem", "setdefault", "update"};

}  // namespace

std::optional<Value> find_method(const Value& subject, std::string_view name) {
  Builtin function = nullptr;
  if (subject.if_dict() != nullptr) {
    for (const std::string_view changing : kChangingDictMethods) {
      if (name == changing) return Undefined{changing};
    }
    function = find_builtin(kDictMethods, name);
  } else if (subject.if_string() != nullptr) {
    function = find_builtin(kStringMethods, name);
  } else if (subject.if_list() != nullptr && subject.if_list()->has_subscripts()) {
    function = find_builtin(kListMethods, name);
  }
  if (function == nullptr) return std::nullopt;
  return Value(std::make_shared<BoundMethod>(subject, function));
}

}  // namespace scoria::jinja
