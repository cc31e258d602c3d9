#include "server/openai/choice.h"

#include <algorithm>
#include <limits>
#include <unordered_set>
#include <utility>

#include "base/error.h"
#include "text/utf8.h"

namespace scoria::server::openai {
namespace {

constexpr size_t kAll = std::numeric_limits<size_t>::max();

// JSON has no infinity; this is what OpenAI sends for a token that cannot occur.
float finite(float logprob) {
  return std::max(logprob, -9999.0F);
}

// Valid UTF-8 that tells tokens apart, also those that are part of a character or have no text.
std::string spelling(const Vocabulary& vocabulary, Token token) {
  const std::string_view bytes = vocabulary.bytes_of(token);
  if (bytes.empty()) return formatted("token_id:{}", token);
  if (is_valid_utf8(bytes)) return std::string(bytes);
  std::string text = "bytes:";
  for (const char byte : bytes) text += formatted("\\x{:02x}", static_cast<unsigned char>(byte));
  return text;
}

int64_t count_characters(std::string_view bytes) {
  return std::ranges::count_if(bytes, [](char byte) { return (byte & 0xC0) != 0x80; });
}

// The items of an array, gathered as text.
class Items {
 public:
  JsonWriter next() {
    if (!text_.empty()) text_ += ',';
    return JsonWriter(text_);
  }
  void take(JsonWriter& json, std::string_view name) { json.array(name).raw(std::exchange(text_, {})).end(); }
  size_t bytes() const { return text_.size(); }

 private:
  std::string text_;
};

class ChatChoice final : public Choice {
 public:
  ChatChoice(int index, const Vocabulary& vocabulary, const Request& settings)
      : Choice(index, vocabulary, settings), hides_end_(!settings.ignore_end_tokens) {}

  bool has_news() const override {
    return !has_sent_role_ || pending_bytes() > 0 || !calls_.empty() || finish_reason_ != nullptr;
  }
  size_t pending_bytes() const override { return text_.size() + reasoning_.size() + scores_.bytes(); }

 private:
  void describe(JsonWriter& json, Token token, float logprob) const {
    json.object()
        .member("token", spelling(vocabulary_, token))
        .member("logprob", finite(logprob))
        .array("bytes");
    for (const char byte : vocabulary_.bytes_of(token)) json.value(static_cast<unsigned char>(byte));
    json.end();
  }

  void add_score(const Event& event) override {
    if (hides_end_ && vocabulary_.is_end(event.token)) return;
    JsonWriter json = scores_.next();
    describe(json, event.token, *event.logprob);
    json.array("top_logprobs");
    for (const auto& [token, logprob] : event.top_logprobs) {
      describe(json, token, logprob);
      json.end();
    }
    json.end_all();
  }

  void write_text(JsonWriter& json, bool as_chunk) override {
    json.object(as_chunk ? "delta" : "message");
    const bool is_first = !std::exchange(has_sent_role_, true);
    if (is_first) json.member("role", "assistant");
    if (!reasoning_.empty()) json.member("reasoning_content", reasoning_);
    if (!text_.empty() || (is_first && calls_.empty())) {
      json.member("content", text_);
    } else if (is_first) {
      json.member("content", nullptr);
    }
    if (!calls_.empty()) write_calls(json, as_chunk);
    if (!as_chunk) json.member("refusal", nullptr);
    json.end();
  }

  void write_calls(JsonWriter& json, bool as_chunk) {
    json.array("tool_calls");
    for (const ToolCall& call : calls_) {
      json.object();
      if (as_chunk) json.member("index", sent_calls_++);
      json.member("id", call.id).member("type", "function");
      json.object("function").member("name", call.name).member("arguments", call.arguments).end().end();
    }
    json.end();
  }

  void write_scores(JsonWriter& json) override {
    scores_.take(json, "content");
    json.member("refusal", nullptr);
  }

  const bool hides_end_;
  bool has_sent_role_ = false;
  int sent_calls_ = 0;
  Items scores_;
};

class TextChoice final : public Choice {
 public:
  TextChoice(int index, const Vocabulary& vocabulary, const Request& settings, const PromptText& prompt,
             bool echo)
      : Choice(index, vocabulary, settings), prompt_characters_(count_characters(prompt.text)) {
    if (echo) text_ = prompt.text;
    if (!settings.score_prompt) return;
    add_score({.kind = EventKind::prompt_token, .token = prompt.first_token});
    // A BOS that was added has no place in the text.
    const Token first = prompt.first_token;
    if (vocabulary.is_marker(first) && !prompt.text.starts_with(vocabulary.bytes_of(first))) offset_ = 0;
  }

  // Every token gets a chunk, even one without text, so that a client can time them.
  bool has_news() const override { return has_new_token_ || finish_reason_ != nullptr; }
  size_t pending_bytes() const override {
    return text_.size() + tokens_.bytes() + logprobs_.bytes() + likeliest_.bytes() + offsets_.bytes();
  }

