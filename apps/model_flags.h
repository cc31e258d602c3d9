// The flags that choose a model and a device, shared by every command that runs one.
#pragma once

#include <optional>
#include <string>

#include "apps/download_meter.h"
#include "apps/flags.h"
#include "hub/hub.h"
#include "scoria/engine.h"

namespace scoria::cli {

struct ModelFlags {
  std::string model;        // as the user wrote it
  std::string draft_model;  // likewise, or empty
  EngineOptions engine;     // all but the model's path, and sized for one sequence

  // `model_names` may be "model,--model", to take the model as a positional argument too.
  void define(Flags& flags, const char* model_names = "--model");

  // All but the flag that names the model.
  void define_engine(Flags& flags);

  // For the commands that reuse prompts.
  void define_disk_cache(Flags& flags);

  // Downloads the model if the cache lacks it, and returns options that an Engine can start from.
  EngineOptions resolve() const;
  // The same for a command that knows its prompts. Without images, the vision tower is left out.
  EngineOptions resolve(bool has_images) const;
};

// Shows progress on `meter`, and refuses a model that `engine` could not run as soon as its config is here.
hub::FetchOptions fetch_options(const EngineOptions& engine, DownloadMeter& meter);

// "cpu (AMD EPYC 7R13, avx2)"
std::string describe(const DeviceInfo& device);

}  // namespace scoria::cli
