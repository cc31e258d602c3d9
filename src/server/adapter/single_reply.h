// Routes that take one conversation, and answer or measure it.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "server/serving/generation.h"

namespace scoria::server {

struct SingleRequest {
  std::optional<std::string> model;
  Request request;
  bool stream = false;
};

// What a response may say about its request.
struct Accepted {
  std::string model;
  int prompt_tokens = 0;
};

// Tokenizes and starts it. Throws as `generate` does.
void generate_one(const Call& call, const LeasePtr& lease, Request request,
                  const std::function<std::unique_ptr<Responder>(const Accepted&)>& make_responder);

// Responds with `input_tokens`, and `object` if there is one. The device has no part in it.
void count_input_tokens(const Call& call, SingleRequest single, const char* object = nullptr);

}  // namespace scoria::server
