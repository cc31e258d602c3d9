#pragma once

#include <string>
#include <string_view>

namespace scoria::tokenization {

// Rewrites a pattern from tokenizer.json, which is in Oniguruma's dialect, for PCRE2. Throws `unsupported`
// for any construct that the two could read differently and that is not translated.
std::string translate_oniguruma(std::string_view pattern);

}  // namespace scoria::tokenization
