#include "text/dialects/call_form.h"

namespace scoria::dialects {

const CallForm* call_form(CallSyntax syntax) {
  switch (syntax) {
    case CallSyntax::tagged_json: return &kTaggedJson;
    case CallSyntax::xml_parameters: return &kXmlParameters;
    case CallSyntax::gemma: return &kGemma;
    case CallSyntax::pythonic: return &kPythonic;
    case CallSyntax::bare_json: return &kBareJson;
    case CallSyntax::harmony:
    case CallSyntax::none: break;
  }
  return nullptr;
}

bool is_name_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9') ||
         static_cast<unsigned char>(c) >= 0x80 || std::string_view("_-.:/").find(c) != std::string_view::npos;
}

std::string_view read_name(Cursor& cursor) {
  const std::string_view name = cursor.take_while(is_name_character);
  // A name may come with a namespace, which is no longer than a name.
  return name.size() <= 2 * kMaxToolNameBytes ? name : std::string_view();
}

bool take_closer(Cursor& cursor, std::string_view closer) {
  return cursor.take_after_space(closer) || cursor.at_end();
}

void append_literal(MarkedText& out, std::string_view text) {
  if (!text.empty()) out.literal.push_back({out.text.size(), out.text.size() + text.size()});
  out.text += text;
}

}  // namespace scoria::dialects
