#include "fleet/spot_checks.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "server/receipts/replay.h"

namespace scoria::fleet {
namespace {

constexpr int kMaxUnderWay = 16;
constexpr size_t kScoredTokens = 256;
constexpr size_t kMaxTranscriptBytes = 16 << 20;  // a witness that goes on for longer differs

uint64_t secret_seed() {
  uint64_t seed = 0;
  crypto::fill_randomly(std::as_writable_bytes(std::span(&seed, 1)));
  return seed;
}

// Has the end of the prompt and its reply scored.
Run scoring_of(const Run& run, const std::vector<Token>& reply) {
  std::vector<Token> tokens = run.tokens;
  tokens.insert(tokens.end(), reply.begin(), reply.end());
  tokens.erase(tokens.begin(), tokens.end() - static_cast<int>(std::min(tokens.size(), kScoredTokens)));
  return {.hash = run.hash,
          .request = {.prompt = TokenPrompt{tokens},
                      .max_tokens = 0,
                      .score_prompt = true,
                      .cache_scope = run.request.cache_scope,
                      .tenant = run.request.tenant},
          .tokens = tokens};
}

}  // namespace

void Transcript::add(const Event& event) {
  if (event.kind == EventKind::token) tokens.push_back(event.token);
  if (event.logprob) logprobs.push_back(*event.logprob);
  words += event.reasoning + event.text;
  for (const ToolCall& call : event.tool_calls) words += call.name + call.arguments;
}

// Workers that are alike must give the same bits for the same request. Failing enough of those, any workers
// must give nearly the same scores for the same tokens.
struct SpotChecks::Check {
  Order order;
  Run scoring;
  OfferedModel offer;  // of the one who answered
  double tolerance = 0;
  bool is_exact = true;
  bool has_differed = false;   // while it was exact
  std::vector<PeerPtr> peers;  // the first has answered, and the others are witnesses
  std::vector<Transcript> transcripts;

  bool agree(size_t first, size_t second) const {
    const Transcript& a = transcripts[first];
    const Transcript& b = transcripts[second];
    if (is_exact) return a.tokens == b.tokens && a.words == b.words && a.logprobs == b.logprobs;
    if (a.logprobs.size() != b.logprobs.size()) return false;
    double sum = 0;
    for (size_t i = 0; i < a.logprobs.size(); ++i) sum += std::abs(a.logprobs[i] - b.logprobs[i]);
    return sum <= tolerance * static_cast<double>(a.logprobs.size());
  }
};

SpotChecks::SpotChecks(Roster& roster, const SpotCheckOptions& options)
    : roster_(roster), options_(options), random_(secret_seed()) {}

void SpotChecks::check(const PeerPtr& peer, Run run, Transcript answer, const std::string& weight_format) {
  const OfferedModel* offer = peer->offer_of(run.hash);
  if (++under_way_ > kMaxUnderWay || offer == nullptr) return end(Result::skipped);
  const auto check = std::make_shared<Check>();
  check->scoring = scoring_of(run, answer.tokens);
  check->order.body = std::move(run);
  check->offer = *offer;
  check->tolerance = options_.tolerance.value_or(server::usual_tolerance(weight_format));
  check->peers = {peer};
  check->transcripts = {std::move(answer)};
  advance(check);
}

void SpotChecks::advance(const CheckPtr& check) {
  const size_t count = check->transcripts.size();
  if (count == 3 || (count == 2 && check->agree(0, 1))) return judge(*check);
  if (count < check->peers.size()) return ask(check, check->peers[count]);
  if (const PeerPtr witness = next_witness(*check)) return ask(check, check->peers.emplace_back(witness));
  if (!check->is_exact) return judge(*check);
  check->is_exact = false;
  check->has_differed = count == 2;
  check->order.body = std::move(check->scoring);
  check->transcripts.clear();
  if (check->peers.size() == 1 && !next_witness(*check)) return end(Result::skipped);
  ask(check, check->peers[0]);
}

PeerPtr SpotChecks::next_witness(const Check& check) {
  const OfferedModel& own = check.offer;
  std::vector<PeerPtr> eligible;
  for (const PeerPtr& peer : roster_.peers()) {
    const OfferedModel* offer = peer->ready_offer_of(own.hash);
    if (offer == nullptr || std::ranges::count(check.peers, peer->name, &Peer::name) > 0) continue;
    const bool is_alike = !own.origin.numerics.empty() && offer->origin.numerics == own.origin.numerics &&
                          offer->context == own.context && offer->max_image_tokens == own.max_image_tokens;
    if (is_alike || !check.is_exact) eligible.push_back(peer);
  }
  return eligible.empty() ? nullptr : eligible[random_() % eligible.size()];
}

void SpotChecks::ask(const CheckPtr& check, const PeerPtr& peer) {
  if (peer->standing != Standing::ready) return end(Result::skipped);
  const auto take = [this, check, peer, heard = std::make_shared<Transcript>()](Answer* answer) {
    if (answer != nullptr && std::holds_alternative<Accepted>(answer->body)) return;
    const Event* event = answer != nullptr ? std::get_if<Event>(&answer->body) : nullptr;
    if (event == nullptr || event->error) return end(Result::skipped);
    heard->add(*event);
    const size_t bytes =
        heard->words.size() + sizeof(float) * (heard->tokens.size() + heard->logprobs.size());
    if (!event->is_last() && bytes <= kMaxTranscriptBytes) return;
    roster_.cancel(peer, answer->id);
    check->transcripts.push_back(std::move(*heard));
    advance(check);
  };
  roster_.send(peer, check->order, take);
}

void SpotChecks::judge(const Check& check) {
  const size_t count = check.transcripts.size();
  if (count == 1) return end(Result::skipped);
  if (count == 2 && check.agree(0, 1) && !check.has_differed) return end(Result::passed);
  for (size_t odd = 0; odd < 3 && count == 3; ++odd) {
    const size_t first = (odd + 1) % 3;
    const size_t second = (odd + 2) % 3;
    if (!check.agree(first, second) || check.agree(odd, first) || check.agree(odd, second)) continue;
    roster_.retire(check.peers[odd]->name, formatted("in a spot check it differs from both {} and {}",
                                                     check.peers[first]->name, check.peers[second]->name));
    return end(Result::failed);
  }
  warn(formatted("the workers {} and {} differ in a spot check, and no third has settled it",
                 check.peers[0]->name, check.peers[1]->name));
  end(Result::undecided);
}

void SpotChecks::end(Result result) {
  --under_way_;
  ++results_[static_cast<size_t>(result)];
}

}  // namespace scoria::fleet
