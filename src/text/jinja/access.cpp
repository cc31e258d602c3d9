#include "text/jinja/access.h"

#include <algorithm>

#include "text/jinja/characters.h"
#include "text/jinja/methods.h"

namespace scoria::jinja {
namespace {

// The bytes of the characters from `start` up to `stop`, found from the nearer ends.
String slice_characters(const String& string, ptrdiff_t start, const Value& stop) {
  const auto offset = [&](ptrdiff_t index) {
    const size_t at = offset_of_character(string.view(), index);
    Budget::spend((index < 0 ? string.size() - at : at) / 4);
    return at;
  };
  const size_t begin = offset(start);
  return string.slice(begin, std::max(begin, stop.is_none() ? string.size() : offset(stop.index())));
}

Value character_of(const String& string, ptrdiff_t index) {
  String character = slice_characters(string, index, index == -1 ? Value(None{}) : Value(index + 1));
  return character.empty() ? Value() : Value(std::move(character));
}

}  // namespace

Value get_attribute(const Value& subject, std::string_view name, Undefined otherwise) {
  subject.require_defined();
  if (Object* object = subject.if_object()) return object->attribute(name).value_or(otherwise);
  if (std::optional<Value> method = find_method(subject, name)) return *std::move(method);
  const Dict* dict = subject.if_dict();
  const Value* value = dict != nullptr ? find_entry(dict->entries(), name) : nullptr;
  return value != nullptr ? *value : otherwise;
}

Value get_item(const Value& subject, const Value& key, Undefined otherwise) {
  subject.require_defined();
  const List* list = subject.if_list();
  if (const Dict* dict = subject.if_dict()) {
    const bool is_hashable = !key.if_dict() && (!key.if_list() || key.if_list()->kind() != ListKind::list);
    if (const Value* value = is_hashable ? dict->find(key) : nullptr) return *value;
  } else if (list != nullptr && list->has_subscripts() && key.is_whole()) {
    const ptrdiff_t size = std::ssize(list->items());
    const ptrdiff_t index = key.index() < 0 ? key.index() + size : key.index();
    if (index >= 0 && index < size) return list->items()[index];
  } else if (subject.if_string() != nullptr && key.is_whole()) {
    return character_of(subject.string(), key.index());
  }
  const String* name = key.if_string();
  return name != nullptr ? get_attribute(subject, name->view(), otherwise) : otherwise;
}

Value get_slice(const Value& subject, const Value& start, const Value& stop, const Value& step) {
  subject.require_defined();
  const String* string = subject.if_string();
  const List* list = subject.if_list();
  if (string == nullptr && (list == nullptr || !list->has_subscripts())) {
    fault("cannot slice {}", subject.type_name());
  }
  const ptrdiff_t stride = step.is_none() ? 1 : step.index();
  if (stride == 0) fault("a slice's step cannot be zero");
  if (string != nullptr && stride == 1)
    return slice_characters(*string, start.is_none() ? 0 : start.index(), stop);

  const Items items(subject);
  const ptrdiff_t lowest = stride > 0 ? 0 : -1;
  const ptrdiff_t highest = lowest + std::ssize(items);
  const auto position = [&](const Value& bound, ptrdiff_t fallback) {
    if (bound.is_none()) return fallback;
    return std::clamp(bound.index() + (bound.index() < 0 ? std::ssize(items) : 0), lowest, highest);
  };
  const ptrdiff_t end = position(stop, stride > 0 ? highest : lowest);
  std::vector<Value> picked;
  for (ptrdiff_t i = position(start, stride > 0 ? lowest : highest); stride > 0 ? i < end : i > end;
       i += stride) {
    push_item(picked, items[i]);
  }
  if (list != nullptr) return Value::list(std::move(picked), list->kind());
  TextBuilder text;
  for (const Value& character : picked) text.append(character.string());
  return text;
}

}  // namespace scoria::jinja
