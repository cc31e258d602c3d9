// Tells a checkpoint's dialect from its own files.
#pragma once

#include <functional>
#include <string_view>

#include "text/dialects/dialect.h"

namespace scoria::dialects {

// Whether the tokenizer has a marker with this text.
using HasMarker = std::function<bool(std::string_view)>;

// `evidence` is the chat template's source, and what it renders of a call. The result's start is `turn`.
ReplyFormat recognize(std::string_view evidence, const HasMarker& has_marker);

// Where a prompt that ends with `tail` leaves the model.
ReplyStart start_after(std::string_view tail, ReasoningSyntax syntax);

}  // namespace scoria::dialects
