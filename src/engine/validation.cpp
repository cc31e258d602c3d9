#include "engine/validation.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

#include "base/error.h"
#include "checkpoint/model_hash.h"

namespace scoria::engine {
namespace {

constexpr int kMaxInt = std::numeric_limits<int>::max();
constexpr int kMaxThreads = 1024;
constexpr int kMaxBatch = 1024;
constexpr int kMaxImageTokens = 16384;
constexpr int kMaxStopStrings = 256;
constexpr int kMaxStopBytes = 4096;
constexpr int kMaxTopLogprobs = 1024;
constexpr int kMaxScopeBytes = 1024;
constexpr int kMaxTenantBytes = 256;
constexpr int64_t kSmallestDiskBudget = 4096;  // "20" is more likely to lack its unit than to be meant
// A bias this large decides the draw at any temperature, and keeps a logit finite.
constexpr float kMaxBias = 1e6F;
// Below this a draw is greedy in all but name, and dividing by the temperature could overflow.
constexpr float kMinTemperature = 1e-5F;

uint64_t fresh_seed() {
  thread_local std::random_device device;
  return uint64_t{device()} << 32 | device();
}

Sampling resolve(const SamplingOptions& asked, const SamplingOptions& defaults) {
  const auto setting = [&](auto field, auto neutral) {
    return (asked.*field).value_or((defaults.*field).value_or(neutral));
  };
  using Options = SamplingOptions;
  const float temperature = within("temperature", setting(&Options::temperature, 0.0F), 0, 100);
  return {
      .temperature = temperature < kMinTemperature ? 0 : temperature,
      .top_k = within("top_k", setting(&Options::top_k, 0), 0, kMaxInt),
      .top_p = within("top_p", setting(&Options::top_p, 1.0F), 0, 1),
      .min_p = within("min_p", setting(&Options::min_p, 0.0F), 0, 1),
      .seed = asked.seed ? *asked.seed : fresh_seed(),
      .repetition_penalty =
          within("repetition_penalty", setting(&Options::repetition_penalty, 1.0F), 0.01F, 100),
      .presence_penalty = within("presence_penalty", setting(&Options::presence_penalty, 0.0F), -100, 100),
      .frequency_penalty = within("frequency_penalty", setting(&Options::frequency_penalty, 0.0F), -100, 100),
  };
}

std::map<Token, float> finite_bias(std::map<Token, float> bias, int vocabulary) {
  for (auto& [token, amount] : bias) {
    validate_tokens({&token, 1}, vocabulary, "logit_bias");
    if (std::isnan(amount)) {
      fail(ErrorKind::invalid_argument, "logit_bias for token {} is NaN; expected a number", token);
    }
    amount = std::clamp(amount, -kMaxBias, kMaxBias);
  }
  return bias;
}

}  // namespace

void validate(const EngineOptions& options) {
  if (options.expect_hash) parse_model_hash(*options.expect_hash);
  if (options.disk_cache.key_file && options.disk_cache.folder.empty()) {
    fail(ErrorKind::invalid_argument, "the disk cache has a key file but no folder; give both, or neither");
  }
  within<int64_t>("the disk cache's budget in bytes", options.disk_cache.budget_bytes, kSmallestDiskBudget,
                  std::numeric_limits<int64_t>::max());
  within("threads", options.threads, 0, kMaxThreads);
  within("max_context", options.max_context.value_or(1), 1, kMaxInt);
  within("max_batch", options.max_batch, 1, kMaxBatch);
  within("max_queue", options.max_queue, 0, kMaxInt);
  within("memory_bytes", options.memory_bytes.value_or(1), 1, std::numeric_limits<int64_t>::max());
  within("max_image_tokens", options.max_image_tokens.value_or(1), 1, kMaxImageTokens);
  if (options.kv_bits != 16 && options.kv_bits != 8 && options.kv_bits != 4)
    fail(ErrorKind::invalid_argument, "kv_bits is {}; expected 16, 8 or 4", options.kv_bits);
}

void validate_tokens(std::span<const Token> tokens, int vocabulary, const char* what) {
  for (const Token token : tokens) {
    if (token < 0 || token >= vocabulary) {
      fail(ErrorKind::invalid_argument, "{} has token {}; expected 0 to {}, the model's vocabulary", what,
           token, vocabulary - 1);
    }
  }
}

// The length says where the name ends, whatever either part holds.
std::string full_scope(const std::string& tenant, const std::string& cache_scope) {
  return formatted("{}:{}{}", tenant.size(), tenant, cache_scope);
}

Task make_task(const Request& request, std::vector<Token> tokens, const EngineInfo& info) {
  const int context = info.memory.context;
  if (tokens.empty()) fail(ErrorKind::invalid_argument, "the prompt is empty; expected at least one token");
  if (tokens.size() > context) {
    throw ContextOverflow(
        formatted("the prompt has {} tokens, but the window holds {}; shorten the prompt{}", tokens.size(),
                  context, context < info.model.context_length ? " or raise the maximum context" : ""),
        static_cast<int64_t>(tokens.size()), context);
  }
  validate_tokens(tokens, info.model.vocabulary, "the prompt");
  within("top_logprobs", request.top_logprobs, 0, kMaxTopLogprobs);
  within("the length of cache_scope", request.cache_scope.size(), 0, kMaxScopeBytes);
  within("the length of the tenant's name", request.tenant.name.size(), 0, kMaxTenantBytes);
  within("max_running", request.tenant.max_running.value_or(1), 1, kMaxInt);
  within("cache_share", request.tenant.cache_share, 0, 1);
  within("the number of stop strings", request.stop.size(), 0, kMaxStopStrings);
  for (const std::string& stop : request.stop)
    within("a stop string's length", stop.size(), 0, kMaxStopBytes);

  const int room = context - static_cast<int>(tokens.size());
  Task task{
      .max_tokens = std::min(within("max_tokens", request.max_tokens.value_or(room), 0, kMaxInt), room),
      .score_prompt = request.score_prompt,
      .keep_logits = request.logprobs || request.top_logprobs > 0 || request.logits,
      .sampling = resolve(request.sampling, info.model.sampling_defaults),
      .cache_scope = full_scope(request.tenant.name, request.cache_scope),
      .tenant = request.tenant,
  };
  validate_tokens(request.resumed_tokens, info.model.vocabulary, "resumed_tokens");
  within("the number of resumed_tokens", request.resumed_tokens.size(), 0, task.max_tokens);
  task.edits =
      LogitEdits(task.sampling, finite_bias(request.sampling.logit_bias, info.model.vocabulary), tokens);
  task.tokens = std::move(tokens);
  return task;
}

}  // namespace scoria::engine
