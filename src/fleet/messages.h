// What gateways and workers tell each other. Members and alternatives may only be appended.
#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "checkpoint/model_hash.h"
#include "scoria/engine.h"
#include "server/serving/runner.h"

namespace scoria::fleet {

inline constexpr size_t kMaxMessageBytes = size_t{256} << 20;

// A worker repeats this to all gateways.
struct OfferedModel {
  std::string name;  // for people; gateways go by the hash
  std::string hash;
  server::Origin origin;
  int context = 0;
  int seats = 0;   // sequences that run at once
  int places = 0;  // with those that may wait
  int max_image_tokens = 0;
  double speed = 0;  // tokens a second, for one sequence alone
  Statistics statistics;
  Health health;
};
struct Announcement {
  std::vector<OfferedModel> models;
  bool is_draining = false;
  bool has_left = false;
};

// A gateway's orders to one worker.
struct Run {
  std::string hash;
  Request request;
  std::vector<Token> tokens;  // of the prompt
};
struct Cancel {};
struct Describe {
  std::string hash;
};
struct Tokenize {
  std::string hash;
  Prompt prompt;
};
struct DropCache {
  std::string tenant;
};
struct Order {
  uint64_t id = 0;  // within its link; a Cancel has that of its Run
  std::variant<Run, Cancel, Describe, Tokenize, DropCache> body;
};

// The worker's answers. A Run gets Accepted and then events; anything may get Declined instead, or at the
// end.
struct Accepted {};
struct Declined {
  ErrorKind kind = ErrorKind::device;
  std::string message;
};
struct CheckpointFile {
  FileDigest digest;
  std::string content;  // empty for weights
};
struct Description {
  ModelInfo model;
  std::vector<CheckpointFile> files;  // all that the hash covers
};
struct Tokenized {
  std::vector<Token> tokens;
};
struct Dropped {};
struct Answer {
  uint64_t id = 0;
  std::variant<Accepted, Event, Declined, Description, Tokenized, Dropped> body;
};

// A gateway's news for the others. They can do without it.
enum class Standing { ready, unreachable, draining, stalled, refused, retired };
struct Opinion {
  std::string instance;
  Standing standing = Standing::ready;
};
struct Placement {
  uint64_t conversation = 0;
  uint64_t worker = 0;
};
struct Bulletin {
  std::vector<std::string> retired;  // names
  std::vector<Opinion> opinions;     // of the workers that are not ready
  std::vector<Placement> placements;
};

// For Announcement, Order, Answer and Bulletin. Decoding throws `network` for anything malformed or too
// large.
template <typename Message>
std::string encode(const Message& message);
template <typename Message>
Message decode(std::string_view bytes);

}  // namespace scoria::fleet
