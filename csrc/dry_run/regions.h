// The ranges of addresses that the pretend GPU has handed out.
#pragma once

#include <driver_types.h>

#include <cstddef>

namespace dry_run {

struct Region {
  size_t bytes = 0;
  cudaMemoryType type = cudaMemoryTypeUnregistered;
  int device = 0;
  bool is_virtual = false;  // only addresses, onto which the program maps memory itself
  int shared_file = -1;     // behind it, once another process may use it
  char* begin = nullptr;
};

// memory.cpp
void* add_region(Region region);
Region remove_region(void* begin);
Region region_of(const void* address);
void set_shared(const void* begin, int file);

// sharing.cpp. A file in memory stands for what processes share. Each gives -1 or false on failure.
int new_shared_file(size_t bytes);
bool move_into_file(void* address, size_t bytes, int file);
bool map_from_file(void* address, size_t bytes, int file);

// virtual_memory.cpp
bool is_mapped(const void* address);

}  // namespace dry_run
