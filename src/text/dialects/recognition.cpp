#include "text/dialects/recognition.h"

#include "text/dialects/cursor.h"
#include "text/dialects/reasoning.h"

namespace scoria::dialects {

// The template is asked first: families share tokenizers, but some templates leave calls to the client.
ReplyFormat recognize(std::string_view evidence, const HasMarker& has_marker) {
  const auto shows = [&](std::string_view text) { return evidence.find(text) != std::string_view::npos; };
  ReplyFormat format{.start = ReplyStart::turn};
  if (shows("<|channel|>") && shows("<|message|>")) {
    return {CallSyntax::harmony, ReasoningSyntax::harmony, ReplyStart::turn};
  }

  if (shows("<|tool_call>")) {
    format.calls = CallSyntax::gemma;
  } else if (shows("<function=") && shows("<parameter=") && shows("<tool_call>")) {
    format.calls = CallSyntax::xml_parameters;
  } else if (shows("<tool_call>") && !shows("<arg_key>")) {  // that is another syntax in the same tags
    format.calls = CallSyntax::tagged_json;
  } else if (shows(R"(", "parameters": {)")) {
    format.calls = CallSyntax::bare_json;
  } else if (shows("<|tool_call_start|>") || has_marker("<|tool_call_start|>")) {
    format.calls = CallSyntax::pythonic;
  }

  if (shows("<|channel>") || format.calls == CallSyntax::gemma) {
    format.reasoning = ReasoningSyntax::gemma;
  } else if (shows("<think>") || shows("</think>") || has_marker("<think>")) {
    format.reasoning = ReasoningSyntax::think_tags;
  }
  return format;
}

ReplyStart start_after(std::string_view tail, ReasoningSyntax syntax) {
  if (syntax == ReasoningSyntax::none) return ReplyStart::answer;
  const ReasoningForm& form = reasoning_form(syntax);
  tail = trim_back(tail);
  if (tail.ends_with(trim_back(form.before))) return ReplyStart::reasoning;
  const std::string_view closer = syntax == ReasoningSyntax::harmony ? "final<|message|>" : form.closer;
  return tail.ends_with(closer) ? ReplyStart::answer : ReplyStart::turn;
}

}  // namespace scoria::dialects
