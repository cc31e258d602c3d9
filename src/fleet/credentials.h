// Who may join a fleet. docs/fleet.md describes the files.
#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "crypto/signature.h"
#include "fleet/seal.h"

namespace scoria::fleet {

struct Credentials {
  std::optional<std::string> worker;  // its name; unset for gateways
  crypto::SigningKey login;           // for the broker, which knows only its public half
  Secret secret{};                    // for sealing
};

enum class Role { gateway, worker };

// Throws `invalid_argument` unless the file holds credentials for that role.
Credentials read_credentials(const std::filesystem::path& path, Role role);

// A user's key as NATS spells it.
std::string nkey_of(const crypto::PublicKey& key);

// The operator's folder, with everybody's credentials and the broker's list of users.
struct FleetFolder {
  std::filesystem::path path;

  std::filesystem::path gateway_file() const { return path / "gateway.json"; }
  std::filesystem::path worker_file(const std::string& name) const {
    return path / "workers" / (name + ".json");
  }
  std::filesystem::path users_file() const { return path / "users.conf"; }

  // The first also makes the fleet.
  void add_worker(const std::string& name) const;
  void remove_worker(const std::string& name) const;
};

}  // namespace scoria::fleet
