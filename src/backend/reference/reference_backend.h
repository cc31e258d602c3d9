#pragma once

#include "backend/backend.h"

namespace scoria::reference {

// The slow back end that the others are tested against. It runs the graph unfused and keeps KV in f32, so it
// shares neither passes nor layouts with them. Unlike them it allocates as it goes.
std::unique_ptr<Backend> open_backend();

}  // namespace scoria::reference
