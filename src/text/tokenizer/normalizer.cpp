#include "text/tokenizer/normalizer.h"

#include <utf8proc.h>

#include <algorithm>

#include "base/error.h"
#include "text/tokenizer/whitespace.h"
#include "text/utf8.h"

namespace scoria::tokenization {
namespace {

constexpr size_t kMaxGrowth = 16;  // NFKD reaches 11
constexpr size_t kMaxBytes = size_t{512} << 20;

struct StepRunner {
  PassageView input;
  size_t max_bytes;
  bool& keeps_start;

  bool tracked() const { return !input.mask.empty(); }

  void check_size(const Passage& output) const {
    if (output.text.size() > max_bytes) {
      fail(ErrorKind::unsupported, "the tokenizer's normalizer grows this text past the limit of {} bytes",
           max_bytes);
    }
  }

  Passage operator()(NormalForm form) const { return to_normal_form(input, form); }

  Passage operator()(const Replace& replace) const {
    Passage output;
    size_t at = 0;
    replace.pattern.for_each_match(input.text, [&](TextRange match) {
      output.append(input.slice(at, match.begin));
      output.append_rewrite(replace.content, input.slice(match.begin, match.end), tracked());
      check_size(output);
      at = match.end;
    });
    output.append(input.slice(at, input.text.size()));
    return output;
  }

  Passage operator()(const Prepend& prepend) const {
    Passage output;
    if (input.text.empty()) return output;
    output.append_rewrite(prepend.prefix, {}, tracked());
    output.append(input);
    return output;
  }

  Passage operator()(Lowercase) const {
    Passage output;
    for (size_t at = 0; at < input.text.size();) {
      const Utf8Character character = first_character(input.text.substr(at));
      append_utf8(output.text, utf8proc_tolower(static_cast<utf8proc_int32_t>(character.code_point)));
      if (character.code_point == U'İ') append_utf8(output.text, 0x0307);  // the one that becomes two
      if (tracked()) output.mask.resize(output.text.size(), input.mask[at]);
      at += character.size;
    }
    return output;
  }

  Passage operator()(Strip strip) const {
    const size_t begin = strip.left ? leading_whitespace(input.text) : 0;
    const size_t end = input.text.size() - (strip.right ? trailing_whitespace(input.text.substr(begin)) : 0);
    if (begin > 0) keeps_start = false;
    Passage output;
    output.append(input.slice(begin, end));
    return output;
  }
};

}  // namespace

Normalized normalize(std::span<const NormalizerStep> steps, PassageView input) {
  Normalized result;
  if (steps.empty()) result.passage.append(input);
  const size_t max_bytes = std::min(kMaxGrowth * input.text.size() + 1024, kMaxBytes);
  for (const NormalizerStep& step : steps) {
    const StepRunner runner{.input = input, .max_bytes = max_bytes, .keeps_start = result.keeps_start};
    result.passage = std::visit(runner, step);
    runner.check_size(result.passage);
    input = result.passage.view();
  }
  return result;
}

}  // namespace scoria::tokenization
