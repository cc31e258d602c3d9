// A conversation in the shape that a template gets it, and its rendering.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "chat/chat_template.h"
#include "text/dialects/call_form.h"

namespace scoria::chat {

// Two noncharacters. Put into a word, they keep a template from recognising it; rendering takes them out.
inline constexpr std::string_view kShield = "\uFDD0\uFDEF";

struct ImagePlace {
  size_t offset;   // in a turn's content
  int number = 0;  // from 1, in the order of the request
};

struct Turn {
  std::string role;
  MarkedText content;  // outside its literal ranges are markers that we wrote
  std::string reasoning;
  std::vector<dialects::WrittenCall> calls;
  std::vector<std::string> call_ids;  // of `calls`, or of the one call that a result answers
  std::string tool_name;              // of a result
  std::string preamble;               // text before `calls` that the template has no place for
  std::vector<ImagePlace> images;
  bool is_added = false;  // a user turn that the request did not have
};

struct TemplateInput {
  std::vector<Turn> turns;
  std::vector<dialects::Literal> tools;
  dialects::Literal settings = dialects::Literal::object();  // variables
  std::string_view variables_json;                           // which override those

  std::string_view reasoning_key;  // without one, reasoning is left out
  bool arguments_as_gemma_text = false;
  std::optional<int64_t> max_steps;
  std::optional<int64_t> time;  // as ChatPrompt's
};

MarkedText literal_text(std::string_view text);
void append(MarkedText& text, const MarkedText& more);
// Bytes `range` of `text`, with their marks.
MarkedText slice(const MarkedText& text, TextRange range);

// Empty parts of a turn get no key, since templates test for keys. Preambles are not rendered.
MarkedText render(const ChatTemplate& chat_template, const TemplateInput& input);

}  // namespace scoria::chat
