// A broker, a gateway and workers on this machine, each a process of its own.
#pragma once

#include <optional>
#include <string>

#include "apps/flags.h"

namespace scoria::cli {

struct FleetDemo {
  std::string model;
  std::string device = "auto";
  std::optional<int> max_context;
  int workers = 2;
  int port = 8080;

  void define(Flags& flags);
  // Until a signal comes.
  void run() const;
};

}  // namespace scoria::cli
