// Listens to a fleet for a while, and sends nothing.
#pragma once

#include <vector>

#include "fleet/roster.h"

namespace scoria::fleet {

struct SurveyedWorker {
  std::string name;
  Standing standing = Standing::ready;  // the worst that a gateway gives it
  std::vector<OfferedModel> models;
};

// In the order of their names.
std::vector<SurveyedWorker> survey(Bus& bus, const Secret& secret, Time duration);

}  // namespace scoria::fleet
