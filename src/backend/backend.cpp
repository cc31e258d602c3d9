#include "backend/backend.h"

#include "base/error.h"

namespace scoria {

std::unique_ptr<Program> Program::attach(const graph::Graph& /*graph*/, const Capacity& /*capacity*/) {
  fail(ErrorKind::unsupported, "this device runs one graph for a model; use --device cpu");
}

}  // namespace scoria
