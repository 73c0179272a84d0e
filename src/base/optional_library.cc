#include "base/optional_library.h"

#include <dlfcn.h>

#include <filesystem>

#include "base/format.h"

namespace camshaft {

void* OptionalLibrary::find(const char* name) const {
  static const char anchor = 0;
  Dl_info self = {};
  dladdr(&anchor, &self);
  const std::filesystem::path path = std::filesystem::path(self.dli_fname).replace_filename(file);
  if (!std::filesystem::exists(path)) {
    fail(Code::kUnavailable, "this Camshaft was built without {} ('{}' is missing)", dependency, path.string());
  }
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  void* address = library == nullptr ? nullptr : dlsym(library, name);
  if (address == nullptr) fail(Code::kUnavailable, "cannot load {}: {}; {}", file, dlerror(), remedy);
  return address;
}

}  // namespace camshaft
