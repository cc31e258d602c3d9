#include "server/serving/runner.h"

#include "base/error.h"
#include "engine/core.h"
#include "engine/validation.h"

namespace scoria::server {

Origin origin_of(const EngineInfo& info, bool is_reproducible) {
  return {formatted("{} ({})", info.device.name, info.device.kernels), is_reproducible ? info.numerics : ""};
}

std::string Runner::detokenize(std::span<const Token> tokens) const {
  engine::validate_tokens(tokens, info().model.vocabulary, "the text to decode");
  return codec().tokenizer().decode(tokens);
}

bool Runner::has_tokenizer() const {
  return codec().has_tokenizer();
}

const engine::TextCodec& LocalRunner::codec() const {
  return engine::Core::of(engine).codec;
}

Ticket LocalRunner::submit(const Request& request, std::vector<Token> tokens, Watcher watcher,
                           std::chrono::steady_clock::time_point arrived) {
  const RequestHandle handle =
      engine::Core::of(engine).submit(request, std::move(tokens), std::move(watcher.on_event), arrived);
  watcher.on_accepted();
  return {.cancel = [handle] { handle.cancel(); }, .origin = [this] { return origin_; }};
}

}  // namespace scoria::server
