#include "text/jinja/value.h"

#include <algorithm>

#include "text/jinja/characters.h"

namespace scoria::jinja {
namespace {

[[noreturn]] void wrong_kind(const Value& value, std::string_view expected) {
  value.require_defined();
  fault("expected {}, but got {}", expected, value.type_name());
}

void require_hashable(const Value& key) {
  if (key.if_dict() != nullptr || (key.if_list() != nullptr && key.if_list()->kind() == ListKind::list)) {
    fault("a {} cannot be a key", key.type_name());
  }
}

const Value* find_any_entry(std::span<const Entry> entries, const Value& key) {
  if (const String* text = key.if_string()) return find_entry(entries, text->view());
  require_hashable(key);
  for (const Entry& entry : entries) {
    if (equal(entry.key, key)) return &entry.value;
  }
  return nullptr;
}

bool equal_text(std::string_view a, std::string_view b) {
  if (a.size() != b.size()) return false;
  Budget::spend(a.size() / 64);
  return a == b;
}

bool equal_lists(const List& a, const List& b) {
  if (a.kind() != b.kind() || a.kind() == ListKind::generator) return &a == &b;
  return std::ranges::equal(a.items(), b.items(), equal);
}

bool equal_dicts(const Dict& a, const Dict& b) {
  return a.entries().size() == b.entries().size() &&
         std::ranges::all_of(a.entries(), [&](const Entry& entry) {
           const Value* other = b.find(entry.key);
           return other != nullptr && equal(entry.value, *other);
         });
}

Value as_list(const Value& iterable) {
  if (iterable.if_list() != nullptr) return iterable;
  std::vector<Value> items;
  if (const Dict* dict = iterable.if_dict()) {
    for (const Entry& entry : dict->entries()) items.push_back(entry.key);
  } else if (const String* string = iterable.if_string()) {
    const std::string_view text = string->view();
    Budget::spend_on_bytes(text.size());
    for (size_t at = 0, size = 0; at < text.size(); at += size) {
      size = character_at(text, at).size;
      push_item(items, string->slice(at, at + size).as_markup(false));
    }
  } else if (!iterable.is_undefined()) {
    fault("cannot loop over {}", iterable.type_name());
  }
  return Value::list(std::move(items));
}

}  // namespace

Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value::~Value() = default;

Value& Value::operator=(Value other) noexcept {
  data_ = std::move(other.data_);
  return *this;
}

Value Value::list(std::vector<Value> items, ListKind kind) {
  Value result;
  result.data_ = std::make_shared<const List>(std::move(items), kind);
  return result;
}

Value Value::dict(std::vector<Entry> entries) {
  Value result;
  result.data_ = std::make_shared<const Dict>(std::move(entries));
  return result;
}

Integer Value::integer() const {
  if (const auto* whole = std::get_if<Integer>(&data_)) return *whole;
  if (const auto* flag = std::get_if<bool>(&data_)) return *flag ? 1 : 0;
  wrong_kind(*this, "an integer");
}

ptrdiff_t Value::index() const {
  constexpr Integer kFar = Integer{1} << 48;
  return static_cast<ptrdiff_t>(std::clamp(integer(), -kFar, kFar));
}

double Value::real() const {
  if (const auto* number = std::get_if<double>(&data_)) return *number;
  if (!is_whole()) wrong_kind(*this, "a number");
  return static_cast<double>(integer());
}

const String& Value::string() const {
  if (if_string() == nullptr) wrong_kind(*this, "a string");
  return *if_string();
}

void Value::require_defined() const {
  if (const auto* undefined = std::get_if<Undefined>(&data_)) {
    fault("{} is undefined", undefined->name.empty() ? "a value" : printable(undefined->name));
  }
}

bool Value::is_true() const {
  switch (kind()) {
    case Kind::undefined:
    case Kind::none: return false;
    case Kind::boolean:
    case Kind::integer: return integer() != 0;
    case Kind::real: return real() != 0;
    case Kind::string: return !if_string()->empty();
    case Kind::list: return if_list()->kind() == ListKind::generator || !if_list()->items().empty();
    case Kind::dict: return !if_dict()->entries().empty();
    case Kind::object: break;
  }
  return true;
}

std::string_view Value::type_name() const {
  static constexpr std::string_view kLists[] = {"list",        "tuple",      "range",    "dict_keys",
                                                "dict_values", "dict_items", "generator"};
  static constexpr std::string_view kKinds[] = {"undefined", "none",   "boolean", "integer",
                                                "float",     "string", "list",    "dict"};
  if (const List* items = if_list()) return kLists[static_cast<int>(items->kind())];
  if (const Object* object = if_object()) return object->type_name();
  return kKinds[data_.index()];
}

int Value::depth() const {
  if (const List* items = if_list()) return items->depth();
  if (const Dict* entries = if_dict()) return entries->depth();
  if (const Object* object = if_object()) return object->depth();
  return 0;
}

int depth_around(int inner) {
  if (inner >= kMaxValueDepth) fault("a value nests deeper than the limit of {} levels", kMaxValueDepth);
  return inner + 1;
}

List::List(std::vector<Value> items, ListKind kind)
    : items_(std::move(items)), kind_(kind), reservation_(sizeof(List) + items_.capacity() * sizeof(Value)) {
  Budget::spend(4 + items_.size());
  int inner = 0;
  for (const Value& item : items_) inner = std::max(inner, item.depth());
  depth_ = depth_around(inner);
}

std::span<const Value> List::read(size_t count) const {
  const std::span<const Value> result = items().subspan(used_up_, std::min(count, items_.size() - used_up_));
  if (kind_ == ListKind::generator) used_up_ += result.size();
  Budget::spend(result.size());
  return result;
}

Dict::Dict(std::vector<Entry> entries)
    : entries_(std::move(entries)), reservation_(sizeof(Dict) + entries_.capacity() * sizeof(Entry)) {
  Budget::spend(4 + entries_.size());
  int inner = 0;
  for (const Entry& entry : entries_) inner = std::max({inner, entry.key.depth(), entry.value.depth()});
  depth_ = depth_around(inner);
}

const Value* Dict::find(const Value& key) const {
  return find_any_entry(entries_, key);
}

const Value* find_entry(std::span<const Entry> entries, std::string_view key) {
  Budget::spend(entries.size() / 4);
  for (const Entry& entry : entries) {
    const String* text = entry.key.if_string();
    if (text != nullptr && equal_text(text->view(), key)) return &entry.value;
  }
  return nullptr;
}

void set_entry(std::vector<Entry>& entries, const Value& key, Value value) {
  if (const Value* present = find_any_entry(entries, key)) {
    *const_cast<Value*>(present) = std::move(value);
  } else {
    entries.push_back({key, std::move(value)});
  }
}

Value Object::call(const Arguments& /*arguments*/) {
  fault("cannot call {}", type_name());
}

Items::Items(const Value& iterable) : owner_(as_list(iterable)), items_(owner_.if_list()->read()) {}

void push_item(std::vector<Value>& items, Value item) {
  Budget::spend(1);
  if (items.size() == items.capacity()) const Reservation fits(2 * items.size() * sizeof(Value));
  items.push_back(std::move(item));
}

bool equal(const Value& a, const Value& b) {
  Budget::spend(1);
  if (a.is_whole() && b.is_whole()) return a.integer() == b.integer();
  if (a.is_number() && b.is_number()) return a.real() == b.real();
  if (a.kind() != b.kind()) return false;
  switch (a.kind()) {
    case Value::Kind::string: return equal_text(a.if_string()->view(), b.if_string()->view());
    case Value::Kind::list: return equal_lists(*a.if_list(), *b.if_list());
    case Value::Kind::dict: return equal_dicts(*a.if_dict(), *b.if_dict());
    case Value::Kind::object: return a.if_object() == b.if_object();
    default: return true;
  }
}

size_t length_of(const Value& value) {
  if (const String* string = value.if_string()) {
    Budget::spend_on_bytes(string->size());
    return count_characters(string->view());
  }
  const List* list = value.if_list();
  if (list != nullptr && list->kind() != ListKind::generator) return list->items().size();
  if (const Dict* dict = value.if_dict()) return dict->entries().size();
  if (!value.is_undefined()) fault("{} has no length", value.type_name());
  return 0;
}

std::vector<Value> pairs_of(const Dict& dict) {
  std::vector<Value> pairs;
  for (const Entry& entry : dict.entries())
    pairs.push_back(Value::list({entry.key, entry.value}, ListKind::tuple));
  return pairs;
}

}  // namespace scoria::jinja
