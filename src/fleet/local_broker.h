// A nats-server on a free loopback port, with a fleet's credentials in a temporary folder.
#pragma once

#include <optional>

#include "fleet/child_process.h"
#include "fleet/credentials.h"

namespace scoria::fleet {

class LocalBroker {
 public:
  // Returns once it listens.
  explicit LocalBroker(const std::vector<std::string>& workers);

  const std::string& url() const { return url_; }
  const FleetFolder& folder() const { return scratch_.folder; }

 private:
  struct Scratch {
    FleetFolder folder;

    Scratch();
    ~Scratch();
    Scratch(const Scratch&) = delete;
    Scratch& operator=(const Scratch&) = delete;
  };

  Scratch scratch_;
  std::optional<ChildProcess> process_;
  std::string url_;
};

}  // namespace scoria::fleet
