// Gathers what a request's sequences generate, and adds a receipt for it to the response.
#pragma once

#include "server/receipts/replay.h"
#include "server/serving/call.h"

namespace scoria::server {

class ReceiptWriter {
 public:
  // For a call that has a signing key.
  ReceiptWriter(const Call& call, const Lease& lease);

  // Notes the next sequence, and returns its request with a seed and log-probabilities.
  Request begin_output(const TokenizedRequest& sequence);

  // Takes out the log-probability again, unless the client asked for it.
  void take(int sequence, Event& event);

  // After the last event, and before the response is completed. There is a ticket for each sequence.
  void attach(std::span<const Ticket> tickets);

 private:
  std::shared_ptr<http::Exchange> exchange_;
  crypto::SigningKey key_;
  Statement statement_;
  std::vector<bool> wants_logprobs_;  // by sequence
};

}  // namespace scoria::server
