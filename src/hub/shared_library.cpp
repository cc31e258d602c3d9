#include "hub/shared_library.h"

#include <dlfcn.h>

#include "base/error.h"

namespace scoria::hub {

SharedLibrary::SharedLibrary(const char* file) : file_(file), handle_(::dlopen(file, RTLD_NOW | RTLD_LOCAL)) {
  if (handle_ == nullptr) {
    fail(ErrorKind::unsupported, "downloading needs {} ({}); install it, or give a folder as the model", file,
         printable(::dlerror()));
  }
}

void* SharedLibrary::symbol(const char* name) const {
  void* address = ::dlsym(handle_, name);
  if (address == nullptr) {
    fail(ErrorKind::unsupported, "{} lacks {}, which downloading needs; install a newer one", file_, name);
  }
  return address;
}

}  // namespace scoria::hub
