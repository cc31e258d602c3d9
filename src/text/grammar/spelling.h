// From characters to the bytes that spell them.
#pragma once

#include "text/grammar/character_set.h"
#include "text/grammar/grammar.h"

namespace scoria::grammar {

// Which characters of a text are escaped.
enum class Escaping : uint8_t { none, json, single_quotes };

// Adds the ways to read one of `characters`. In prose any character may be written as \uXXXX. Elsewhere only
// those beyond ASCII and those that need it may, which keeps a model from spelling a date in escapes.
void spell(Grammar& grammar, State from, State to, const CharacterSet& characters, Escaping escaping,
           bool is_prose);

}  // namespace scoria::grammar
