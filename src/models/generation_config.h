// What a checkpoint says about generating from it.
#pragma once

#include "checkpoint/config.h"
#include "models/model.h"

namespace scoria::models {

// Sets the model's end tokens and sampling defaults from `config` and from the generation_config.json in
// `folder`, if it has one. A sampling value that makes no sense is left out, with a warning.
void read_generation_config(const Config& config, const Folder& folder, Model& model);

}  // namespace scoria::models
