// A model as the protocols see it, whether it runs in this process or on other machines.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "scoria/engine.h"
#include "server/serving/failure.h"

namespace scoria::engine {
class TextCodec;
}

namespace scoria::server {

// Hears of one sequence, from any thread. These must be quick.
struct Watcher {
  std::function<void()> on_accepted;  // once; events may overtake it
  EventCallback on_event;
  // In place of a last event, and perhaps of acceptance.
  std::function<void(const Failure&)> on_failure;
};

// Where a sequence was computed.
struct Origin {
  std::string device;
  std::string numerics;  // empty unless that gives the same bits again

  bool operator==(const Origin&) const = default;
};

Origin origin_of(const EngineInfo& info, bool is_reproducible);

// A sequence that has been submitted.
struct Ticket {
  std::function<void()> cancel;
  std::function<Origin()> origin;  // from its last event on
};

// What is not said here is as in Engine.
class Runner {
 public:
  virtual ~Runner() = default;

  virtual const EngineInfo& info() const = 0;
  virtual const engine::TextCodec& codec() const = 0;
  virtual std::vector<Token> tokenize(const Prompt& prompt) const = 0;
  std::string detokenize(std::span<const Token> tokens) const;
  bool has_tokenizer() const;

  // `tokens` are the prompt's. A refusal is either thrown, or reaches the watcher later.
  virtual Ticket submit(const Request& request, std::vector<Token> tokens, Watcher watcher,
                        std::chrono::steady_clock::time_point arrived) = 0;
};

class LocalRunner final : public Runner {
 public:
  LocalRunner(Engine loaded, bool is_reproducible)
      : engine(std::move(loaded)), origin_(origin_of(engine.info(), is_reproducible)) {}

  const EngineInfo& info() const override { return engine.info(); }
  const scoria::engine::TextCodec& codec() const override;
  std::vector<Token> tokenize(const Prompt& prompt) const override { return engine.tokenize(prompt); }
  Ticket submit(const Request& request, std::vector<Token> tokens, Watcher watcher,
                std::chrono::steady_clock::time_point arrived) override;

  mutable Engine engine;

 private:
  const Origin origin_;
};

}  // namespace scoria::server
