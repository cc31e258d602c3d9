#include "base/shared_library.h"

#include <dlfcn.h>

#include "base/error.h"

namespace scoria {

SharedLibrary::SharedLibrary(const char* file, const char* purpose, const char* remedy)
    : file_(file), purpose_(purpose), handle_(::dlopen(file, RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) {
    fail(ErrorKind::unsupported, "{} needs {} ({}); {}", purpose, file, printable(::dlerror()), remedy);
  }
}

void* SharedLibrary::symbol(const char* name) const {
  void* address = ::dlsym(handle_, name);
  if (address == nullptr) {
    fail(ErrorKind::unsupported, "{} lacks {}, which {} needs; install a newer one", file_, name, purpose_);
  }
  return address;
}

}  // namespace scoria
