// Which models `serve` or `worker` offers, from its flags and its config file.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "apps/model_flags.h"
#include "server/serving/model_plan.h"

namespace scoria::cli {

// What can be set for each model. A config file's keys are these flags' names.
struct ServedModelFlags {
  ModelFlags model;
  std::optional<int> idle_unload_seconds;

  void define(Flags& flags);
};

struct ServedModels {
  ServedModelFlags defaults;
  std::vector<std::string> models;
  std::vector<std::string> aliases;
  std::optional<std::string> config;
  std::optional<int64_t> memory_bytes;

  void define(Flags& flags);

  // Downloads what the cache lacks, so that no request ever has to.
  server::PoolOptions resolve() const;
};

}  // namespace scoria::cli
