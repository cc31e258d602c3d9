#include "base/installation.h"

#include <dlfcn.h>
#include <link.h>

namespace scoria {

std::filesystem::path installation_folder() {
  static constexpr char kInThisFile = 0;
  Dl_info symbol{};
  link_map* object = nullptr;
  if (::dladdr1(&kInThisFile, &symbol, reinterpret_cast<void**>(&object), RTLD_DL_LINKMAP) == 0) return {};
  // The loader gives the program itself no name. Its link still tells the folder after an upgrade has
  // replaced it.
  std::error_code ignored;
  const std::filesystem::path file = *object->l_name == '\0'
                                         ? std::filesystem::read_symlink("/proc/self/exe", ignored)
                                         : std::filesystem::weakly_canonical(object->l_name, ignored);
  return file.parent_path().parent_path();
}

}  // namespace scoria
