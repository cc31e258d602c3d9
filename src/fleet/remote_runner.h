// A model that workers run. The gateway renders and tokenizes for itself, with files that it has checked
// against the model's hash.
#pragma once

#include "fleet/dispatcher.h"

namespace scoria::fleet {

class RemoteRunner final : public server::Runner {
 public:
  // All of these outlive the runner. Only `loop` may be used from another thread.
  struct Parts {
    const std::shared_ptr<Loop> loop;
    Roster& roster;
    Dispatcher& dispatcher;
    const Secret& secret;
    Time patience;
    const std::atomic<bool>& is_closed;
  };

  RemoteRunner(Parts parts, EngineInfo info, std::shared_ptr<const engine::TextCodec> codec)
      : parts_(std::move(parts)), info_(std::move(info)), codec_(std::move(codec)) {}

  const EngineInfo& info() const override { return info_; }
  const engine::TextCodec& codec() const override { return *codec_; }
  // Waits for a worker if the prompt has images, because the number of their tokens is the tower's to say.
  std::vector<Token> tokenize(const Prompt& prompt) const override;
  server::Ticket submit(const Request& request, std::vector<Token> tokens, server::Watcher watcher,
                        std::chrono::steady_clock::time_point arrived) override;

 private:
  // Nothing if no worker has answered.
  std::optional<Answer> ask_to_tokenize(const Prompt& prompt) const;

  const Parts parts_;
  const EngineInfo info_;
  const std::shared_ptr<const engine::TextCodec> codec_;
};

}  // namespace scoria::fleet
