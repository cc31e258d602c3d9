#include "text/grammar/schema_ambiguity.h"

#include <algorithm>
#include <map>
#include <set>

namespace scoria::grammar {
namespace {

// The nodes of which any may describe the value at one place.
using Place = std::set<NodeId>;

class Checker {
 public:
  Checker(const Schema& schema, Budget& budget) : schema_(schema), budget_(budget) {}

  void run() {
    add({Schema::kRoot}, "#");
    while (!pending_.empty()) {
      const auto [place, path] = std::move(pending_.back());
      pending_.pop_back();
      check(*place, path);
    }
  }

 private:
  void add(Place place, std::string path) {
    budget_.spend(1 + std::ssize(place) + std::ssize(path) / 8);
    const auto [entry, is_new] = seen_.insert(std::move(place));
    if (is_new) pending_.emplace_back(&*entry, std::move(path));
  }

  void check(const Place& place, const std::string& path) {
    std::set<TextShape> texts;
    std::set<NumberShape> numbers;
    std::vector<const ArrayShape*> arrays;
    std::vector<const ObjectShape*> objects;
    for (const NodeId node : place) {
      budget_.spend(std::ssize(schema_.nodes[node]));
      for (const Shape& shape : schema_.nodes[node]) {
        if (const auto* text = std::get_if<TextShape>(&shape)) texts.insert(*text);
        if (const auto* number = std::get_if<NumberShape>(&shape)) numbers.insert(*number);
        if (const auto* array = std::get_if<ArrayShape>(&shape)) arrays.push_back(array);
        if (const auto* object = std::get_if<ObjectShape>(&shape)) objects.push_back(object);
      }
    }
    require(texts.size(), kMaxTextsAtOnce, "kinds of string", path);
    require(texts.size() + numbers.size() + arrays.size() + objects.size(), kMaxShapesAtOnce, "alternatives",
            path);
    add_items(arrays, path);
    add_properties(objects, path);
  }

  static void require(size_t count, size_t limit, const char* what, const std::string& path) {
    if (count <= limit) return;
    fail(ErrorKind::invalid_argument, "'anyOf' and 'oneOf' leave {} {} for the value at {}; the limit is {}",
         count, what, printable(path), limit);
  }

  void add_items(const std::vector<const ArrayShape*>& arrays, const std::string& path) {
    size_t listed = 0;
    for (const ArrayShape* array : arrays) listed = std::max(listed, array->first_items.size());
    for (size_t i = 0; i <= listed && !arrays.empty(); ++i) {
      budget_.spend(std::ssize(arrays));
      Place items;
      for (const ArrayShape* array : arrays) {
        const std::optional<NodeId> item =
            i < array->first_items.size() ? array->first_items[i] : array->other_items;
        if (item) items.insert(*item);
      }
      add(std::move(items), formatted("{}/{}", path, i));
    }
  }

  void add_properties(const std::vector<const ObjectShape*>& objects, const std::string& path) {
    Place extras;
    std::set<TextShape> keys;
    std::map<std::string_view, Place> named;
    for (const ObjectShape* object : objects) {
      budget_.spend(std::ssize(object->properties) + std::ssize(object->extra_keys));
      for (const auto& property : object->properties) named[property.name].insert(property.value);
      if (!object->extra_keys.empty()) extras.insert(object->extra_value);
      keys.insert(object->extra_keys.begin(), object->extra_keys.end());
    }
    require(keys.size(), kMaxTextsAtOnce, "kinds of further key", path);
    for (auto& [name, values] : named) {
      // To an object that does not declare it, the name is one of the extras.
      if (objects.size() > 1) values.insert(extras.begin(), extras.end());
      add(std::move(values), formatted("{}/{}", path, name));
    }
    add(std::move(extras), path + "/*");
  }

  const Schema& schema_;
  Budget& budget_;
  std::set<Place> seen_;
  std::vector<std::pair<const Place*, std::string>> pending_;
};

}  // namespace

void limit_ambiguity(const Schema& schema, Budget& budget) {
  Checker(schema, budget).run();
}

}  // namespace scoria::grammar
