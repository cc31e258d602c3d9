// Runs the sequences of one HTTP request, and hands their events to a protocol.
#pragma once

#include <memory>
#include <vector>

#include "server/receipts/replay.h"
#include "server/serving/call.h"

namespace scoria::server {

// Turns events into a protocol's response. Calls come one at a time, mostly on the engine's thread, so they
// must be quick. If one throws, on_failure follows.
class Responder {
 public:
  virtual ~Responder() = default;

  // The engine has accepted every sequence.
  virtual void on_start() = 0;
  // Never a `failed` event, nor the end of a cancelled sequence.
  virtual void on_event(int sequence, const Event& event) = 0;
  // Its stream has been silent a while, and the client must hear something.
  virtual void on_silence() = 0;
  // Exactly one of these comes last.
  virtual void on_finish() = 0;
  virtual void on_failure(const Failure& failure) = 0;
};

// Throws if even an idle engine could not take so many at once, so that the client does not retry.
void check_sequence_count(const ServedModel& model, size_t count);

// Runs `samples` sequences for each request: sequence i belongs to request i / samples. With a seed, the
// first uses it and the others derive theirs from it. All are cancelled when one fails or the client goes
// away. Unless all are accepted, `responder` is never called: this throws, or later fails the call.
void generate(const Call& call, const LeasePtr& lease, std::vector<TokenizedRequest> requests, int samples,
              std::unique_ptr<Responder> responder);

}  // namespace scoria::server
