// What a protocol's routes are written against.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "crypto/signature.h"
#include "server/http/exchange.h"
#include "server/json/field.h"
#include "server/serving/failure.h"
#include "server/serving/image_sources.h"
#include "server/serving/models.h"
#include "server/serving/workers.h"

namespace scoria::server {

struct TokenizedRequest;

// The JSON by which a protocol reports a failure.
using FailureFormat = std::string (*)(const Failure&);

// One HTTP request on its way through the server. Copies refer to the same request.
struct Call {
  std::shared_ptr<http::Exchange> exchange;
  FailureFormat format;
  Models& models;
  Workers& workers;
  Tenant tenant;                                // by the API key, never by anything else that the client says
  const ImageSources* image_sources = nullptr;  // null allows only inline images

  // If the client has asked for a receipt.
  const crypto::SigningKey* signing_key = nullptr;
  std::string body_sha256;
  // To replay one: generate() hands each sequence to this, and runs none.
  std::function<void(const LeasePtr&, TokenizedRequest, bool is_last)> divert;

  // Parses the body, and frees it.
  Field take_json_body() const;

  void respond_json(std::string body) const { exchange->respond({.body = std::move(body)}); }
  void fail(const Failure& failure) const;

  // These run `step` on a worker, unless the client has gone. What it throws becomes the response.
  void on_worker(std::function<void(const Call&)> step) const;
  // No thread waits while the model loads.
  void with_model(const std::optional<std::string>& name,
                  std::function<void(const Call&, const LeasePtr&)> step) const;
};

void respond_with_failure(http::Exchange& exchange, FailureFormat format, const Failure& failure);

struct Route {
  std::string_view method;
  std::string_view path;  // a final * stands for any text
  FailureFormat format;
  // A GET runs on the listener's thread, so it must be quick. Any other runs on a worker. It may throw.
  std::function<void(const Call&)> handle;
  bool needs_key = true;
};

}  // namespace scoria::server
