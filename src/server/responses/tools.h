// Models know only functions with plain names. A namespace becomes part of its tools' names, and a custom
// tool, which takes free text, becomes a function of one string. Calls get their own form back.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "scoria/request.h"
#include "server/json/field.h"

namespace scoria::server::responses {

// A tool as the client declared it.
struct ToolForm {
  std::string space;  // empty outside a namespace
  std::string name;
  bool is_custom = false;
};

class ToolForms {
 public:
  // Appends the functions that stand for the tools in `list`. Hosted tools are left out.
  void declare(const Field& list, std::vector<Tool>& functions);

  // A name that was never declared is that of a plain function.
  ToolForm form_of(const std::string& function_name) const;

 private:
  void declare_one(const Field& tool, const std::string& space, std::vector<Tool>& functions);

  std::map<std::string, ToolForm> forms_;
};

// For a call or a choice, which has a `name` and perhaps a `namespace`.
std::string function_name_of(const Field& reference);

// Between a custom tool's text and its function's arguments.
std::string arguments_of_input(std::string_view input);
std::string input_of_arguments(const std::string& arguments);

}  // namespace scoria::server::responses
