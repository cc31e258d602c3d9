#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "text/tokenizer/vocabulary.h"

namespace scoria::tokenization {

struct MergeRule {
  std::string_view left;
  std::string_view right;
};

struct ModelTables {
  std::vector<VocabularyEntry> vocabulary;
  std::vector<MergeRule> merges;  // the first has the highest priority
  std::string other_json;         // the file with both tables emptied, not yet checked
};

// Reads model.vocab and model.merges, which are nearly all of a tokenizer.json, several times faster than a
// general parser. Their strings are unescaped in place, and the result points into `json`.
ModelTables extract_model_tables(std::string& json);

}  // namespace scoria::tokenization
