// What a chat template can take, found by rendering small conversations and looking for their parts.
#pragma once

#include <string_view>

#include "chat/chat_template.h"
#include "text/dialects/dialect.h"

namespace scoria::chat {

// For a template that cannot put text before a call: how the model itself writes it.
struct PreambleForm {
  std::string_view call_opener;  // as the template renders it; empty if there is no such form
  std::string_view before;
  std::string_view after;
};

// A flag means that the template shows the thing, in its place, and does not raise.
struct TemplateTraits {
  bool leading_system = true;
  bool late_system = true;

  bool tools = false;
  bool whole_schemas = false;
  bool keyword_parameters = false;  // such as one named "type"
  bool objects_in_arrays = false;

  bool calls = false;
  bool several_calls = false;
  bool text_before_calls = false;
  PreambleForm preamble;
  bool arguments_as_gemma_text = false;  // which keeps their order
  bool calls_before_user = false;        // or it raises, which needs no fitting
  bool results = false;
  bool results_without_calls = false;

  bool images = false;  // of a user
  bool images_in_results = false;

  std::string_view reasoning_key;
  bool reasoning_in_content = false;  // it knows <think> there, and drops it from older turns
  std::string_view reasoning_switch;  // a variable
  bool reasoning_effort = false;
};

// The template's source and its rendering of a call, from which its dialect can be recognised.
std::string dialect_evidence(const ChatTemplate& chat_template);

// A template may differ when tools are given, or be another one altogether.
TemplateTraits probe_traits(const ChatTemplate& chat_template, dialects::ReplyFormat dialect,
                            bool with_tools);

// Whether a message with this role would vanish without an error.
bool drops_role(const ChatTemplate& chat_template, std::string_view role);

}  // namespace scoria::chat
