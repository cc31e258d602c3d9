// The values of a template, which behave as Python's do.
#pragma once

#include <concepts>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <variant>
#include <vector>

#include "text/jinja/text.h"

namespace scoria::jinja {

// Python's integers have no bound. These hold all of JSON's, signed or not, and overflow is an error.
using Integer = __int128;

struct Undefined {
  std::string_view name;  // for messages; it points into the template, or is empty
};
struct None {};
struct Arguments;
struct Entry;
class List;
class Dict;
class Object;

// Python's sequences differ in how they print and in what they allow.
enum class ListKind {
  list,
  tuple,
  range,
  dict_keys,  // these three have no subscripts
  dict_values,
  dict_items,
  generator,  // from `map`, `select` and the like: always true, has no length, and is used up by reading
};

class Value {
 public:
  // In the order of the alternatives of `data_`.
  enum class Kind { undefined, none, boolean, integer, real, string, list, dict, object };

  Value() = default;
  Value(Undefined value) : data_(value) {}
  Value(None value) : data_(value) {}
  Value(std::same_as<bool> auto value) : data_(value) {}
  Value(Integer value) : data_(value) {}
  Value(std::same_as<double> auto value) : data_(value) {}
  Value(String value) : data_(std::move(value)) {}
  Value(TextBuilder&& text) : data_(std::move(text).to_string()) {}
  Value(std::shared_ptr<Object> value) : data_(std::move(value)) {}
  // Out of line, or every use would expand to a switch over the alternatives.
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(Value other) noexcept;
  ~Value();

  static Value list(std::vector<Value> items, ListKind kind = ListKind::list);
  static Value dict(std::vector<Entry> entries);  // the keys must differ

  Kind kind() const { return static_cast<Kind>(data_.index()); }
  bool is_undefined() const { return kind() == Kind::undefined; }
  bool is_none() const { return kind() == Kind::none; }
  bool is_whole() const { return kind() == Kind::boolean || kind() == Kind::integer; }
  bool is_number() const { return is_whole() || kind() == Kind::real; }

  // Null for a value of another kind.
  const String* if_string() const { return std::get_if<String>(&data_); }
  const List* if_list() const { return pointer<const List>(); }
  const Dict* if_dict() const { return pointer<const Dict>(); }
  Object* if_object() const { return pointer<Object>(); }

  // These fault for a value of another kind. Booleans are integers, and both are reals.
  Integer integer() const;
  ptrdiff_t index() const;  // an integer, clamped far beyond any size
  double real() const;
  const String& string() const;
  void require_defined() const;

  bool is_true() const;
  std::string_view type_name() const;
  int depth() const;

 private:
  template <typename T>
  T* pointer() const {
    const auto* held = std::get_if<std::shared_ptr<T>>(&data_);
    return held != nullptr ? held->get() : nullptr;
  }

  std::variant<Undefined, None, bool, Integer, double, String, std::shared_ptr<const List>,
               std::shared_ptr<const Dict>, std::shared_ptr<Object>>
      data_;
};

struct Entry {
  Value key;
  Value value;
};

// One more than `inner`, the depth of what a value holds. Bounding it bounds every walk, destructors
// included.
int depth_around(int inner);

class List {
 public:
  List(std::vector<Value> items, ListKind kind);

  ListKind kind() const { return kind_; }
  int depth() const { return depth_; }
  bool has_subscripts() const { return kind_ <= ListKind::range; }
  std::span<const Value> items() const { return items_; }
  // Up to `count` items. A generator gives each only once.
  std::span<const Value> read(size_t count = SIZE_MAX) const;

 private:
  std::vector<Value> items_;
  ListKind kind_;
  int depth_;
  mutable size_t used_up_ = 0;
  Reservation reservation_;
};

// Keeps the order of insertion. Search is linear: the dicts of a conversation are small.
class Dict {
 public:
  explicit Dict(std::vector<Entry> entries);

  int depth() const { return depth_; }
  std::span<const Entry> entries() const { return entries_; }
  const Value* find(const Value& key) const;

 private:
  std::vector<Entry> entries_;
  int depth_;
  Reservation reservation_;
};

const Value* find_entry(std::span<const Entry> entries, std::string_view key);
// Replaces the value of `key`, or adds it at the end.
void set_entry(std::vector<Entry>& entries, const Value& key, Value value);

// Whatever is not data: functions, methods, macros, namespaces and `loop`.
class Object {
 public:
  explicit Object(int depth = 0) : depth_(depth) {}
  virtual ~Object() = default;

  virtual std::string_view type_name() const = 0;
  virtual std::optional<Value> attribute(std::string_view /*name*/) { return std::nullopt; }
  virtual bool is_callable() const { return false; }
  virtual Value call(const Arguments& arguments);
  int depth() const { return depth_; }

 protected:
  void reserve(size_t bytes) { reservation_.grow(bytes); }

 private:
  int depth_;
  Reservation reservation_{256};
};

// What a `for` loop would visit: a list's items, a dict's keys, a string's characters, or nothing if
// undefined.
class Items {
 public:
  explicit Items(const Value& iterable);

  size_t size() const { return items_.size(); }
  bool empty() const { return items_.empty(); }
  const Value& operator[](size_t i) const { return items_[i]; }
  const Value* begin() const { return items_.data(); }
  const Value* end() const { return items_.data() + items_.size(); }
  std::vector<Value> to_vector() const { return {begin(), end()}; }
  int depth() const { return owner_.depth(); }

 private:
  Value owner_;
  std::span<const Value> items_;
};

// Adds to a list in the making, which is paid for only when it is complete.
void push_item(std::vector<Value>& items, Value item);

bool equal(const Value& a, const Value& b);
size_t length_of(const Value& value);
// The (key, value) tuples of a dict.
std::vector<Value> pairs_of(const Dict& dict);

}  // namespace scoria::jinja
