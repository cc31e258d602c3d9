// A model as a worker offers it, and as a gateway comes to know it without the checkpoint.
#pragma once

#include <memory>
#include <vector>

#include "fleet/messages.h"
#include "server/serving/models.h"

namespace scoria::fleet {

struct Offering {
  OfferedModel offer;  // without statistics or health
  Description description;
};

// Hashes the checkpoint, and reads those of its files that are not weights.
std::vector<CheckpointFile> list_checkpoint(const EngineOptions& options);
std::string hash_of(const std::vector<CheckpointFile>& files);

// Waits until the model is loaded.
server::LeasePtr lease_now(server::Models& models, const server::ServedModel& model);

// Its speed is left at 0.
Offering make_offering(const server::Lease& lease, std::vector<CheckpointFile> files);
// Tokens a second, from a short reply.
double measure_speed(Engine& engine);

// Whether these are all the files of the checkpoint with that hash, with the true content of those that have
// any.
bool is_genuine(const std::vector<CheckpointFile>& files, const std::string& hash);
std::shared_ptr<const engine::TextCodec> open_codec(const std::vector<CheckpointFile>& files);

}  // namespace scoria::fleet
