// The calls that change files, which reach the real tree only where it is kept, and otherwise the shadow tree.
// They take the arguments of the system calls, and like libc return -1 and set errno. Call them only while guarding.
#pragma once

#include <sys/types.h>

#include <functional>

#include "view.h"

namespace dry_run {

int open_file(int folder, const char* path, int flags, mode_t mode);
int make_folder(int folder, const char* path, mode_t mode);
// For a pipe, a socket or a device. `make` creates it at the name that it is given.
int make_entry(int folder, const char* path, const std::function<int(const char*)>& make);
int make_symbolic_link(const char* target, int folder, const char* path);
int make_hard_link(int from_folder, const char* from, int to_folder, const char* to, int flags);
int remove_entry(int folder, const char* path, int flags);
int move_entry(int from_folder, const char* from, int to_folder, const char* to, unsigned flags);

// For a file's mode, owner, times and attributes. `apply` is given the file to act on.
int alter(int folder, const char* path, int flags, const std::function<int(const char*)>& apply);
// Whether a descriptor is that of a real file, which then has to be altered by its path.
bool is_real_and_guarded(int descriptor);

}  // namespace dry_run
