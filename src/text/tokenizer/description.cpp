#include "text/tokenizer/description.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"
#include "text/tokenizer/oniguruma.h"
#include "text/utf8.h"

namespace scoria::tokenization {
namespace {

constexpr size_t kMaxSteps = 32;
constexpr size_t kMaxAddedBytes = size_t{4} << 20;  // of all added tokens together
constexpr size_t kMaxFrameTokens = 1024;

// GPT-2's pattern, which a ByteLevel pre-tokenizer implies.
constexpr std::string_view kByteLevelPattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
// Digits follows Unicode 17, a version ahead of patterns.
constexpr std::string_view kDigitPattern = R"([\p{N}\x{11DE0}-\x{11DE9}\x{16FF4}-\x{16FF6}])";

// A JSON value with its place in the file, for messages. An absent member reads as null.
class Node {
 public:
  Node(const Json& value, std::string path) : value_(&value), path_(std::move(path)) {}

  const std::string& path() const { return path_; }
  bool is_null() const { return value_->is_null(); }

  Node operator[](const std::string& key) const {
    static const Json null;
    require(value_->is_object(), "an object");
    const auto member = value_->find(key);
    return {member == value_->end() ? null : *member, path_.empty() ? key : path_ + "." + key};
  }

  // For a key that comes from the file.
  Node entry(const std::string& key) const { return {*(*this)[key].value_, path_ + "." + printable(key)}; }

  std::vector<Node> elements() const {
    require(value_->is_array(), "an array");
    std::vector<Node> nodes;
    nodes.reserve(value_->size());
    for (const Json& element : *value_) nodes.emplace_back(element, formatted("{}[{}]", path_, nodes.size()));
    return nodes;
  }

  std::string string() const {
    require(value_->is_string(), "a string");
    return value_->get<std::string>();
  }

  std::string character() const {
    require(!string().empty() && first_character(string()).size == string().size(), "one character");
    return string();
  }

  bool flag(bool if_absent = false) const {
    require(is_null() || value_->is_boolean(), "true or false");
    return is_null() ? if_absent : value_->get<bool>();
  }

  int32_t index() const {
    require(value_->is_number_unsigned() && value_->get<uint64_t>() < kMaxTokens, "a small whole number");
    return value_->get<int32_t>();
  }

  bool equals(const Json& value) const { return *value_ == value; }
  bool is_unset() const { return is_null() || equals(0) || equals(""); }

  void require(bool holds, std::string_view expected) const {
    if (holds) return;
    fail(ErrorKind::invalid_model, "{} is {}; expected {}", path_.empty() ? "the top level" : path_, shown(),
         expected);
  }

  [[noreturn]] void unsupported(std::string_view supported) const {
    fail(ErrorKind::unsupported, "{} is {}; supported: {}", path_, shown(), supported);
  }

 private:
  std::string shown() const {
    if (is_null()) return "missing";
    if (value_->is_structured()) return formatted("an {}", value_->type_name());
    return value_->is_string() ? printable(value_->get_ref<const std::string&>()) : value_->dump();
  }

