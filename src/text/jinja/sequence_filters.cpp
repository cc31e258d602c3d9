#include <algorithm>
#include <numeric>
#include <utility>

#include "text/jinja/access.h"
#include "text/jinja/filters.h"
#include "text/jinja/formatting.h"
#include "text/jinja/operators.h"
#include "text/jinja/predicates.h"
#include "text/jinja/printing.h"
#include "text/jinja/strings.h"

namespace scoria::jinja {
namespace {

// Reads the `attribute` argument of a filter: a path such as "function.name", or none for the item itself.
class Path {
 public:
  explicit Path(const Value& path) {
    if (const String* string = path.if_string()) {
      keys_ = split(*string, String("."), -1, Side::left);
      for (Value& key : keys_) {
        const std::optional<Integer> index = parse_integer(key.string().view(), 10);
        if (index && *index >= 0) key = *index;
      }
    } else if (!path.is_none()) {
      keys_.push_back(path);
    }
    reservation_.grow(sizeof(Path) + keys_.capacity() * sizeof(Value));
  }

  // `fallback`, unless none, stands in for whatever is undefined on the way.
  Value follow(Value item, const Value& fallback = None{}) const {
    Budget::spend(keys_.size());
    for (const Value& key : keys_) {
      item = get_item(item, key);
      if (item.is_undefined() && !fallback.is_none()) item = fallback;
    }
    return item;
  }

