// Runs a tower's graphs on a device.
#pragma once

#include "vision/tower.h"

namespace scoria::vision {

MemoryEstimate estimate_encoder(const TowerParts& parts, const Backend& backend);
std::unique_ptr<Encoder> compile_encoder(std::shared_ptr<const Tower> tower, Backend& backend);

}  // namespace scoria::vision
