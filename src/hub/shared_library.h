#pragma once

namespace scoria::hub {

// A library that is loaded on first use and stays loaded.
class SharedLibrary {
 public:
  explicit SharedLibrary(const char* file);

  void* symbol(const char* name) const;

 private:
  const char* file_;
  void* handle_;
};

// Declares a member that points at the function `name` in `library`, typed by the library's own header.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define SCORIA_IMPORT(library, name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>((library).symbol(#name))
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace scoria::hub
