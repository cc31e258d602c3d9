// Attributes, subscripts and slices. What is absent is undefined; looking into what is undefined is a fault.
#pragma once

#include "text/jinja/value.h"

namespace scoria::jinja {

// subject.name: a method comes before a key of the same name.
Value get_attribute(const Value& subject, std::string_view name, Undefined otherwise);
// subject[key]: a key comes before a method.
Value get_item(const Value& subject, const Value& key, Undefined otherwise = {});
// subject[start:stop:step], each of which may be none.
Value get_slice(const Value& subject, const Value& start, const Value& stop, const Value& step);

}  // namespace scoria::jinja
