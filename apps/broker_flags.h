// The flags by which `gateway`, `worker` and `fleet` reach the broker.
#pragma once

#include <string>

#include "apps/flags.h"
#include "fleet/bus.h"

namespace scoria::cli {

struct BrokerFlags {
  fleet::BrokerOptions broker;
  std::string credentials_file;

  void define(Flags& flags);

  // Throws unless both the broker and the file are given. From then on the process leaves no core dump.
  fleet::Credentials read_credentials(fleet::Role role) const;
  std::unique_ptr<fleet::Bus> connect(const fleet::Credentials& credentials) const;
};

}  // namespace scoria::cli
