// Programs also load CUDA's libraries by name or path, and look their functions up, as ctypes does. Preloading does not
// reach such a lookup, so it is answered here.
#include <dlfcn.h>

#include <string_view>

#include "guard/interpose.h"

namespace dry_run {
namespace {

using Lookup = void* (*)(void*, const char*);

// It cannot be asked for by `dlsym`. The versions are the first for x86-64 and for Arm.
Lookup real_dlsym() {
  static void* found;
  for (const char* version : {"GLIBC_2.2.5", "GLIBC_2.17"})
    if (!__atomic_load_n(&found, __ATOMIC_RELAXED))
      __atomic_store_n(&found, dlvsym(RTLD_NEXT, "dlsym", version), __ATOMIC_RELAXED);
  return reinterpret_cast<Lookup>(found);
}

int not_supported_by_nvml() { return 3; }

[[gnu::noinline]] void* stand_in_for(void* library, const char* name) {
  static void* const self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  void* const real = real_dlsym()(library, name);
  if (!self || (!real && library != self)) return real;
  void* const ours = real_dlsym()(self, name);
  // Real cards lack many of NVML's figures too, so its callers are ready for that answer.
  const bool is_of_nvml = std::string_view(name).starts_with("nvml");
  if (!ours && !real && !is_of_nvml) return nullptr;
  dlerror();  // callers take a pending message for a failure
  return ours ? ours : real ? real : reinterpret_cast<void*>(not_supported_by_nvml);
}

}  // namespace

// The last call has to be a jump, since glibc answers RTLD_NEXT and RTLD_DEFAULT for the code that called it.
REPLACE(void*, dlsym, (void* library, const char* name)) {
  const std::string_view text = name;
  const bool may_be_cudas = text.starts_with("cu") || text.starts_with("nccl") || text.starts_with("nvml");
  if (may_be_cudas && library != RTLD_NEXT && library != RTLD_DEFAULT) return stand_in_for(library, name);
  return real_dlsym()(library, name);
}

}  // namespace dry_run
