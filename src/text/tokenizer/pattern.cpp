#include "text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <new>

#include "base/error.h"

namespace scoria::tokenization {
namespace {

template <typename Object>
using Owned = std::unique_ptr<Object, void (*)(Object*)>;

struct MatchState {
  Owned<pcre2_match_data> data{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Owned<pcre2_match_context> context{pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

std::string error_text(int code) {
  std::array<PCRE2_UCHAR, 256> text{};
  pcre2_get_error_message(code, text.data(), text.size());
  return reinterpret_cast<const char*>(text.data());
}

// Published patterns backtrack over a run of characters a few times at most. Exponential ones stop here.
uint32_t step_limit(size_t text_size) {
  return static_cast<uint32_t>(std::min<size_t>(1'000'000 + 32 * text_size, UINT32_MAX));
}

}  // namespace

struct Pattern::Compiled {
  Owned<pcre2_code> code;
};

Pattern Pattern::string(std::string_view text) {
  Pattern pattern;
  pattern.string_ = text;
  return pattern;
}

Pattern Pattern::regex(std::string_view expression) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  Owned<pcre2_code> code(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(expression.data()), expression.size(),
                                       PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE, &error, &offset, nullptr),
                         pcre2_code_free);
  if (!code) {
    fail(ErrorKind::unsupported, "the pattern {} does not compile: {}", printable(expression),
         error_text(error));
  }
  pcre2_jit_compile(code.get(), PCRE2_JIT_COMPLETE);
  Pattern pattern;
  pattern.compiled_ = std::make_shared<const Compiled>(Compiled{std::move(code)});
  return pattern;
}

std::optional<TextRange> Pattern::find(std::string_view text, size_t from) const {
  if (!compiled_) {
    const size_t begin = text.find(string_, from);
    if (begin == std::string_view::npos) return std::nullopt;
    return TextRange{begin, begin + string_.size()};
  }
  thread_local const MatchState state;
  pcre2_match_data* const data = state.data.get();
  pcre2_match_context* const context = state.context.get();
  if (!data || !context) throw std::bad_alloc();
  pcre2_set_match_limit(context, step_limit(text.size()));

  const pcre2_code* const code = compiled_->code.get();
  const auto* const subject = reinterpret_cast<PCRE2_SPTR>(text.data());
  int result = pcre2_jit_match(code, subject, text.size(), from, 0, data, context);
  // The interpreter keeps its backtracking on the heap, and needs no executable memory.
  if (result == PCRE2_ERROR_JIT_STACKLIMIT || result == PCRE2_ERROR_JIT_BADOPTION) {
    result = pcre2_match(code, subject, text.size(), from, PCRE2_NO_JIT | PCRE2_NO_UTF_CHECK, data, context);
  }
  if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (result < 0) {
    fail(ErrorKind::unsupported, "the tokenizer's pattern cannot split this text: {}", error_text(result));
  }
  const PCRE2_SIZE* const bounds = pcre2_get_ovector_pointer(data);
  return TextRange{bounds[0], bounds[1]};
}

}  // namespace scoria::tokenization