  const Json* value_;
  std::string path_;
};

void append_steps(const Node& node, const std::string& list_key, std::vector<Node>& steps) {
  if (node["type"].string() == "Sequence") {
    for (const Node& element : node[list_key].elements()) append_steps(element, list_key, steps);
    return;
  }
  if (steps.size() == kMaxSteps) {
    fail(ErrorKind::unsupported, "{} is past the limit of {} steps", node.path(), kMaxSteps);
  }
  steps.push_back(node);
}

// A stage's steps in order, with each Sequence replaced by its list.
std::vector<Node> steps_of(const Node& stage, const std::string& list_key) {
  std::vector<Node> steps;
  if (!stage.is_null()) append_steps(stage, list_key, steps);
  return steps;
}

BpeOptions read_model(const Node& model) {
  // The oldest files name no type, and only BPE has merges.
  if (model["type"].is_null() ? model["merges"].is_null() : model["type"].string() != "BPE") {
    model["type"].unsupported("BPE");
  }
  for (const char* key : {"dropout", "continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[key].is_unset()) model[key].unsupported("null");
  }
  // Reading a table empties it, so anything else here was not a table.
  model["vocab"].require(model["vocab"].equals(Json::object()), "an object of tokens and their ids");
  model["merges"].require(model["merges"].equals(Json::array()), "an array of merges");
  BpeOptions options{.fuse_unknown = model["fuse_unk"].flag(),
                     .byte_fallback = model["byte_fallback"].flag(),
                     .ignore_merges = model["ignore_merges"].flag()};
  if (!model["unk_token"].is_null()) options.unknown_token = model["unk_token"].string();
  return options;
}

std::vector<AddedToken> read_added_tokens(const Node& list) {
  std::vector<AddedToken> tokens;
  if (list.is_null()) return tokens;
  size_t total_bytes = 0;
  for (const Node& node : list.elements()) {
    const std::string content = node["content"].string();
    total_bytes += content.size();
    if (content.size() > kMaxAddedTokenBytes || total_bytes > kMaxAddedBytes) {
      node["content"].unsupported(
          formatted("up to {} bytes in an added token, and {} in all", kMaxAddedTokenBytes, kMaxAddedBytes));
    }
    if (content.empty()) continue;
    const bool special = node["special"].flag();
    tokens.push_back({.content = content,
                      .special = special,
                      .normalized = node["normalized"].flag(!special),
                      .single_word = node["single_word"].flag(),
                      .strip_left = node["lstrip"].flag(),
                      .strip_right = node["rstrip"].flag(),
                      .marker = special || looks_like_marker(content)});
  }
  return tokens;
}

Pattern read_pattern(const Node& pattern) {
  if (pattern["Regex"].is_null()) return Pattern::string(pattern["String"].string());
  return Pattern::regex(translate_oniguruma(pattern["Regex"].string()));
}

NormalizerStep read_normalizer_step(const Node& step) {
  const std::string type = step["type"].string();
  if (type == "NFC" || type == "NFD" || type == "NFKC" || type == "NFKD") {
    return NormalForm{.composed = type.ends_with('C'), .compatibility = type.starts_with("NFK")};
  }
  if (type == "Replace") return Replace{read_pattern(step["pattern"]), step["content"].string()};
  if (type == "Prepend") return Prepend{step["prepend"].string()};
  if (type == "Lowercase") return Lowercase{};
  if (type == "Strip") return Strip{.left = step["strip_left"].flag(), .right = step["strip_right"].flag()};
  step["type"].unsupported("NFC, NFD, NFKC, NFKD, Replace, Prepend, Lowercase, Strip, Sequence");
}

Split::Behavior read_behavior(const Node& node) {
  if (node.string() == "Isolated") return Split::Behavior::isolated;
  if (node.string() == "Removed") return Split::Behavior::removed;
  if (node.string() == "MergedWithPrevious") return Split::Behavior::merged_with_previous;
  if (node.string() == "MergedWithNext") return Split::Behavior::merged_with_next;
  if (node.string() == "Contiguous") return Split::Behavior::contiguous;
  node.unsupported("Isolated, Removed, MergedWithPrevious, MergedWithNext, Contiguous");
}

MarkSpaces read_metaspace(const Node& step) {
  const std::string symbol = step["replacement"].character();
  const Node scheme = step["prepend_scheme"];
  if (!step["add_prefix_space"].flag(true)) return {symbol, MarkSpaces::Prefix::never};
  if (scheme.is_null() || scheme.string() == "always") return {symbol, MarkSpaces::Prefix::always};
  if (scheme.string() == "first") return {symbol, MarkSpaces::Prefix::first_piece};
  if (scheme.string() == "never") return {symbol, MarkSpaces::Prefix::never};
  scheme.unsupported("always, first, never");
}

std::vector<PreTokenizerStep> read_pre_tokenizer(const Node& stage) {
  std::vector<PreTokenizerStep> steps;
  bool spells_bytes = false;
  for (const Node& step : steps_of(stage, "pretokenizers")) {
    const std::string type = step["type"].string();
    if (type == "Split") {
      steps.emplace_back(
          Split{read_pattern(step["pattern"]), read_behavior(step["behavior"]), step["invert"].flag()});
    } else if (type == "Digits") {
      const bool individual = step["individual_digits"].flag();
      steps.emplace_back(Split{Pattern::regex(kDigitPattern),
                               individual ? Split::Behavior::isolated : Split::Behavior::contiguous});
    } else if (type == "Metaspace") {
      const MarkSpaces marking = read_metaspace(step);
      steps.emplace_back(marking);
      if (step["split"].flag(true)) {
        steps.emplace_back(Split{Pattern::string(marking.symbol), Split::Behavior::merged_with_next});
      }
    } else if (type == "ByteLevel" && !spells_bytes) {
      if (step["add_prefix_space"].flag(true))
        steps.emplace_back(MarkSpaces{" ", MarkSpaces::Prefix::always});
      if (step["use_regex"].flag(true)) {
        steps.emplace_back(Split{Pattern::regex(translate_oniguruma(kByteLevelPattern))});
      }
      steps.emplace_back(SpellBytes{});
      spells_bytes = true;
    } else {
      step["type"].unsupported("Split, Digits, Metaspace, one ByteLevel, Sequence");
    }
  }
  return steps;
}

Frame read_template(const Node& step) {
  Frame frame;
  int texts = 0;
  for (const Node& piece : step["single"].elements()) {
    if (!piece["Sequence"].is_null()) {
      ++texts;
      continue;
    }
    std::vector<int32_t>& side = texts == 0 ? frame.before : frame.after;
    for (const Node& id :
         step["special_tokens"].entry(piece["SpecialToken"]["id"].string())["ids"].elements()) {
      side.push_back(id.index());
    }
    if (side.size() > kMaxFrameTokens)
      step["single"].unsupported(formatted("up to {} tokens", kMaxFrameTokens));
  }
  if (texts != 1) step["single"].unsupported("a template that holds the text once");
  return frame;
}

Frame read_post_processor(const Node& stage) {
  std::optional<Frame> frame;
  for (const Node& step : steps_of(stage, "processors")) {
    const std::string type = step["type"].string();
    if (type == "TemplateProcessing" && !frame) {
      frame = read_template(step);
    } else if (type != "ByteLevel") {  // which only adjusts offsets
      step["type"].unsupported("one TemplateProcessing, ByteLevel, Sequence");
    }
  }
  return frame.value_or(Frame{});
}

TokenReplacement read_token_replacement(const Node& step) {
  if (step["type"].string() == "Metaspace") {
    const MarkSpaces marking = read_metaspace(step);
    return {.from = marking.symbol,
            .to = " ",
            .dropped_in_first_token = marking.prefix != MarkSpaces::Prefix::never};
  }
  if (step["pattern"]["String"].is_unset()) step["pattern"].unsupported("a String that is not empty");
  TokenReplacement rule{.from = step["pattern"]["String"].string(), .to = step["content"].string()};
  if (rule.to.size() > rule.from.size()) step["content"].unsupported("text no longer than its pattern");
  return rule;
}

DecoderRules read_decoder(const Node& stage) {
  DecoderRules rules{.space_between_tokens = stage.is_null()};
  bool fused = false;  // whether the steps so far have joined the tokens into one text
  for (const Node& step : steps_of(stage, "decoders")) {
    const std::string type = step["type"].string();
    const bool on_spellings = !fused && rules.bytes == ByteSpelling::none;
    if ((type == "Replace" || type == "Metaspace") && on_spellings) {
      rules.replacements.push_back(read_token_replacement(step));
    } else if (type == "ByteFallback" && on_spellings) {
      rules.bytes = ByteSpelling::hexadecimal;
    } else if (type == "ByteLevel" && on_spellings) {
      rules.bytes = ByteSpelling::alphabet;
      fused = true;
    } else if (type == "Fuse") {
      fused = true;
    } else if (type == "Strip" && fused && rules.strip.empty()) {
      if (step["stop"].index() != 0) step["stop"].unsupported("0");
      rules.strip = step["content"].character();
      rules.strip_count = step["start"].index();
    } else {
      step["type"].unsupported("Replace or Metaspace, then ByteLevel or ByteFallback, then Fuse, then Strip");
    }
  }
  return rules;
}

}  // namespace

Description read_description(std::string_view json) {
  const Json document = parse_json(json, "the text", ErrorKind::invalid_model);
  const Node root(document, "");
  Description description{.model = read_model(root["model"])};
  description.added_tokens = read_added_tokens(root["added_tokens"]);
  for (const Node& step : steps_of(root["normalizer"], "normalizers")) {
    description.normalizer.push_back(read_normalizer_step(step));
  }
  description.pre_tokenizer = read_pre_tokenizer(root["pre_tokenizer"]);
  description.frame = read_post_processor(root["post_processor"]);
  description.decoder = read_decoder(root["decoder"]);
  return description;
}

}  // namespace scoria::tokenization
