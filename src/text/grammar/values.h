// The grammar of a schema's values, in each notation that models write.
#pragma once

#include "text/grammar/builder.h"
#include "text/grammar/schema.h"

namespace scoria::grammar {

enum class Notation : uint8_t {
  json,    // {"KEY": VALUE}
  xml,     // <parameter=KEY>\nVALUE\n</parameter>\n, with bare strings, and JSON inside other values
  gemma,   // {KEY:<|"|>STRING<|"|>}
  python,  // (KEY='STRING')
};

// These return the start of a rule, and throw `invalid_argument` for a schema that the notation cannot spell.

// JSON, with properties in the order of the schema.
State answer_rule(Builder& builder, const Schema& schema);
// The arguments of a call, in any order: a model has read the schema as its template prints it.
State arguments_rule(Builder& builder, const Schema& schema, Notation notation);

}  // namespace scoria::grammar
