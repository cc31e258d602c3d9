// The files of a checkpoint other than its weights.
#pragma once

#include <string>

#include "convert/convert.h"
#include "convert/plan.h"
#include "convert/staged_folder.h"

namespace scoria::convert {

// The source's config.json, with the formats that the plan's entries now have.
std::string converted_config(const Folder& source, const Plan& plan, const Options& options, FloatType type);

// The tokenizer, the chat templates, the settings of generation and of images, and the licence.
void copy_companion_files(const Folder& source, StagedFolder& target);

}  // namespace scoria::convert
