#include "text/jinja/loop.h"

#include "text/jinja/functions.h"

namespace scoria::jinja {

Loop::Loop(const Value& iterable, int level) : Loop(Items(iterable), level) {}

Loop::Loop(Items items, int level)
    : Object(depth_around(items.depth())), items_(std::move(items)), level_(level) {}

const Value* Loop::item_of_pass(size_t pass) {
  while (accepted_.size() <= pass && tried_ < items_.size() && hooks_ != nullptr) {
    const Value& item = items_[tried_++];
    if (hooks_->condition && !hooks_->condition(item)) continue;
    reserve(sizeof(void*));
    accepted_.push_back(&item);
  }
  return pass < accepted_.size() ? accepted_[pass] : nullptr;
}

size_t Loop::length() {
  item_of_pass(items_.size());
  return accepted_.size();
}

const Value* Loop::next() {
  const Value* item = item_of_pass(passes_);
  if (item != nullptr) ++passes_;
  return item;
}

std::optional<Value> Loop::attribute(std::string_view name) {
  if (name == "index0") return passes_ - 1;
  if (name == "index") return passes_;
  if (name == "first") return passes_ == 1;
  if (name == "last") return item_of_pass(passes_) == nullptr;
  if (name == "length") return length();
  if (name == "revindex0") return length() - passes_;
  if (name == "revindex") return length() - passes_ + 1;
  if (name == "depth0") return level_;
  if (name == "depth") return level_ + 1;
  if (name == "previtem" && passes_ > 1) return *accepted_[passes_ - 2];
  if (name == "nextitem" && item_of_pass(passes_) != nullptr) return *accepted_[passes_];
  if (name != "cycle") return std::nullopt;
  return make_function([pass = passes_ - 1](const Arguments& arguments) {
    if (arguments.positional.empty()) fault("`loop.cycle` has nothing to cycle through");
    return arguments.positional[pass % arguments.positional.size()];
  });
}

Value Loop::call(const Arguments& arguments) {
  if (hooks_ == nullptr || !hooks_->recurse)
    fault("only a running loop that is marked `recursive` can be called");
  return hooks_->recurse(Parameters(arguments, {"iterable"}, 1)[0]);
}

}  // namespace scoria::jinja
