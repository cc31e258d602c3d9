#include "server/serving/signing.h"

#include <ctime>

#include "base/build_id.h"
#include "base/error.h"

namespace scoria::server {

ReceiptWriter::ReceiptWriter(const Call& call, const Lease& lease)
    : exchange_(call.exchange), key_(*call.signing_key) {
  const EngineInfo& info = lease.engine.info();
  if (info.model.canvas_length > 0) {
    fail(ErrorKind::unsupported,
         "a receipt signs log-probabilities, and a diffusion model has none; leave out Scoria-Receipt");
  }
  statement_ = {.issued = std::time(nullptr),
                .model = lease.model.name(),
                .model_hash = info.model_hash,
                .weight_format = info.model.weight_format,
                .context = info.memory.context,
                .build = std::string(build_id()),
                .path = exchange_->request.path,
                .request_sha256 = call.body_sha256};
}

Request ReceiptWriter::begin_output(const TokenizedRequest& sequence) {
  Request request = sequence.request;
  uint64_t seed = 0;
  crypto::fill_randomly(std::as_writable_bytes(std::span(&seed, 1)));
  seed = request.sampling.seed.value_or(seed);
  statement_.outputs.push_back({.seed = seed, .prompt_sha256 = hash_of_tokens(sequence.tokens)});
  wants_logprobs_.push_back(request.logprobs || request.top_logprobs > 0);
  request.sampling.seed = seed;
  request.logprobs = true;
  return request;
}

void ReceiptWriter::take(int sequence, Event& event) {
  statement_.outputs[sequence].add(event);
  if (event.kind == EventKind::token && !wants_logprobs_[sequence]) event.logprob.reset();
}

void ReceiptWriter::attach(std::span<const Ticket> tickets) {
  Origin origin = tickets[0].origin();
  for (const Ticket& ticket : tickets) {
    if (ticket.origin() != origin) origin.numerics.clear();
  }
  statement_.device = origin.device;
  statement_.numerics = origin.numerics;
  const std::string receipt = sign(statement_, key_);
  if (exchange_->has_begun()) {
    exchange_->write(formatted("{}{}\n\n", kReceiptLine, receipt));
    return;
  }
  exchange_->edit_response([receipt](http::Response& response) {
    if (response.status == 200) response.body.insert(response.body.rfind('}'), ",\"receipt\":" + receipt);
  });
}

}  // namespace scoria::server
