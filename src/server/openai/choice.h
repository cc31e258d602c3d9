// One element of a response's `choices`, built up from its sequence's events.
#pragma once

#include <deque>
#include <memory>
#include <string>
#include <vector>

#include "scoria/event.h"
#include "server/json/writer.h"
#include "server/serving/vocabulary.h"

namespace scoria::server::openai {

// What /v1/completions needs to know about its prompt.
struct PromptText {
  std::string text;
  Token first_token = 0;
};

class Choice {
 public:
  Choice(int index, const Vocabulary& vocabulary, const Request& settings);
  virtual ~Choice() = default;

  void add(const Event& event);

  // Whether a stream should send a chunk now.
  virtual bool has_news() const = 0;
  // Writes what has been added since the last call: a chunk's delta, or, called once, the whole choice.
  void take(JsonWriter& json, bool as_chunk);

  virtual size_t pending_bytes() const = 0;

 protected:
  virtual void add_score(const Event& event) = 0;
  virtual void write_text(JsonWriter& json, bool as_chunk) = 0;
  virtual void write_scores(JsonWriter& json) = 0;

  const Vocabulary vocabulary_;
  // Not yet taken.
  std::string text_;
  std::string reasoning_;
  std::vector<ToolCall> calls_;

  bool has_new_token_ = false;
  const char* finish_reason_ = nullptr;

 private:
  // Of the tokens that start before this offset.
  void release_scores(size_t offset);
  size_t offset_of_match(std::string_view stop_string) const;

  const int index_;
  const bool wants_scores_;
  const bool has_stop_strings_;
  // A token's score waits with its text, or it would give away a stop string. Each has its offset in bytes.
  std::deque<std::pair<size_t, Event>> withheld_;
  size_t generated_bytes_ = 0;
  size_t released_bytes_ = 0;  // falls behind by the markers and calls, which are not text
  bool has_called_ = false;
};

std::unique_ptr<Choice> make_chat_choice(int index, const Vocabulary& vocabulary, const Request& settings);
std::unique_ptr<Choice> make_text_choice(int index, const Vocabulary& vocabulary, const Request& settings,
                                         const PromptText& prompt, bool echo);

}  // namespace scoria::server::openai
