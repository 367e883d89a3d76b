// This library is preloaded, so a function that it exports takes the place of libc's function of the same name.
#pragma once

#include <dlfcn.h>

// Defines `replace_NAME`, and exports it as NAME. Its own C++ name keeps it apart from libc's declaration.
#define REPLACE(result, name, parameters)                                                    \
  extern "C" [[gnu::visibility("default")]] result replace_##name parameters __asm__(#name); \
  result replace_##name parameters

// Exports a replacement under a second name.
#define ALIAS(other, name) __asm__(".globl " #other "\n.type " #other ", @function\n.set " #other ", " #name)

// The function that was replaced. Two threads may both look it up, which needs no lock.
#define LIBC(name)                                                            \
  ([] {                                                                       \
    static void* original;                                                    \
    if (!__atomic_load_n(&original, __ATOMIC_RELAXED))                        \
      __atomic_store_n(&original, dlsym(RTLD_NEXT, #name), __ATOMIC_RELAXED); \
    return reinterpret_cast<decltype(&replace_##name)>(original);             \
  }())
