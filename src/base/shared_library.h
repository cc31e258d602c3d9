#pragma once

namespace scoria {

// A library that is loaded on first use and stays loaded.
class SharedLibrary {
 public:
  // For errors, `purpose` names what needs the library and `remedy` says what to do without it.
  SharedLibrary(const char* file, const char* purpose, const char* remedy = "install it");

  void* symbol(const char* name) const;

 private:
  const char* file_;
  const char* purpose_;
  void* handle_;
};

// Declares a member that points at the function `name` in `library`, typed by the library's own header.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define SCORIA_IMPORT(library, name) \
  decltype(&::name) name = reinterpret_cast<decltype(&::name)>((library).symbol(#name))
// NOLINTEND(bugprone-macro-parentheses)

}  // namespace scoria