 private:
  void add_score(const Event& event) override {
    const bool is_prompt = event.kind == EventKind::prompt_token;
    offset_ = is_prompt ? std::min(offset_, prompt_characters_) : std::max(offset_, prompt_characters_);
    offsets_.next().value(offset_);
    offset_ += count_characters(vocabulary_.bytes_of(event.token));
    if (is_prompt) offset_ = std::min(offset_, prompt_characters_);
    tokens_.next().value(spelling(vocabulary_, event.token));
    if (!event.logprob) {  // nothing predicts the first token
      logprobs_.next().value(nullptr);
      likeliest_.next().value(nullptr);
      return;
    }
    logprobs_.next().value(finite(*event.logprob));

    JsonWriter json = likeliest_.next();
    std::unordered_set<std::string> keys;
    const auto add_key = [&](Token token, float logprob) {
      const auto [key, is_new] = keys.insert(spelling(vocabulary_, token));
      if (is_new) json.member(*key, finite(logprob));
    };
    json.object();
    for (const auto& [token, logprob] : event.top_logprobs) add_key(token, logprob);
    add_key(event.token, *event.logprob);
    json.end();
  }

  void write_text(JsonWriter& json, bool /*as_chunk*/) override { json.member("text", text_); }

  void write_scores(JsonWriter& json) override {
    tokens_.take(json, "tokens");
    logprobs_.take(json, "token_logprobs");
    likeliest_.take(json, "top_logprobs");
    offsets_.take(json, "text_offset");
  }

  const int64_t prompt_characters_;
  int64_t offset_ = 0;  // of the next token, in characters from the start of the prompt
  Items tokens_;
  Items logprobs_;
  Items likeliest_;
  Items offsets_;
};

}  // namespace

Choice::Choice(int index, const Vocabulary& vocabulary, const Request& settings)
    : vocabulary_(vocabulary),
      index_(index),
      wants_scores_(settings.logprobs),
      has_stop_strings_(!settings.stop.empty()) {}

void Choice::add(const Event& event) {
  text_ += event.text;
  reasoning_ += event.reasoning;
  calls_.insert(calls_.end(), event.tool_calls.begin(), event.tool_calls.end());
  has_called_ |= !event.tool_calls.empty();
  released_bytes_ += event.reasoning.size() + event.text.size();
  if (event.kind == EventKind::prompt_token) {
    add_score(event);
  } else if (event.kind == EventKind::token) {
    has_new_token_ = true;
    if (!wants_scores_) return;
    withheld_.emplace_back(generated_bytes_, event);
    if (!vocabulary_.is_end(event.token)) generated_bytes_ += vocabulary_.bytes_of(event.token).size();
    release_scores(has_stop_strings_ ? released_bytes_ : kAll);
  } else if (event.kind == EventKind::finished) {
    const Outcome& outcome = event.outcome;
    finish_reason_ = outcome.reason == FinishReason::length ? "length" : has_called_ ? "tool_calls" : "stop";
    release_scores(outcome.reason == FinishReason::stop_string ? offset_of_match(outcome.stop_string) : kAll);
  }
}

// The match ends in the last token. If it is not among those withheld, it began in one that was released.
size_t Choice::offset_of_match(std::string_view stop_string) const {
  std::string bytes;
  size_t last_token = 0;
  for (const auto& [offset, event] : withheld_) {
    last_token = bytes.size();
    bytes += vocabulary_.bytes_of(event.token);
  }
  const size_t at = bytes.find(stop_string, last_token - std::min(last_token, stop_string.size() - 1));
  return at == std::string::npos ? released_bytes_ : withheld_.front().first + at;
}

void Choice::release_scores(size_t offset) {
  for (; !withheld_.empty() && withheld_.front().first < offset; withheld_.pop_front()) {
    add_score(withheld_.front().second);
  }
}

void Choice::take(JsonWriter& json, bool as_chunk) {
  json.object().member("index", index_);
  write_text(json, as_chunk);
  if (wants_scores_) {
    write_scores(json.object("logprobs"));
    json.end();
  } else {
    json.member("logprobs", nullptr);
  }
  json.member("finish_reason", finish_reason_).end();
  text_.clear();
  reasoning_.clear();
  calls_.clear();
  has_new_token_ = false;
}

std::unique_ptr<Choice> make_chat_choice(int index, const Vocabulary& vocabulary, const Request& settings) {
  return std::make_unique<ChatChoice>(index, vocabulary, settings);
}

std::unique_ptr<Choice> make_text_choice(int index, const Vocabulary& vocabulary, const Request& settings,
                                         const PromptText& prompt, bool echo) {
  return std::make_unique<TextChoice>(index, vocabulary, settings, prompt, echo);
}

}  // namespace scoria::server::openai