 private:
  std::vector<Value> keys_;
  Reservation reservation_;
};

Value folded(const Value& key, const Value& case_sensitive) {
  return key.if_string() != nullptr && !case_sensitive.is_true() ? change_case(key.string(), Casing::lower)
                                                                 : key;
}

// What the items are compared by.
std::vector<Value> keys_of(const Items& items, const Value& attribute, const Value& case_sensitive) {
  const Path path(attribute);
  std::vector<Value> keys;
  for (const Value& item : items) push_item(keys, folded(path.follow(item), case_sensitive));
  return keys;
}

std::vector<size_t> sorted_indexes(std::span<const Value> keys, bool reverse) {
  std::vector<size_t> indexes(keys.size());
  std::iota(indexes.begin(), indexes.end(), 0);
  std::stable_sort(indexes.begin(), indexes.end(), [&](size_t a, size_t b) {
    return (reverse ? order(keys[b], keys[a]) : order(keys[a], keys[b])) < 0;
  });
  return indexes;
}

Value sorted_by(const Items& items, std::span<const Value> keys, bool reverse) {
  std::vector<Value> sorted;
  for (const size_t i : sorted_indexes(keys, reverse)) push_item(sorted, items[i]);
  return Value::list(std::move(sorted));
}

const Dict& expect_dict(const Value& value) {
  value.require_defined();
  if (value.if_dict() == nullptr) fault("expected a dict, but got {}", value.type_name());
  return *value.if_dict();
}

Builtin expect_builtin(Builtin (*find)(std::string_view), std::string_view what, const Value& name) {
  const Builtin function = find(name.string().view());
  if (function == nullptr)
    fail(ErrorKind::invalid_model, "unknown {} {}", what, printable(name.string().view()));
  return function;
}

Value length(const Value& value, const Arguments& arguments) {
  expect_no_arguments(arguments);
  return length_of(value);
}

Value to_list(const Value& value, const Arguments& arguments) {
  expect_no_arguments(arguments);
  return Value::list(Items(value).to_vector());
}

Value pairs(const Value& value, const Arguments& arguments) {
  expect_no_arguments(arguments);
  return Value::list(value.is_undefined() ? std::vector<Value>() : pairs_of(expect_dict(value)),
                     ListKind::generator);
}

Value first(const Value& value, const Arguments& arguments) {
  expect_no_arguments(arguments);
  if (value.if_string() != nullptr) return get_item(value, Integer{0});
  if (const List* list = value.if_list()) {
    const std::span<const Value> front = list->read(1);
    return front.empty() ? Value() : front[0];
  }
  const Items items(value);
  return items.empty() ? Value() : items[0];
}

Value last(const Value& value, const Arguments& arguments) {
  expect_no_arguments(arguments);
  const List* list = value.if_list();
  if (value.if_string() != nullptr || (list != nullptr && list->has_subscripts()))
    return get_item(value, Integer{-1});
  if (list != nullptr && list->kind() == ListKind::generator) fault("a generator has no last item");
  const Items items(value);
  return items.empty() ? Value() : items[items.size() - 1];
}

Value reverse(const Value& value, const Arguments& arguments) {
  expect_no_arguments(arguments);
  if (value.if_string() != nullptr) return get_slice(value, None{}, None{}, Integer{-1});
  std::vector<Value> items = Items(value).to_vector();
  std::ranges::reverse(items);
  const bool was_generator = value.if_list() != nullptr && value.if_list()->kind() == ListKind::generator;
  return Value::list(std::move(items), was_generator ? ListKind::list : ListKind::generator);
}

Value join(const Value& value, const Arguments& arguments) {
  const Parameters p(arguments, {"d", "attribute"});
  const String separator = to_text(p.value_or(0, String()));
  const Path path(p[1]);
  const Items items(value);
  TextBuilder text;
  for (size_t i = 0; i < items.size(); ++i) {
    if (i > 0) text.append(separator);
    print(path.follow(items[i]), text);
  }
  return text;
}

Value sum(const Value& value, const Arguments& arguments) {
  const Parameters p(arguments, {"attribute", "start"});
  const Path path(p[0]);
  Value total = p.value_or(1, Integer{0});
  for (const Value& item : Items(value)) total = operate(Operator::add, total, path.follow(item));
  return total;
}

Value map(const Value& value, const Arguments& arguments) {
  std::vector<Value> results;
  if (!value.is_true()) return Value::list({}, ListKind::generator);
  if (arguments.positional.empty()) {
    const Parameters p(arguments, {"attribute", "default"}, 1);
    const Path path(p[0]);
    for (const Value& item : Items(value)) push_item(results, path.follow(item, p[1]));
  } else {
    // Each `map` named by `map` uses up an argument, so the limit on those bounds their recursion.
    const Builtin filter = expect_builtin(find_filter, "filter", arguments.positional[0]);
    const Arguments rest = arguments.after(1);
    for (const Value& item : Items(value)) push_item(results, apply(filter, item, rest));
  }
  return Value::list(std::move(results), ListKind::generator);
}

template <bool keep_if, bool by_attribute>
Value select(const Value& value, const Arguments& arguments) {
  if (!value.is_true()) return Value::list({}, ListKind::generator);
  const std::vector<Value>& given = arguments.positional;
  if (by_attribute && given.empty()) fault("the name of an attribute is missing");
  const Path path(by_attribute ? given[0] : None{});
  constexpr size_t kTestAt = by_attribute ? 1 : 0;
  const Builtin test = given.size() > kTestAt ? expect_builtin(find_test, "test", given[kTestAt]) : nullptr;
  const Arguments rest = arguments.after(std::min(given.size(), kTestAt + 1));
  std::vector<Value> kept;
  for (const Value& item : Items(value)) {
    const Value subject = path.follow(item);
    if ((test != nullptr ? apply(test, subject, rest) : subject).is_true() == keep_if) push_item(kept, item);
  }
  return Value::list(std::move(kept), ListKind::generator);
}

Value sort(const Value& value, const Arguments& arguments) {
  const Parameters p(arguments, {"reverse", "case_sensitive", "attribute"});
  std::vector<Path> paths;
  for (const Value& part :
       p[2].if_string() ? split(p[2].string(), String(","), -1, Side::left) : std::vector{p[2]}) {
    paths.emplace_back(part);
  }
  const Items items(value);
  std::vector<Value> keys;
  for (const Value& item : items) {
    std::vector<Value> key;
    for (const Path& path : paths) push_item(key, folded(path.follow(item), p[1]));
    push_item(keys, Value::list(std::move(key)));
  }
  return sorted_by(items, keys, p[0].is_true());
}

Value sort_dict(const Value& value, const Arguments& arguments) {
  const Parameters p(arguments, {"case_sensitive", "by", "reverse"});
  const std::string_view by = p.given(1) ? p[1].string().view() : "key";
  if (by != "key" && by != "value") fault("`dictsort` sorts by key or value, not by {}", printable(by));
  const Items items(Value::list(pairs_of(expect_dict(value))));
  return sorted_by(items, keys_of(items, Integer{by == "key" ? 0 : 1}, p[0]), p[2].is_true());
}

Value unique(const Value& value, const Arguments& arguments) {
  const Parameters p(arguments, {"case_sensitive", "attribute"});
  const Items items(value);
  const std::vector<Value> keys = keys_of(items, p[1], p[0]);
  std::vector<Entry> seen;
  std::vector<Value> kept;
  for (size_t i = 0; i < items.size(); ++i) {
    set_entry(seen, keys[i], {});
    if (seen.size() > kept.size()) push_item(kept, items[i]);
  }
  return Value::list(std::move(kept), ListKind::generator);
}

template <Operator beats>
Value extreme(const Value& value, const Arguments& arguments) {
  const Parameters p(arguments, {"case_sensitive", "attribute"});
  const Items items(value);
  const std::vector<Value> keys = keys_of(items, p[1], p[0]);
  size_t best = 0;
  for (size_t i = 1; i < keys.size(); ++i) {
    if (operate(beats, keys[i], keys[best]).is_true()) best = i;
  }
  return items.empty() ? Value() : items[best];
}

Value batch(const Value& value, const Arguments& arguments) {
  const Parameters p(arguments, {"linecount", "fill_with"}, 1);
  const ptrdiff_t size = p[0].index();
  std::vector<Value> rows;
  std::vector<Value> row;
  for (const Value& item : Items(value)) {
    if (std::ssize(row) == size) push_item(rows, Value::list(std::exchange(row, {})));
    push_item(row, item);
  }
  while (!row.empty() && !p[1].is_none() && std::ssize(row) < size) push_item(row, p[1]);
  if (!row.empty()) push_item(rows, Value::list(std::move(row)));
  return Value::list(std::move(rows), ListKind::generator);
}

constexpr NamedBuiltin kFilters[] = {
    {"batch", batch},
    {"count", length},
    {"dictsort", sort_dict},
    {"first", first},
    {"items", pairs},
    {"join", join},
    {"last", last},
    {"length", length},
    {"list", to_list},
    {"map", map},
    {"max", extreme<Operator::greater>},
    {"min", extreme<Operator::less>},
    {"reject", select<false, false>},
    {"rejectattr", select<false, true>},
    {"reverse", reverse},
    {"select", select<true, false>},
    {"selectattr", select<true, true>},
    {"sort", sort},
    {"sum", sum},
    {"unique", unique},
};

}  // namespace

std::span<const NamedBuiltin> sequence_filters() {
  return kFilters;
}

}  // namespace scoria::jinja
