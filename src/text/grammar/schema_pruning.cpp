#include "text/grammar/schema_pruning.h"

#include <algorithm>

namespace scoria::grammar {
namespace {

class Pruner {
 public:
  Pruner(Schema& schema, Patterns& patterns, Budget& budget)
      : nodes_(schema.nodes), patterns_(patterns), budget_(budget), has_value_(nodes_.size()) {}

  void run() {
    // Parts mostly come after their wholes, so going backwards settles most schemas in one pass.
    for (bool has_changed = true; has_changed;) {
      has_changed = false;
      budget_.spend(std::ssize(nodes_));
      for (size_t node = nodes_.size(); node-- > 0;) {
        if (has_value_[node] || std::ranges::none_of(nodes_[node], [&](Shape& s) { return has_value(s); }))
          continue;
        has_value_[node] = has_changed = true;
      }
    }
    for (std::vector<Shape>& shapes : nodes_) {
      std::erase_if(shapes, [&](const Shape& shape) { return !has_value(shape); });
      for (Shape& shape : shapes) {
        if (auto* array = std::get_if<ArrayShape>(&shape)) trim(*array);
        if (auto* object = std::get_if<ObjectShape>(&shape)) trim(*object);
      }
    }
  }

 private:
  bool has_value(const Shape& shape) {
    budget_.spend(1);
    return std::visit([this](const auto& one) { return this->is_possible(one); }, shape);
  }

  static bool is_possible(const Constant& /*constant*/) { return true; }
  bool is_possible(const NumberShape& number) { return !patterns_.automaton(number).states.empty(); }
  bool is_possible(const TextShape& text) { return patterns_.is_satisfiable(text); }
  bool is_possible(const ArrayShape& array) { return array.length.min <= longest(array); }

  bool is_possible(const ObjectShape& object) {
    budget_.spend(std::ssize(object.properties));
    bool has_some = false;
    for (const auto& property : object.properties) {
      if (property.is_required && !has_value_[property.value]) return false;
      has_some |= has_value_[property.value];
    }
    return object.may_be_empty || has_some ||
           (has_value_[object.extra_value] &&
            std::ranges::any_of(object.extra_keys, [&](const TextShape& keys) { return is_possible(keys); }));
  }

  int64_t longest(const ArrayShape& array) {
    budget_.spend(std::ssize(array.first_items));
    const auto stop = std::ranges::find_if(array.first_items, [&](NodeId item) { return !has_value_[item]; });
    if (stop != array.first_items.end() || !array.other_items || !has_value_[*array.other_items]) {
      return stop - array.first_items.begin();
    }
    return array.is_unique ? std::min<int64_t>(array.length.max, std::ssize(nodes_[*array.other_items]))
                           : array.length.max;
  }

  void trim(ArrayShape& array) {
    array.length.max = longest(array);
    if (array.length.max > std::ssize(array.first_items)) return;
    array.first_items.resize(array.length.max);
    array.other_items.reset();
  }

  void trim(ObjectShape& object) {
    std::erase_if(object.properties, [&](const auto& property) { return !has_value_[property.value]; });
    std::erase_if(object.extra_keys, [&](const TextShape& keys) {
      return !has_value_[object.extra_value] || !is_possible(keys);
    });
  }

  std::vector<std::vector<Shape>>& nodes_;
  Patterns& patterns_;
  Budget& budget_;
  std::vector<bool> has_value_;
};

}  // namespace

void remove_impossible_shapes(Schema& schema, Patterns& patterns, Budget& budget) {
  Pruner(schema, patterns, budget).run();
}

}  // namespace scoria::grammar
