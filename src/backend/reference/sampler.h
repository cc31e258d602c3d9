#pragma once

#include <optional>
#include <span>

#include "backend/sampling.h"

namespace scoria::reference {

// The token for the row at `position`, or kNotFinite. `uncounted` is the row's input if the edits lack it.
int32_t sample(std::span<const float> logits, const Sampling& sampling, int position,
               std::optional<int32_t> uncounted = std::nullopt, std::span<const uint32_t> mask = {});

}  // namespace scoria::reference
