#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>

#include "scoria/request.h"
#include "text/dialects/call_form.h"

namespace scoria::dialects {

// The tools that a reply may call.
class Toolbox {
 public:
  explicit Toolbox(std::span<const Tool> tools);

  bool empty() const { return tools_.empty(); }

  // The declared name that `written` is, with or without a namespace before it. Empty if there is none.
  std::string_view find(std::string_view written) const;

  // With its declared name and its arguments typed, but no id.
  ToolCall complete(WrittenCall call);

 private:
  struct Parameters {
    std::string text;
    std::optional<Literal> schema;  // parsed when a call first needs it
  };

  std::map<std::string, Parameters, std::less<>> tools_;
};

}  // namespace scoria::dialects
