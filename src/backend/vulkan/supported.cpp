#include "backend/vulkan/supported.h"

#include "base/error.h"

namespace scoria::vulkan {
namespace {

constexpr int kMaxHeadSize = 512;
constexpr int kMaxDeltaHeadSize = 256;
constexpr int kMaxVocabulary = (1 << 19) - 1;  // sample_token.comp's counters

void require(bool met, const char* what, int64_t found, const char* expected) {
  if (met) return;
  fail(ErrorKind::unsupported, "{} is {}; Vulkan runs {}; use --device cpu", what, found, expected);
}

}  // namespace

void require_supported(const graph::Graph& graph) {
  const int vocabulary = graph[graph.logits].width;
  require(vocabulary <= kMaxVocabulary, "the vocabulary's size", vocabulary, "fewer than 524288");
  for (const graph::KvState& state : graph.states) {
    require(state.head_size % 32 == 0 && state.head_size <= kMaxHeadSize, "the head size", state.head_size,
            "multiples of 32 up to 512");
  }
  for (const graph::Operation& operation : graph.operations) {
    if (const auto* attention = std::get_if<graph::Attention>(&operation);
        attention != nullptr && attention->rotation) {
      const int64_t pairs = std::ssize(*attention->rotation->frequencies);
      require(pairs % 4 == 0, "the number of rotary pairs", pairs, "multiples of 4");
    } else if (const auto* norm = std::get_if<graph::RmsNorm>(&operation)) {
      const int64_t span = std::ssize(*norm->norm.weight);
      require(span == graph[norm->input].width || span % 32 == 0, "a head norm's size", span,
              "multiples of 32");
    } else if (const auto* delta = std::get_if<graph::GatedDelta>(&operation)) {
      for (const int size : {delta->heads.key_size, delta->heads.value_size}) {
        require(size % 32 == 0 && size <= kMaxDeltaHeadSize, "the size of a gated delta head", size,
                "multiples of 32 up to 256");
      }
    } else if (std::holds_alternative<graph::Rope>(operation)) {
      fail(ErrorKind::unsupported, "Vulkan runs rope only as part of attention; use --device cpu");
    }
  }
}

}  // namespace scoria::vulkan
