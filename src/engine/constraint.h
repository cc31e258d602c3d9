// Keeps a reply to what its request demands: a schema, a choice of tools, a budget for reasoning.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "backend/sampling.h"
#include "scoria/engine.h"
#include "text/grammar/matcher.h"

namespace scoria::engine {

class TextCodec;

// The masks of one reply. They depend on its own tokens alone, so a sequence can be preempted and replayed.
class Constraint final : public MaskSource {
 public:
  // `tokens` outlives it.
  Constraint(grammar::Grammar grammar, const grammar::TokenIndex& tokens, int prompt_length,
             std::optional<int> reasoning_budget);

  // Only notes the token. The work waits for mask(), when the device is busy.
  void append(Token token) {
    unread_.push_back(token);
    drafts_ = {};
  }

  // Until the next append(), later positions get the masks that would follow these tokens. They leave no
  // trace.
  void suppose(std::span<const Token> drafts) { drafts_ = drafts; }

  std::span<const uint32_t> mask(int position) noexcept override;

 private:
  // What read() changes, apart from the matcher.
  struct Progress {
    int next_position;                  // of the row that follows the tokens that were read
    std::optional<int> reasoning_left;  // tokens
    bool is_reasoning = false;
    bool has_failed = false;
  };

  void read(Token token);
  void read_up_to(int position);
  void close_reasoning_if_due();

  grammar::Grammar grammar_;
  grammar::Matcher matcher_;
  grammar::TokenMask only_end_;
  Progress progress_;
  std::vector<Token> unread_;
  std::span<const Token> drafts_;          // not yet read
  std::optional<Progress> before_drafts_;  // once any have been
};

// Makes the constraints of one model. Threads may share it.
class Constraints {
 public:
  // Both outlive it, and are not read before the first request.
  Constraints(const TextCodec& codec, const ModelInfo& model) : codec_(codec), model_(model) {}

  // Null if the request needs none. Throws `invalid_argument` for one that cannot be enforced.
  std::shared_ptr<Constraint> make(const Request& request, std::span<const Token> prompt);

 private:
  const TextCodec& codec_;
  const ModelInfo& model_;
  std::once_flag is_indexed_;
  std::optional<grammar::TokenIndex> index_;  // built for the first request that needs it
};

}  // namespace scoria::engine
