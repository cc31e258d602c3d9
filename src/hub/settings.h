// The environment variables of huggingface_hub, read with its meanings.
#pragma once

#include <filesystem>
#include <string>

namespace scoria::hub {

struct NetworkSettings {
  std::string endpoint;   // without a final slash
  std::string token;      // empty if there is none
  std::string ca_file;    // empty if there is none
  std::string ca_folder;  // empty if there is none
  long stall_seconds = 0;
};

std::filesystem::path cache_folder();
bool is_offline();
NetworkSettings network_settings();

}  // namespace scoria::hub
