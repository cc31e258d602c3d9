#pragma once

#include "text/tokenizer/passage.h"

namespace scoria::tokenization {

// NFD by default; NFC, NFKD and NFKC by their flags.
struct NormalForm {
  bool composed = false;
  bool compatibility = false;
};

// Unicode normalization by the tables of Unicode 9, which the `tokenizers` library has and models were
// trained with.
Passage to_normal_form(PassageView input, NormalForm form);

}  // namespace scoria::tokenization
