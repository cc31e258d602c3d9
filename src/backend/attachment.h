#pragma once

#include "backend/step.h"

namespace scoria {

// Aborts unless a program for `graph` may be attached to one for `parent`, as Program::attach describes.
void check_attachment(const graph::Graph& parent, const Capacity& parent_capacity, const graph::Graph& graph,
                      const Capacity& capacity);

}  // namespace scoria
